"""A bias for each group of consecutive rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradkit._arguments import GroupIdxType, grouping, listed_group_idx
from gradkit._group_index import check_entries
from gradkit._native import operators
from gradkit.jax._kernels import kernel
from gradkit.jax._tracing import Array, per_device, require_arrays, result_types

_NAME = "grouped_bias_add"


def grouped_bias_add(
    x: Array,
    bias: Array,
    group_idx: Array | Sequence[int | jax.Array] | None = None,
    *,
    group_idx_type: GroupIdxType = "ends",
    padded: bool = False,
) -> jax.Array:
    """Add row j of `bias` (G, H) to every row of group j.

    With `group_idx`, each group's end or row count, `x` is (N, H). `padded` allows rows after the
    last group, and copies them unchanged. Without it, `x` is (G, C, H). A `group_idx` that is a JAX
    array may be traced, and is checked when the computation runs.
    """
    require_arrays(_NAME, x=x, bias=bias)
    attributes = grouping(_NAME, group_idx_type, padded)
    if isinstance(group_idx, (list, tuple, range)):
        group_idx = _from_list(group_idx)
    if group_idx is not None:
        require_arrays(_NAME, group_idx=group_idx)
    if isinstance(group_idx, np.ndarray):
        _check_on_host(x, bias, group_idx, attributes)
    result: jax.Array = _traced(x, bias, group_idx, attributes)
    return result


def _from_list(entries: Sequence[Any]) -> Array:
    """On the host, unless an entry is traced."""
    traced = [isinstance(entry, jax.core.Tracer) for entry in entries]
    if not any(traced):
        return listed_group_idx(_NAME, entries)
    pairs = list(zip(entries, traced, strict=True))
    listed_group_idx(_NAME, [0 if is_traced else entry for entry, is_traced in pairs])
    # JAX refuses a Python integer that does not fit, but would cut a NumPy one to 32 bits.
    return jnp.array([entry if is_traced else int(entry) for entry, is_traced in pairs])


def _check_on_host(x: Array, bias: Array, group_idx: Array, attributes: tuple[bool, bool]) -> None:
    """JAX is about to cut the entries to 32 bits, which could turn a bad one into a good one."""
    # Dtypes are checked later, once JAX has settled them.
    shapes_only = [np.broadcast_to(np.float32(0), array.shape) for array in (x, bias)]
    result_types(_NAME, (*shapes_only, group_idx), attributes)
    check_entries(operators[_NAME], group_idx, x.shape[0], attributes, len(group_idx))


@partial(jax.jit, static_argnums=3)
def _traced(
    x: jax.Array, bias: jax.Array, group_idx: jax.Array | None, attributes: tuple[bool, bool]
) -> jax.Array:
    return _grouped_bias_add(attributes, *per_device(x, bias, group_idx))


def _add(attributes: tuple[bool, bool], *inputs: jax.Array | None) -> jax.Array:
    return kernel(_NAME, inputs, attributes)[0]


def _toggled(group_idx: jax.Array | None, rows: int) -> jax.Array | None:
    """The index as a residual, or back again. A residual of zeros stands for a valid index.

    Under `vmap`, `cond` also runs the backward of the branch not taken, on residuals of zeros.
    """
    if group_idx is None or rows > np.iinfo(group_idx.dtype).max:
        return group_idx
    all_in_last_group = np.zeros(group_idx.shape, group_idx.dtype)
    all_in_last_group[-1:] = rows
    return group_idx ^ all_in_last_group


def _forward(attributes: tuple[bool, bool], x: jax.Array, bias: jax.Array, group_idx: Any) -> Any:
    return _add(attributes, x, bias, group_idx), _toggled(group_idx, len(x))


def _backward(attributes: tuple[bool, bool], residual: jax.Array | None, grad: jax.Array) -> Any:
    group_idx = _toggled(residual, len(grad))
    # XLA drops the sum when the bias's gradient is not used.
    (bias_grad,) = kernel("grouped_bias_add_grad", (grad, group_idx), attributes)
    return grad, bias_grad, None


_grouped_bias_add = jax.custom_vjp(_add, nondiff_argnums=(0,))
_grouped_bias_add.defvjp(_forward, _backward)
