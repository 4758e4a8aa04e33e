"""Powers of a ratio for any p, with no intermediate value that can leave the range."""

import math

import numpy as np
import torch
import triton
import triton.language as tl

from gradkit._triton.estimates import flushed_exp2, mantissa_log2
from gradkit._triton.summation import INF

# In place of p, and as an ORDER: the square of the distance at p = 2.
SQUARED = tl.constexpr(-2.0)

_OWN_ARITHMETIC = (SQUARED.value, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, math.inf)


def p_or_squared(p: float, squared: bool) -> float:
    return SQUARED.value if squared else p


def rounded_order(p: float, points: torch.Tensor) -> tuple[float, float | None]:
    """p in the compute type, and the kernels' ORDER: the same, or None for the general formula."""
    if points.dtype is not torch.float64:
        with np.errstate(over="ignore"):
            p = float(np.float32(p))
    return float(p), p + 0.0 if p in _OWN_ARITHMETIC else None


def register_cost(points: torch.Tensor, order: float | None) -> int:
    """How many times fewer terms than float32's plainest a thread can hold in its registers."""
    takes_roots = order in (0.5, 1.5, None)
    if points.dtype is torch.float64:
        return 8 if takes_roots else 2
    return 2 if takes_roots else 1


@triton.jit
def smallest_normal(like: tl.tensor) -> tl.tensor:
    return tl.full((), 2.0**-1022 if like.dtype == tl.float64 else 2.0**-126, like.dtype)


@triton.jit
def normal_log2_parts(x: tl.tensor, SHIFT: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The exponent of `x / 2^SHIFT`, and its mantissa's logarithm, for a normal x > 0.

    One number could not hold their sum.
    """
    if x.dtype == tl.float64:
        bits = x.to(tl.int64, bitcast=True)
        whole = (bits >> 52).to(tl.int32).to(tl.float64) - (1023 + SHIFT)
        mantissa = (bits & (2**52 - 1) | 1023 << 52).to(tl.float64, bitcast=True)
    else:
        bits = x.to(tl.int32, bitcast=True)
        whole = (bits >> 23).to(tl.float32) - (127 + SHIFT)
        mantissa = (bits & (2**23 - 1) | 127 << 23).to(tl.float32, bitcast=True)
    return whole, mantissa_log2(mantissa)


@triton.jit
def log2_parts(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """`normal_log2_parts` for any x >= 0.

    The exponent of an infinity or a NaN is itself. That of zero is finite, and means nothing.
    """
    subnormal = x < smallest_normal(x)
    whole, fraction = normal_log2_parts(tl.where(subnormal, x * 2.0**64, x), 0)
    return tl.where(x < INF, tl.where(subnormal, whole - 64, whole), x), fraction


@triton.jit
def half_power(
    whole: tl.tensor, fraction: tl.tensor, power: tl.tensor, rest: tl.tensor
) -> tl.tensor:
    """The root of `2^((power + rest) * (whole + fraction))`. `rest` is what `power` rounded off.

    In float32, rounding an exponent y costs at most 0.7 |y| roundoffs, which the bound's factor
    max(p, 1/p) pays for. float64's exponents go eight times as far, so there the loss is put back.
    """
    half = 0.5 * power
    small = half * fraction
    exponent = tl.fma(half, whole, small)
    root = flushed_exp2(exponent)
    if root.dtype == tl.float64:
        lost = tl.fma(half, whole, -exponent) + tl.fma(0.5 * rest, whole, small)
        root *= tl.where(tl.abs(exponent) < 1100, tl.fma(lost, 0.6931471805599453, 1.0), 1)
    return root


@triton.jit
def times_power(
    factor: tl.tensor, whole: tl.tensor, fraction: tl.tensor, power: tl.tensor, rest: tl.tensor
) -> tl.tensor:
    """`factor` times `half_power` twice, so that the power itself may be out of range."""
    root = half_power(whole, fraction, power, rest)
    return factor * root * root
