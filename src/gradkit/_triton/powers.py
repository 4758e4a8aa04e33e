"""Powers of a ratio for any p, with no intermediate value that can leave the range."""

import math

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from gradkit._triton.launch import INTERPRETED
from gradkit._triton.summation import INF

_INTERPRETED = tl.constexpr(INTERPRETED)
_OWN_ARITHMETIC = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, math.inf)


def rounded_order(p: float, points: torch.Tensor) -> tuple[float, float | None]:
    """p in the compute type, and the kernels' ORDER: the same, or None for the general formula."""
    if points.dtype is not torch.float64:
        with np.errstate(over="ignore"):
            p = float(np.float32(p))
    return p, abs(p) if p in _OWN_ARITHMETIC else None


def register_cost(points: torch.Tensor, order: float | None) -> int:
    """How many times smaller than float32's a tile must be to stay in registers."""
    if points.dtype is torch.float64:
        return 8 if order is None else 4
    return 2 if order is None else 1


@triton.jit
def smallest_normal(like: tl.tensor) -> tl.tensor:
    return tl.full((), 2.0**-1022 if like.dtype == tl.float64 else 2.0**-126, like.dtype)


@triton.jit
def log2_parts(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The exponent of x > 0, and its mantissa's logarithm. One number could not hold their sum.

    The exponent of an infinity or a NaN is itself. That of zero is finite, and means nothing.
    """
    subnormal = x < smallest_normal(x)
    if x.dtype == tl.float64:
        bits = tl.where(subnormal, x * 2.0**64, x).to(tl.int64, bitcast=True)
        whole = (bits >> 52).to(tl.int32).to(tl.float64) - 1023
        fraction = tl.log2((bits & (2**52 - 1) | 1023 << 52).to(tl.float64, bitcast=True))
    else:
        bits = tl.where(subnormal, x * 2.0**64, x).to(tl.int32, bitcast=True)
        whole = (bits >> 23).to(tl.float32) - 127
        mantissa = (bits & (2**23 - 1) | 127 << 23).to(tl.float32, bitcast=True)
        # One instruction, within 2^-22 from 1 to 2. The interpreter has no libdevice.
        fraction = tl.log2(mantissa) if _INTERPRETED else libdevice.fast_log2f(mantissa)
    return tl.where(x < INF, tl.where(subnormal, whole - 64, whole), x), fraction


@triton.jit
def times_power(
    factor: tl.tensor, whole: tl.tensor, fraction: tl.tensor, power: tl.tensor, rest: tl.tensor
) -> tl.tensor:
    """`factor * 2^((power + rest) * (whole + fraction))`, where `rest` is what `power` rounded off.

    It multiplies by the square root twice, so the power itself may be out of range. In float32,
    rounding an exponent y costs at most 0.7 |y| roundoffs, which the bound's factor max(p, 1/p)
    pays for. float64's exponents go eight times as far, so there the loss is put back.
    """
    half = 0.5 * power
    small = half * fraction
    exponent = tl.fma(half, whole, small)
    root = tl.exp2(exponent)
    if factor.dtype == tl.float64:
        lost = tl.fma(half, whole, -exponent) + tl.fma(0.5 * rest, whole, small)
        root *= tl.where(tl.abs(exponent) < 1100, tl.fma(lost, 0.6931471805599453, 1.0), 1)
    return factor * root * root
