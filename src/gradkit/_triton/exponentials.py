"""eps, and the powers `exp(gap / eps)` of softmin, kernel_sum and their gradients.

Softmin works in units of distance, so that no eps is too small: a pair's cost is `C - eps * bias`,
and its gap is the row's least cost less its own. The gradients find a cost again bit for bit.
"""

import math
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from gradkit._triton.estimates import flushed_exp2
from gradkit._triton.host_inputs import beside, host_copy, is_on_device
from gradkit._triton.powers import smallest_normal
from gradkit._triton.storage import zeros_for
from gradkit._triton.summation import INF

LN2 = tl.constexpr(math.log(2))


def eps_on_device(function: str, eps: Any, points: torch.Tensor) -> torch.Tensor:
    """One on the host is checked there. Its type and shape have been checked."""
    if is_on_device(eps):
        return eps
    values = host_copy(eps, np.float64)
    if (bad := values[~((values > 0) & (values < math.inf))]).size:
        raise ValueError(f"{function}: eps is {bad[0]:g}; expected a positive, finite number")
    if values.size and (values == values.flat[0]).all():
        # A launch's argument needs no copy, so a CUDA graph can hold it.
        return points.new_full((), float(values.flat[0]), dtype=torch.float64)
    return beside(points, function, "eps", values)


@triton.jit
def load_eps(place: tl.tensor, points: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """eps within the compute type's normal range, and `1 / (eps * log(2))`.

    Its assertion needs a `debug=True` launch.
    """
    given = tl.load(place).to(tl.float64)
    tl.device_assert((given > 0) & (given < INF), "gradkit: eps is not positive and finite")
    like = zeros_for(points, (1,))
    given = tl.maximum(given, smallest_normal(like).to(tl.float64))
    if like.dtype == tl.float32:
        given = tl.minimum(given, (2 - 2.0**-23) * 2.0**127)
    eps = given.to(like.dtype)
    return eps, (tl.full((), 1 / LN2, tl.float64) / eps.to(tl.float64)).to(like.dtype)


@triton.jit
def power_of(gap: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return flushed_exp2(gap * scale)


@triton.jit
def softmin_costs(
    distances: tl.tensor, bias: tl.tensor, eps: tl.tensor, exists: tl.tensor
) -> tl.tensor:
    return tl.where(exists, distances - eps * bias, INF)


@triton.jit
def finite_or_zero(least: tl.tensor) -> tl.tensor:
    """What a row's costs are taken from. A row with no finite cost then has powers of 0."""
    return tl.where(least < INF, least, 0)
