"""Concrete JAX arrays on the CPU."""

from typing import Any

import jax
import numpy as np

from gradkit._frameworks import numpy as numpy_arrays
from gradkit._frameworks.numpy import mark_written
from gradkit._native import Operator

__all__ = ["describe", "mark_written", "operand", "output", "run", "windows"]


def operand(function: str, name: str, array: jax.Array) -> numpy_arrays.Array:
    if isinstance(array, jax.core.Tracer):
        raise TypeError(
            f"{function}: {name} is a JAX tracer; expected a concrete array. This function is not "
            "differentiable or traceable: use gradkit.jax"
        )
    if array.is_deleted():
        raise TypeError(f"{function}: {name} has been deleted or donated; expected a live array")
    for device in array.devices():
        if device.platform != "cpu":
            raise TypeError(f"{function}: {name} is on {device}; expected a JAX array on the CPU")
    return np.asarray(array)


def output(function: str, array: jax.Array) -> Any:
    raise TypeError(
        f"{function}: out is a JAX array, which is immutable; expected a writable array"
    )


def run(
    operator: Operator,
    operands: tuple[Any, ...],
    attributes: tuple[Any, ...],
    outputs: tuple[Any, ...] | None,
) -> tuple[Any, ...]:
    results = operator.run(operands, attributes, outputs, _allocate, None, 0)
    return tuple(map(_adopt, results)) if outputs is None else outputs


def _allocate(shape: tuple[int, ...], dtype: str) -> numpy_arrays.Array:
    """Indices are of JAX's default integer type."""
    name = jax.dtypes.canonicalize_dtype(int).name if dtype == "int64" else dtype
    return numpy_arrays.allocate_aligned(shape, name)


def _adopt(result: numpy_arrays.Array) -> jax.Array:
    """A concrete array on the CPU over the same memory, even while a caller is being traced."""
    cpu = jax.local_devices(backend="cpu")[0]
    # A float64 array can outlive the 64-bit mode that made it; its result must not be narrowed.
    with jax.enable_x64(True), jax.ensure_compile_time_eval(), jax.default_device(cpu):
        array: jax.Array = jax.device_put(result, may_alias=True)
    return array


def describe(array: jax.Array) -> tuple[tuple[int, ...], str]:
    return array.shape, str(array.dtype)


def windows(array: jax.Array, dim: int, size: int, step: int, shape: tuple[int, ...]) -> jax.Array:
    result = numpy_arrays.allocate_aligned(shape, str(array.dtype))
    result[...] = numpy_arrays.windows(np.asarray(array), dim, size, step, shape)
    return _adopt(result)
