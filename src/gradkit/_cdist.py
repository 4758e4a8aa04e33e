"""Distances between two sets of points."""

from gradkit._arguments import flag, norm_order
from gradkit._frameworks import Array, call
from gradkit._native import operators

_CDIST = operators["cdist"]
_CDIST_BACKWARD = operators["cdist_backward"]


def cdist(
    x1: Array, x2: Array, p: float = 2.0, *, squared: bool = False, out: Array | None = None
) -> Array:
    """The p-norm distances (..., P, Q) between the rows of `x1` (..., P, M) and `x2` (..., Q, M).

    Batch dimensions broadcast. `p` runs from 0 to infinity. For 16-bit points `out` may be
    float32, which makes `cdist_backward` more accurate. `squared` gives the squares at p = 2,
    formed without a root.
    """
    attributes = norm_order("cdist", p), False, flag("cdist", "squared", squared)
    return call(_CDIST, (x1, x2), attributes, out)[0]


def cdist_backward(
    grad: Array,
    x1: Array,
    x2: Array,
    cdist: Array,
    p: float = 2.0,
    *,
    squared: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradient of `cdist(x1, x2, p)` for `x1`, given the distances and their gradient.

    The result has x1's shape, summed over any dimension in which x1 was broadcast. For x2's
    gradient, swap the points and the last two dimensions of `grad` and `cdist`. With `squared` the
    values of `cdist` are not read.
    """
    if cdist is None:
        raise TypeError("cdist_backward: cdist is None; expected an array")
    attributes = norm_order("cdist_backward", p), flag("cdist_backward", "squared", squared)
    return call(_CDIST_BACKWARD, (grad, x1, x2, cdist), attributes, out)[0]
