"""A bias for each group of consecutive rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from gradkit._arguments import GroupIdxType, grouping, listed_group_idx
from gradkit._grouped_bias import check_entries
from gradkit._native import operators
from gradkit.jax._kernels import kernel
from gradkit.jax._tracing import Array, per_device, require_arrays, result_shapes

_NAME = "grouped_bias_add"


def grouped_bias_add(
    x: Array,
    bias: Array,
    group_idx: Array | Sequence[int] | None = None,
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
        group_idx = listed_group_idx(_NAME, group_idx)
    if group_idx is not None:
        require_arrays(_NAME, group_idx=group_idx)
    if isinstance(group_idx, np.ndarray):
        _check_on_host(x, bias, group_idx, attributes)
    result: jax.Array = _traced(x, bias, group_idx, attributes)
    return result


def _check_on_host(x: Array, bias: Array, group_idx: Array, attributes: tuple[int, int]) -> None:
    """JAX is about to cut the entries to 32 bits, which could turn a bad one into a good one."""
    # Dtypes are checked later, once JAX has settled them.
    shapes_only = [np.broadcast_to(np.float32(0), array.shape) for array in (x, bias)]
    result_shapes(_NAME, (*shapes_only, group_idx), attributes)
    check_entries(operators[_NAME], group_idx, x.shape[0], attributes)


@partial(jax.jit, static_argnums=3)
def _traced(
    x: jax.Array, bias: jax.Array, group_idx: jax.Array | None, attributes: tuple[int, int]
) -> jax.Array:
    return _grouped_bias_add(attributes, *per_device(x, bias, group_idx))


def _add(attributes: tuple[int, int], *inputs: jax.Array | None) -> jax.Array:
    return kernel(_NAME, inputs, attributes)[0]


def _backward(attributes: tuple[int, int], group_idx: jax.Array | None, grad: jax.Array) -> Any:
    # XLA drops the sum when the bias's gradient is not used.
    (bias_grad,) = kernel("grouped_bias_add_grad", (grad, group_idx), attributes)
    return grad, bias_grad, None


_grouped_bias_add = jax.custom_vjp(_add, nondiff_argnums=(0,))
_grouped_bias_add.defvjp(
    lambda attributes, *inputs: (_add(attributes, *inputs), inputs[-1]), _backward
)
