"""NumPy arrays."""

import functools
import math
import sys
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from gradkit._arguments import wrong_kind
from gradkit._native import Operator

Array: TypeAlias = npt.NDArray[Any]


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # Here, because it takes longer to import than all the rest.

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


# XLA takes over a host buffer without copying only at this alignment.
_ALIGNMENT = 64


def allocate(shape: tuple[int, ...], dtype: str) -> Array:
    return np.empty(shape, dtype_named(dtype))


def allocate_aligned(shape: tuple[int, ...], dtype: str) -> Array:
    size = math.prod(shape) * dtype_named(dtype).itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype_named(dtype)).reshape(shape)


def operand(function: str, name: str, array: Array) -> Array:
    if (masked := sys.modules.get("numpy.ma")) and isinstance(array, masked.MaskedArray):
        raise wrong_kind(function, name, array, "an array without a mask, which would be ignored")
    return array


def output(function: str, array: Array) -> Array:
    return operand(function, "out", array)


def run(
    operator: Operator,
    operands: tuple[Any, ...],
    attributes: tuple[Any, ...],
    outputs: tuple[Any, ...] | None,
) -> tuple[Any, ...]:
    return operator.run(operands, attributes, outputs, None, None, 0)


def mark_written(array: object) -> None:
    """Nothing watches these arrays for writes."""


def describe(array: Array) -> tuple[tuple[int, ...], str]:
    return array.shape, str(array.dtype)


def windows(array: Array, dim: int, size: int, step: int, shape: tuple[int, ...]) -> Array:
    strides = [*array.strides, array.strides[dim] if array.ndim else 0]
    # A single window's step is never taken, and may be too large for a stride.
    if array.ndim and shape[dim % array.ndim] > 1:
        strides[dim % array.ndim] *= step
    # as_strided cannot describe bfloat16, so every dtype crosses as integers.
    bits = np.asarray(array).view(f"u{array.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, shape, strides, writeable=False).view(array.dtype)
