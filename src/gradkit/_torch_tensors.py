"""PyTorch tensors as the native operators take and make them."""

import torch

from gradkit._torch_private import export_capsule

__all__ = ["DTYPES", "FLOAT_DTYPES", "allocate", "describe", "export_capsule"]

FLOAT_DTYPES = {
    "float32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float64": torch.float64,
}
DTYPES = {**FLOAT_DTYPES, "int32": torch.int32, "int64": torch.int64}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def allocate(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
    try:
        return torch.empty(shape, dtype=DTYPES[dtype], device="cpu")
    except RuntimeError as error:
        raise MemoryError from error


def upload(function: str, name: str, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A host tensor's present values on a GPU, with no wait for the work that is queued there.

    Only a copy from pinned memory is sure not to wait. PyTorch keeps that memory until it is read.
    """
    if torch.cuda.is_current_stream_capturing():
        raise ValueError(
            f"{function}: {name} is on the host while a CUDA graph is captured; expected a tensor "
            f"on {device}, which a replay can read"
        )
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
    return staged.copy_(tensor).to(device, non_blocking=True)


def describe(tensor: torch.Tensor) -> tuple[tuple[int, ...], str]:
    dtype = tensor.dtype
    return tuple(tensor.shape), _NAMES.get(dtype) or str(dtype).removeprefix("torch.")
