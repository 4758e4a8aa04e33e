"""A bias for each group of consecutive rows."""

from gradkit._arguments import GroupIdxType, grouping, listed_group_idx
from gradkit._frameworks import Array, call
from gradkit._native import operators

_ADD = operators["grouped_bias_add"]
_ADD_GRAD = operators["grouped_bias_add_grad"]


def grouped_bias_add(
    x: Array,
    bias: Array,
    group_idx: Array | None = None,
    *,
    group_idx_type: GroupIdxType = "ends",
    padded: bool = False,
    out: Array | None = None,
) -> Array:
    """Add row j of `bias` (G, H) to every row of group j. `out` may be `x` itself.

    With `group_idx`, an array or list of each group's end or row count, `x` is (N, H). `padded`
    allows rows after the last group, and copies them unchanged. Without it, `x` is (G, C, H).
    """
    if isinstance(group_idx, (list, tuple, range)):
        group_idx = listed_group_idx("grouped_bias_add", group_idx)
    attributes = grouping("grouped_bias_add", group_idx_type, padded)
    return call(_ADD, (x, bias, group_idx), attributes, out)[0]


def grouped_bias_add_grad(
    grad_y: Array,
    group_idx: Array | None = None,
    *,
    group_idx_type: GroupIdxType = "ends",
    padded: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradient (G, H) of `grouped_bias_add` for the bias: the sum of each group's rows.

    An empty group gives zeros. With `padded`, the rows after the last group are never read.
    """
    if isinstance(group_idx, (list, tuple, range)):
        group_idx = listed_group_idx("grouped_bias_add_grad", group_idx)
    attributes = grouping("grouped_bias_add_grad", group_idx_type, padded)
    return call(_ADD_GRAD, (grad_y, group_idx), attributes, out)[0]
