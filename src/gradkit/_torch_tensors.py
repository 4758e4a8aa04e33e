"""PyTorch tensors as the native operators take and make them."""

import torch

FLOAT_DTYPES = {
    "float32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float64": torch.float64,
}
DTYPES = {**FLOAT_DTYPES, "int32": torch.int32, "int64": torch.int64}

export_capsule = torch._C._to_dlpack


def allocate(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
    try:
        return torch.empty(shape, dtype=DTYPES[dtype], device="cpu")
    except RuntimeError as error:
        raise MemoryError from error


def describe(tensor: torch.Tensor) -> tuple[tuple[int, ...], str]:
    return tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
