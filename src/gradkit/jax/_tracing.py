"""What every operator does with its arguments while it is traced."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from gradkit._arguments import wrong_kind
from gradkit._native import operators

Array: TypeAlias = jax.Array | np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]


def require_arrays(function: str, **arrays: object) -> None:
    for name, array in arrays.items():
        if not isinstance(array, (jax.Array, np.ndarray)):
            raise wrong_kind(function, name, array, "a JAX or NumPy array")


def result_types(
    name: str, arrays: Sequence[Array | None], attributes: tuple[Any, ...] = ()
) -> list[jax.ShapeDtypeStruct]:
    """Raises what the top-level function would for these shapes, dtypes and attributes."""
    specs = tuple(None if array is None else (array.shape, array.dtype.name) for array in arrays)
    return [jax.ShapeDtypeStruct(*spec) for spec in operators[name].infer(specs, attributes)]


def varying_axes(*arrays: jax.Array | None) -> frozenset[Any]:
    """The axes of an enclosing `shard_map` along which devices hold different values."""
    types = [jax.typeof(array) for array in arrays if array is not None]
    return frozenset().union(*(kind.manual_axis_type.varying for kind in types))


def vary(array: jax.Array, axes: frozenset[Any]) -> jax.Array:
    missing = tuple(axes - varying_axes(array))
    varying: jax.Array = jax.lax.pcast(array, missing, to="varying")
    return varying


def on_mesh_of(inputs: Sequence[jax.Array], result: jax.Array) -> jax.Array:
    """A callback's result is on no mesh, where `vmap` could not shard its batch as the inputs'."""
    for array in inputs:
        mesh = jax.typeof(array).sharding.mesh
        if mesh.explicit_axes:
            placed: jax.Array = jax.sharding.reshard(result, NamedSharding(mesh, PartitionSpec()))
            return placed
    return result


def per_device(*arrays: jax.Array | None) -> list[Any]:
    """The arrays as a kernel sees them. Call it outside the custom gradient.

    A kernel knows nothing of other devices. Under `shard_map`, an array that they share is marked
    as varying like the rest, and the transpose of that sums its gradient over them. An explicitly
    sharded array is gathered, as XLA does unasked for the other kinds.
    """
    axes = varying_axes(*arrays)
    return [None if array is None else vary(_gathered(array), axes) for array in arrays]


def _gathered(array: jax.Array) -> jax.Array:
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    whole: jax.Array = jax.sharding.reshard(array, sharding.update(spec=PartitionSpec()))
    return whole
