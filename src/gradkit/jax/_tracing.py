"""What every operator does with its arguments while it is traced."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from gradkit._arguments import integer, wrong_kind

Array: TypeAlias = jax.Array | np.ndarray[Any, Any]
Arrays: TypeAlias = tuple[jax.Array, ...]
Shape: TypeAlias = tuple[int, ...]
# An array's shape and dtype.
Type: TypeAlias = jax.ShapeDtypeStruct


def require_arrays(function: str, **arrays: object) -> None:
    for name, array in arrays.items():
        if not isinstance(array, (jax.Array, np.ndarray)):
            raise wrong_kind(function, name, array, "a JAX or NumPy array")


def is_unknown(entry: Any) -> bool:
    """Whether its value waits until the program runs."""
    return isinstance(entry, jax.core.Tracer) or jax.export.is_symbolic_dim(entry)


def stacked_integers(function: str, name: str, entries: Any) -> jax.Array:
    """Nested lists of integers, of which some are unknown."""

    def checked(name: str, entry: Any) -> Any:
        if is_unknown(entry):
            return jnp.asarray(entry)
        if isinstance(entry, (list, tuple, range)) or getattr(entry, "ndim", 0) > 0:
            return [checked(f"{name}[{i}]", part) for i, part in enumerate(entry)]
        # JAX refuses a Python integer that does not fit, but would cut a NumPy one to 32 bits.
        return integer(function, name, entry)

    return jnp.array(checked(name, entries))


def is_floating(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def promoted(*arrays: jax.Array) -> Arrays:
    """In their common floating type, as in `jnp`. Other types are for the operator to refuse."""
    if not all(map(is_floating, arrays)):
        return arrays
    dtype = jnp.result_type(*arrays)
    return tuple(array.astype(dtype) for array in arrays)


def widened(*arrays: jax.Array) -> Arrays:
    """In the compute type."""
    return tuple(x.astype(jnp.float32) if x.dtype.itemsize == 2 else x for x in arrays)


def summed_to(shape: Shape, array: jax.Array) -> jax.Array:
    """The transpose of broadcasting an array of that shape."""
    extra = array.ndim - len(shape)
    repeated = [extra + i for i, size in enumerate(shape) if size != array.shape[extra + i]]
    axes = (*range(extra), *repeated)
    return array.sum(axes).reshape(shape) if axes else array


def on_mesh(array: jax.Array, mesh: AbstractMesh) -> jax.Array:
    """An array that is on no mesh, as one that every device of this mesh has.

    XLA drops these steps. A `reshard` of the array itself would transpose to one onto no mesh,
    which `vmap` over a sharded axis refuses.
    """
    if not jax.typeof(array).sharding.mesh.empty:
        return array
    nothing = jnp.zeros((0, *array.shape), array.dtype)
    placed = jax.sharding.reshard(nothing, NamedSharding(mesh, PartitionSpec()))
    return jax.lax.concatenate([placed, array[None]], 0).squeeze(0)


def _varying_axes(*arrays: jax.Array | None) -> frozenset[Any]:
    types = [jax.typeof(array) for array in arrays if array is not None]
    return frozenset().union(*(kind.manual_axis_type.varying for kind in types))


def varying_like(array: jax.Array, *others: jax.Array | None) -> jax.Array:
    """Marked as differing between the devices of a `shard_map` wherever one of the others does.

    A kernel knows nothing of other devices. The mark's transpose sums a gradient over them.
    """
    missing = tuple(_varying_axes(*others) - _varying_axes(array))
    varying: jax.Array = jax.lax.pcast(array, missing, to="varying") if missing else array
    return varying


def zeros_among(kind: Type, *others: jax.Array | None) -> jax.Array:
    return varying_like(jnp.zeros(kind.shape, kind.dtype), *others)
