"""From a native operator's call to its Triton kernel, after the CPU's own checks."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from gradkit._native import Operator
from gradkit._torch_tensors import DTYPES, allocate, export_capsule
from gradkit._triton import (
    cdist_backward,
    cdist_forward,
    columns,
    grouped_bias,
    kernel_sum,
    nearest,
    nearest_backward,
    soft_backward,
    softmin,
    swiglu,
    unfold,
)

# Each has an operator's name, and takes its inputs, its outputs and then its attributes.
KERNELS: dict[str, Callable[..., None]] = {
    kernel.__name__: kernel
    for kernel in (
        cdist_forward.cdist,
        cdist_backward.cdist_backward,
        cdist_backward.cdist_backward_both,
        columns.col2im,
        columns.im2col,
        grouped_bias.grouped_bias_add,
        grouped_bias.grouped_bias_add_grad,
        kernel_sum.kernel_sum,
        nearest.chamfer,
        nearest.knn,
        nearest_backward.knn_backward,
        soft_backward.kernel_sum_backward,
        soft_backward.softmin_backward,
        softmin.softmin,
        swiglu.gated,
        swiglu.gated_grad,
        swiglu.gated_mul,
        swiglu.gated_mul_grad,
        swiglu.silu_mul,
        swiglu.silu_mul_grad,
        swiglu.swiglu,
        swiglu.swiglu_grad,
        unfold.unfold_grad,
    )
}

_HERE = contextlib.nullcontext()


def run(
    operator: Operator,
    operands: tuple[Any, ...],
    attributes: tuple[Any, ...],
    outputs: tuple[Any, ...] | None,
) -> tuple[Any, ...]:
    """`Operator.run` on the first operand's device, and in PyTorch's current stream there."""
    function, device = operator.name, operands[0].device
    names = operator.inputs + operator.outputs
    for name, operand in zip(names, operands + (outputs or ()), strict=False):
        _check_device(operator, name, operand, device)

    def allocate_on_device(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        try:
            return torch.empty(shape, dtype=DTYPES[dtype], device=device)
        except torch.OutOfMemoryError as error:
            raise MemoryError from error

    on_gpu = device.type == "cuda"
    allocator = allocate_on_device if on_gpu else allocate
    results = operator.prepare(operands, attributes, outputs, allocator, export_capsule)
    elsewhere = on_gpu and device.index != torch.cuda.current_device()
    try:
        with torch.cuda.device(device) if elsewhere else _HERE:
            start(operator, operands, attributes, results)
    except torch.OutOfMemoryError as error:
        raise MemoryError(f"{function}: cannot allocate working memory on {device}") from error
    return results


def start(
    operator: Operator,
    operands: tuple[Any, ...],
    attributes: tuple[Any, ...],
    results: tuple[torch.Tensor, ...],
) -> None:
    """Launch the kernels of a call that has passed every check."""
    KERNELS[operator.name](*operands, *results, *attributes)


def _check_device(operator: Operator, name: str, operand: Any, device: torch.device) -> None:
    """Indices and eps may stay on the host, where they can be checked."""
    function, first = operator.name, operator.inputs[0]
    if not isinstance(operand, torch.Tensor):
        if operand is None or name in operator.host_inputs:
            return
        found = "is not a PyTorch tensor"
    elif operand.device != device:
        if name in operator.host_inputs and operand.is_cpu:
            return
        found = f"is on {operand.device}"
    elif operand.is_cuda and operand.data_ptr() % operand.element_size():
        raise ValueError(
            f"{function}: {name} starts in the middle of an element; expected an aligned tensor, "
            "as a GPU can read no other"
        )
    else:
        return
    raise TypeError(f"{function}: {name} {found}; expected a tensor on {device}, where {first} is")
