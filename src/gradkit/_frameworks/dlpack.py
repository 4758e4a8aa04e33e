"""Arrays known only by the DLPack protocol. Their results are NumPy arrays."""

from typing import Any

from gradkit import _native
from gradkit._frameworks import numpy as numpy_arrays
from gradkit._frameworks.numpy import mark_written, run

__all__ = ["describe", "mark_written", "operand", "output", "run", "windows"]


def operand(function: str, name: str, array: Any) -> Any:
    try:
        try:
            return array.__dlpack__(max_version=(1, 0))
        except TypeError:  # An exporter from before DLPack 1.0.
            return array.__dlpack__()
    except BufferError as error:
        raise TypeError(
            f"{function}: {name} refused to be exported ({error}); expected a readable array"
        ) from error


def output(function: str, array: Any) -> Any:
    return operand(function, "out", array)


def _as_numpy(array: Any) -> numpy_arrays.Array:
    # np.from_dlpack cannot read bfloat16.
    return _native.view_capsule(operand("unfold", "x", array), "unfold", "x")


def describe(array: Any) -> tuple[tuple[int, ...], str]:
    return numpy_arrays.describe(_as_numpy(array))


def windows(array: Any, dim: int, size: int, step: int, shape: tuple[int, ...]) -> Any:
    return numpy_arrays.windows(_as_numpy(array), dim, size, step, shape)
