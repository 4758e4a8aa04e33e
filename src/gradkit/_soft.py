"""Sums of exponentials of distances, with no matrix of them."""

import numpy as np

from gradkit._arguments import check_single, eps_or_array, flag, norm_order
from gradkit._frameworks import Array, call
from gradkit._native import Operator, operators

_SOFTMIN = operators["softmin"]
_KERNEL_SUM = operators["kernel_sum"]


def softmin(
    x1: Array,
    x2: Array,
    eps: float | Array,
    bias: Array | None = None,
    p: float = 2.0,
    *,
    squared: bool = False,
) -> Array:
    """`-eps * log(sum over j of exp(bias[j] - C[i, j] / eps))`, where C is `cdist(x1, x2, p)`.

    `bias` is (..., Q) and the result (..., P). `eps` is a positive number or a 0-d array. A bias of
    minus infinity drops its column, and a row with no column gives infinity.
    """
    return _call(_SOFTMIN, x1, x2, bias, eps, p, squared)


def kernel_sum(
    x1: Array, x2: Array, v: Array, eps: float | Array, p: float = 2.0, *, squared: bool = False
) -> Array:
    """`exp(-C / eps) @ v`, where C is `cdist(x1, x2, p)`: with `squared`, a Gaussian kernel.

    `v` is (..., Q, C) and the result (..., P, C). `eps` is a positive number or a 0-d array.
    """
    return _call(_KERNEL_SUM, x1, x2, v, eps, p, squared)


def _call(
    operator: Operator,
    x1: Array,
    x2: Array,
    weights: Array,
    eps: float | Array,
    p: float,
    squared: bool,
) -> Array:
    function = operator.name
    eps = eps_or_array(function, eps)
    if isinstance(eps, float):
        eps = np.array(eps)
    check_single(function, getattr(eps, "shape", ()))
    attributes = norm_order(function, p), flag(function, "squared", squared)
    return call(operator, (x1, x2, weights, eps), attributes)[0]
