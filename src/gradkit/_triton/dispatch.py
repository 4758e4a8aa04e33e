"""From a native operator's call to its Triton kernel, after the CPU's own checks."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from gradkit._frameworks.torch import DTYPES, allocate, export_capsule
from gradkit._native import Operator
from gradkit._triton import cdist_backward, cdist_forward, grouped_bias, swiglu, unfold
from gradkit._triton.group_ends import ends_on_device

# Each takes the operator's inputs, its outputs and then its attributes.
_WITH_INTEGERS: dict[str, Callable[..., None]] = {
    "silu_mul": swiglu.silu_mul,
    "silu_mul_grad": swiglu.silu_mul_grad,
    "swiglu": swiglu.swiglu,
    "swiglu_grad": swiglu.swiglu_grad,
    "unfold_grad": unfold.unfold_grad,
}
_WITH_GROUPS: dict[str, Callable[..., None]] = {
    "grouped_bias_add": grouped_bias.grouped_bias_add,
    "grouped_bias_add_grad": grouped_bias.grouped_bias_add_grad,
}
_WITH_P: dict[str, Callable[..., None]] = {
    "cdist": cdist_forward.cdist,
    "cdist_backward": cdist_backward.cdist_backward,
    "cdist_backward_both": cdist_backward.cdist_backward_both,
}

_HERE = contextlib.nullcontext()


def run(
    operator: Operator,
    operands: tuple[Any, ...],
    integers: tuple[int, ...],
    real: float,
    outputs: tuple[Any, ...] | None,
) -> tuple[Any, ...]:
    """`Operator.run` on the first operand's device, and in PyTorch's current stream there."""
    function, device = operator.name, operands[0].device
    names = operator.inputs + operator.outputs
    for name, operand in zip(names, operands + (outputs or ()), strict=False):
        _check_device(function, name, operand, names[0], device)

    def allocate_on_device(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        try:
            return torch.empty(shape, dtype=DTYPES[dtype], device=device)
        except torch.OutOfMemoryError as error:
            raise MemoryError from error

    on_gpu = device.type == "cuda"
    allocator = allocate_on_device if on_gpu else allocate
    results = operator.prepare(operands, integers, real, outputs, allocator, export_capsule)
    elsewhere = on_gpu and device.index != torch.cuda.current_device()
    try:
        with torch.cuda.device(device) if elsewhere else _HERE:
            start(operator, operands, integers, real, results)
    except torch.OutOfMemoryError as error:
        raise MemoryError(f"{function}: cannot allocate working memory on {device}") from error
    return results


def start(
    operator: Operator,
    operands: tuple[Any, ...],
    integers: tuple[int, ...],
    real: float,
    results: tuple[torch.Tensor, ...],
) -> None:
    """Launch the kernels of a call that has passed every check."""
    name = operator.name
    if name in _WITH_P:
        _WITH_P[name](*operands, *results, real)
    elif name in _WITH_GROUPS:
        *values, group_idx = operands
        counts, padded = integers
        # The forward's second tensor and the backward's result both have a row for each group.
        rows, biases = [*values, *results][:2]
        ends = ends_on_device(operator, group_idx, rows, biases.shape[0], counts, padded)
        _WITH_GROUPS[name](*values, ends, *results, padded)
    else:
        # unfold_grad's input sizes follow its three attributes, and are its result's shape.
        _WITH_INTEGERS[name](*operands, *results, *integers[:3])


def _check_device(function: str, name: str, operand: Any, first: str, device: torch.device) -> None:
    if not isinstance(operand, torch.Tensor):
        if operand is None or name == "group_idx":
            return
        found = "is not a PyTorch tensor"
    elif operand.device != device:
        if name == "group_idx" and operand.is_cpu:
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
