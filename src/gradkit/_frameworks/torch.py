"""PyTorch tensors."""

import os
from operator import mul
from typing import Any

import torch
from torch.autograd import forward_ad

from gradkit._native import Operator, TorchTensors
from gradkit._torch_private import (
    empty_strided_cpu,
    in_dual_level,
    is_jit_tracing,
    is_transformed,
    is_zero_tensor,
)
from gradkit._torch_tensors import DTYPES, allocate, describe, export_capsule
from gradkit._triton.entrance import entrance

__all__ = ["describe", "export_capsule", "mark_written", "operand", "output", "run", "windows"]

_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_BACKEND = os.environ.get("GRADKIT_BACKEND", "")
_TENSORS = TorchTensors(torch.Tensor, export_capsule, empty_strided_cpu, DTYPES)


def _check(function: str, name: str, tensor: torch.Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        tracked = "requires grad"
    elif is_transformed(tensor):
        tracked = "is inside a torch.func transform"
    elif in_dual_level() and forward_ad.unpack_dual(tensor).tangent is not None:
        tracked = "is a forward-mode dual"
    elif is_jit_tracing():
        tracked = "is inside torch.jit.trace"
    elif type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH:
        tracked = f"is a {type(tensor).__name__}"
    else:
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            raise TypeError(
                f"{function}: {name} is sparse, nested or quantized; expected a dense tensor"
            )
        if not (tensor.is_cpu or tensor.is_cuda):
            raise TypeError(
                f"{function}: {name} is on device {tensor.device}; expected a CPU or CUDA tensor"
            )
        return
    raise TypeError(
        f"{function}: {name} {tracked}; expected a plain tensor. This function is not "
        "differentiable or traceable: use gradkit.torch"
    )


def check_storage(function: str, name: str, tensor: torch.Tensor) -> None:
    """Sharded training shrinks a storage under its tensors, and DLPack does not say so."""
    span = tensor.numel()
    if span == 0:
        return
    if not tensor.is_contiguous():
        span = 1 + sum(map(mul, tensor.shape, strides := tensor.stride())) - sum(strides)
    needed = (int(tensor.storage_offset()) + span) * tensor.itemsize
    held = tensor.untyped_storage().nbytes()
    if held < needed and not is_zero_tensor(tensor):
        raise TypeError(
            f"{function}: {name} has {held} bytes of memory behind it; expected at least {needed}"
        )


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor with its values in memory. DLPack knows nothing of lazy negation or zeros."""
    if tensor.is_neg():
        return tensor.resolve_neg()
    if is_zero_tensor(tensor):
        return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    return tensor


def operand(function: str, name: str, tensor: torch.Tensor) -> torch.Tensor:
    _check(function, name, tensor)
    check_storage(function, name, tensor)
    return resolved(tensor)


def output(function: str, tensor: torch.Tensor) -> torch.Tensor:
    if operand(function, "out", tensor) is not tensor:
        raise ValueError(
            f"{function}: out is a lazily negated or zero tensor; expected a writable tensor"
        )
    return tensor


def run(
    operator: Operator,
    operands: tuple[Any, ...],
    attributes: tuple[Any, ...],
    outputs: tuple[Any, ...] | None,
) -> tuple[Any, ...]:
    if _BACKEND or operands[0].is_cuda:
        kernels = entrance(operator.name, _BACKEND, operands[0].is_cuda)
        return kernels(operator, operands, attributes, outputs)
    threads = torch.get_num_threads()
    return operator.run(operands, attributes, outputs, allocate, export_capsule, threads)


def run_on_tensors(
    operator: Operator, tensors: tuple[Any, ...], attributes: tuple[Any, ...]
) -> tuple[Any, ...]:
    """`run` for operands that are all resolved tensors or None, with a check of their storage."""
    if _BACKEND or tensors[0].is_cuda:
        _check_storages(operator, tensors)
        return run(operator, tensors, attributes, None)
    try:
        return operator.run_on_tensors(tensors, attributes, _TENSORS, torch.get_num_threads())
    except Exception:
        # PyTorch may be the first to trip over a shrunken storage, and does not name the cause.
        _check_storages(operator, tensors)
        raise


def _check_storages(operator: Operator, tensors: tuple[Any, ...]) -> None:
    for name, tensor in zip(operator.inputs, tensors, strict=True):
        if tensor is not None:
            check_storage(operator.name, name, tensor)


def mark_written(tensor: torch.Tensor) -> None:
    torch.autograd.graph.increment_version(tensor)


def windows(
    tensor: torch.Tensor, dim: int, size: int, step: int, shape: tuple[int, ...]
) -> torch.Tensor:
    # A single window's step is never taken, and may be too large for a stride.
    length = tensor.shape[dim] if tensor.ndim else 1
    return tensor.unfold(dim, size, min(step, length + 1))
