"""The terms of cdist's gradient in two forms, from a pair's g and c and its differences d.

The quick form works out a weight once for each pair. Where that or a term leaves the range, it
makes the sum infinite or NaN. The careful form always holds: it is `g * (a power of |d| / c)`,
with no weight that could leave the range when the term does not.
"""

import triton
import triton.language as tl

from gradkit._triton.powers import (
    SQUARED,
    half_power,
    log2_parts,
    normal_log2_parts,
    smallest_normal,
    times_power,
)
from gradkit._triton.summation import INF


@triton.constexpr_function
def _shift(dtype: tl.dtype) -> int:
    """Half of the smallest subnormal's exponent. Weights and ratios are lifted by this many bits.

    A subnormal g or d then gives a normal one, and there is as much room left above.
    """
    return 537 if dtype == tl.float64 else 75


@triton.jit
def _two_to(EXPONENT: tl.constexpr, like: tl.tensor) -> tl.tensor:
    return tl.full(like.shape, 2.0**EXPONENT, like.dtype)


@triton.jit
def quick_points(points: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    """At p = 1 no difference but 0 is left below 2^-shift, so that a clamp finds its sign."""
    return points * _two_to(_shift(points.dtype), points) if ORDER == 1 else points


@triton.jit
def quick_total(total: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    """The sum of the quick terms, with the weights' lift taken off where a term has not done so."""
    if ORDER == SQUARED:
        total *= 2
    elif ORDER is not None and ORDER != 1 and ORDER != INF:
        total *= _two_to(-_shift(total.dtype), total)
    return total


@triton.jit
def pair_factors(g: tl.tensor, c: tl.tensor, ORDER: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A pair's weight, and a second value that its terms need at a general or infinite p."""
    lift, extra = _two_to(_shift(g.dtype), g), c
    if ORDER == SQUARED:
        weight = g
    elif ORDER == 1:
        weight = g * lift
    elif ORDER == INF:
        weight = tl.where(c == 0, 0, g)
    elif ORDER is None:
        extra = lift / c
        extra = tl.where(extra < 2.0**c.dtype.fp_mantissa_width, INF, extra)
        weight, extra = tl.where(c == 0, 0, g), tl.where(c == 0, 0, extra)
    else:
        if ORDER == 0.5:
            weight = g * lift * tl.sqrt(c)
        elif ORDER == 1.5:
            weight = g * lift * _reciprocal_root(c)
        elif ORDER == 2:
            weight = g * lift / c
        else:
            inverse = 1 / c
            weight = g * lift * inverse * inverse
        weight = tl.where(tl.abs(weight) < smallest_normal(c), INF, weight)
        weight = tl.where((c == 0) | ((g == 0) & (c > 0)), 0, weight)
    return weight, extra


@triton.jit
def add_quick_terms(
    run: tl.tensor,
    d: tl.tensor,
    weight: tl.tensor,
    extra: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
) -> tl.tensor:
    if ORDER == 1:
        limit = _two_to(-_shift(d.dtype), d)
        if d.dtype == tl.float64:  # It has no such instruction.
            sign = tl.where(tl.abs(d) > 0, _times_sign(limit, d), d)
        else:
            sign = tl.clamp(d, -limit, limit, tl.PropagateNan.ALL)
        run = tl.fma(weight, sign, run)
    elif ORDER == INF:
        run = tl.where(tl.abs(d) == extra, run + _times_sign(weight, d), run)
    elif ORDER == 0.5:
        root = _times_sign(_reciprocal_root(tl.abs(d)), d)
        run = tl.where(d == 0, run, tl.fma(weight, root, run))
    elif ORDER == 1.5:
        run = tl.fma(weight, _times_sign(tl.sqrt(tl.abs(d)), d), run)
    elif ORDER == 2 or ORDER == SQUARED:
        run = tl.fma(weight, d, run)
    elif ORDER == 3:
        run = tl.fma(weight * tl.abs(d), d, run)
    else:
        ratio, power = tl.abs(d) * extra, p - 1
        whole, fraction = normal_log2_parts(ratio, _shift(d.dtype))
        whole = tl.fma(ratio, 0.0, whole)  # NaN unless the ratio is finite.
        root = half_power(whole, fraction, power, p - (power + 1))
        run = tl.where(ratio == 0, run, tl.fma(_times_sign(weight, d) * root, root, run))
    return run


@triton.jit
def _times_sign(x: tl.tensor, d: tl.tensor) -> tl.tensor:
    """x, negated where d's sign bit is set, in one instruction."""
    bits: tl.constexpr = tl.int64 if d.dtype == tl.float64 else tl.int32
    sign = d.to(bits, bitcast=True) & -(2 ** (bits.primitive_bitwidth - 1))
    return (x.to(bits, bitcast=True) ^ sign).to(d.dtype, bitcast=True)


@triton.jit
def careful_terms(
    g: tl.tensor, c: tl.tensor, d: tl.tensor, p: tl.tensor, ORDER: tl.constexpr
) -> tl.tensor:
    if ORDER == SQUARED:
        terms = 2 * (g * d)
    elif ORDER == 1:
        terms = g * tl.where(d > 0, 1, tl.where(d < 0, -1, d))
    elif ORDER == INF:
        g, elsewhere = tl.where(c == 0, 0, g), tl.where(c == c, 0, c)
        terms = tl.where(tl.abs(d) == c, tl.where(d < 0, -g, g), elsewhere)
    else:
        g, c = tl.where(c == 0, 0, g), tl.where(c == 0, 1, c)
        if ORDER == 0.5:
            ratio = tl.sqrt(c) * tl.where(d == 0, 0, _reciprocal_root(tl.abs(d)))
            terms = g * tl.where(d < 0, -ratio, ratio)
        elif ORDER == 1.5:
            ratio = _reciprocal_root(c) * tl.sqrt(tl.abs(d))
            terms = g * tl.where(d < 0, -ratio, ratio)
        elif ORDER is not None:
            # A subnormal c has no reciprocal, so g takes over part of it.
            fraction_bits: tl.constexpr = c.dtype.fp_mantissa_width
            lift = tl.where(tl.abs(c) < smallest_normal(c), 2.0**fraction_bits, 1.0)
            inverse = 1 / (c * lift)
            if ORDER == 2:
                terms = (g * lift) * (inverse * d)
            else:
                ratio = tl.abs(inverse) * d
                terms = (g * lift * lift) * ratio * tl.abs(ratio)
        else:
            power = p - 1
            # No distance is negative, but a whole power of one is defined.
            parity = power - 2 * tl.floor(0.5 * power)
            turn = tl.where(parity == 0, 1, tl.where(parity == 1, -1, float("nan")))
            g = tl.where(c < 0, g * turn, g)
            c_whole, c_fraction = log2_parts(tl.abs(c))
            # Where g is 0 the power is made 0, because one that overflowed would give a NaN.
            c_whole = tl.where((g == 0) & (c == c), power * INF, c_whole)
            whole, fraction = log2_parts(tl.abs(d))
            whole, fraction = whole - c_whole, fraction - c_fraction
            terms = times_power(g, whole, fraction, power, p - (power + 1))
            terms = tl.where(d == 0, 0, tl.where(d < 0, -terms, terms))
    return terms


@triton.jit
def _reciprocal_root(x: tl.tensor) -> tl.tensor:
    """A GPU's float32 estimate is within 2 ulp. Its float64 one comes with no such promise."""
    return 1 / tl.sqrt(x) if x.dtype == tl.float64 else tl.rsqrt(x)
