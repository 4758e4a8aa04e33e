"""A bias for each group of consecutive rows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradkit._arguments import GroupIdxType, grouping, listed_group_idx
from gradkit._group_index import check_entries
from gradkit.jax._operation import Forward, Gradient
from gradkit.jax._primitive import Gradients, Wanted
from gradkit.jax._tracing import (
    Array,
    Arrays,
    Shape,
    Type,
    is_unknown,
    promoted,
    require_arrays,
    stacked_integers,
    widened,
)

_NAME = "grouped_bias_add"
# The formula sums this many rows at a time, and then the sums, so that errors grow slowly.
_BLOCK_ROWS = 256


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
    array may be traced, and is checked when the computation runs. The types of `x` and `bias`
    promote as in `jnp`.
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
    """On the host, unless an entry is traced or symbolic."""
    if any(map(is_unknown, entries)):
        return stacked_integers(_NAME, "group_idx", entries)
    return listed_group_idx(_NAME, entries)


def _check_on_host(x: Array, bias: Array, group_idx: Array, attributes: tuple[bool, bool]) -> None:
    """JAX is about to cut the entries to 32 bits, which could turn a bad one into a good one."""
    # Dtypes are checked later, once JAX has settled them.
    shapes_only = [Type(array.shape, np.float32) for array in (x, bias)]
    counts, padded = attributes
    _add.result_types((*shapes_only, group_idx), counts=counts, padded=padded)
    rows = x.shape[0]
    if jax.export.is_symbolic_dim(rows):
        if jax.dtypes.canonicalize_dtype(int) == np.int64:
            return
        # The kernel will check the total. Until then, allow any that 32 bits hold.
        rows, attributes = np.iinfo(np.int32).max, (counts, True)
    check_entries(_add.operator, group_idx, rows, attributes, len(group_idx))


@partial(jax.jit, static_argnums=3)
def _traced(
    x: jax.Array, bias: jax.Array, group_idx: jax.Array | None, attributes: tuple[bool, bool]
) -> jax.Array:
    counts, padded = attributes
    return _add(*promoted(x, bias), group_idx, counts=counts, padded=padded)[0]


def _toggled(group_idx: jax.Array | None, rows: int) -> jax.Array | None:
    """The index as a residual, or back again. A residual of zeros stands for a valid index.

    Under `vmap`, `cond` also runs the backward of the branch not taken, on residuals of zeros.
    """
    if group_idx is None:
        return None
    if not jax.export.is_symbolic_dim(rows) and rows > np.iinfo(group_idx.dtype).max:
        return group_idx
    groups = group_idx.shape[0]
    is_last = jnp.arange(groups) == groups - 1
    return group_idx ^ jnp.where(is_last, jnp.asarray(rows, group_idx.dtype), 0)


def _owners(group_idx: jax.Array, rows: int, *, counts: bool, padded: bool) -> Arrays:
    """Each row's group, or G in the padding; and a factor that is 1, or NaN for a bad index.

    A formula cannot raise an error, so it spoils its result.
    """
    ends = jnp.cumsum(group_idx) if counts else group_idx
    bounds = jnp.pad(ends, (1, 0))
    # Counts whose sum wraps around show as a decrease.
    ordered = (bounds[:-1] <= bounds[1:]).all()
    valid = ordered & (bounds[-1] <= rows if padded else bounds[-1] == rows)
    endings = jax.ops.segment_sum(jnp.ones_like(ends), ends, rows + 1)
    return jnp.cumsum(endings)[:rows], jnp.where(valid, 1.0, jnp.nan)


def summed_in_order(shape: Shape, gradient: jax.Array) -> jax.Array:
    """The transpose of broadcasting an array of that shape and rank, in the kernels' order."""
    summed = [axis for axis, size in enumerate(shape) if size != gradient.shape[axis]]
    if not summed:
        return gradient
    count = math.prod(gradient.shape[axis] for axis in summed)
    rows = jnp.moveaxis(gradient, summed, range(len(summed))).reshape(1, count, math.prod(shape))
    return _sum(rows, None, counts=False, padded=False)[0].reshape(shape)


class GroupedBiasAdd(Forward):
    name = _NAME
    linear = ("x", "bias")

    def axes(self, x: Type, bias: Type, group_idx: Type | None, **grouping: bool) -> str:
        return "gch,gh,->gch" if group_idx is None else "_h,_h,_->_h"

    def batched(self, rank: int, **attributes: Any) -> None:
        return None

    def formula(self, x: jax.Array, bias: jax.Array, group_idx: Any, **grouping: bool) -> Arrays:
        rows, addends = widened(x, bias)
        if group_idx is None:
            return ((rows + addends[:, None]).astype(x.dtype),)
        owners, factor = _owners(group_idx, x.shape[0], **grouping)
        # Negative zero is the one addend that changes no value, zeros' signs included.
        addends = jnp.pad(addends, ((0, 1), (0, 0)), constant_values=-0.0) * factor
        return ((rows + addends[owners]).astype(x.dtype),)

    def forward(self, inputs: Sequence[Any], **attributes: Any) -> tuple[Arrays, Sequence[Any]]:
        x, _, group_idx = inputs
        return self(*inputs, **attributes), (_toggled(group_idx, x.shape[0]),)

    def backward(self, grads: Arrays, saved: Arrays, wanted: Wanted, **grouping: bool) -> Gradients:
        (grad,) = grads
        if wanted[1] is None:
            return grad, None, None
        return grad, *_sum(grad, _toggled(saved[0], grad.shape[0]), **grouping), None


class GroupedBiasAddGrad(Gradient):
    name = "grouped_bias_add_grad"

    def axes(self, grad_y: Type, group_idx: Type | None, **grouping: bool) -> str:
        return "gch,->gh" if group_idx is None else "_h,_->_h"

    def symbolic_shape(self, grad_y: Type, group_idx: Type | None, **grouping: bool) -> Shape:
        return (grad_y if group_idx is None else group_idx).shape[0], grad_y.shape[-1]

    def batched(self, rank: int, **attributes: Any) -> None:
        return None

    def formula(self, grad_y: jax.Array, group_idx: Any, **grouping: bool) -> Arrays:
        (grad,) = widened(grad_y)
        if group_idx is None:
            return (grad.sum(1).astype(grad_y.dtype),)
        rows, groups = grad.shape[0], group_idx.shape[0]
        owners, factor = _owners(group_idx, rows, **grouping)
        # A run is the part of a group, or of the padding, that lies in one block.
        runs = owners + jnp.arange(rows, dtype=owners.dtype) // _BLOCK_ROWS
        run_count = groups + rows // _BLOCK_ROWS + 1
        run_owners = jnp.full(run_count, groups, owners.dtype).at[runs].min(owners)
        sums = jax.ops.segment_sum(grad, runs, run_count, indices_are_sorted=True)
        return ((jax.ops.segment_sum(sums, run_owners, groups) * factor).astype(grad_y.dtype),)


_add = GroupedBiasAdd()
_sum = GroupedBiasAddGrad()
