"""The activations. Each is `a * weight`; these give the weight, and the activation's slope.

A weight far below 1 is about e^z, so an error in z is its relative error. float32 can afford to
round z. float64's reaches 709, so it keeps the error.
"""

import triton
import triton.language as tl

from gradkit import _gate

_SILU = tl.constexpr(_gate.SILU)
_GELU_TANH = tl.constexpr(_gate.GELU_TANH)
_LINEAR = tl.constexpr(_gate.GELU_LINEAR)
_CUBIC = tl.constexpr(_gate.GELU_CUBIC)
_DENSITY_AT_ZERO = tl.constexpr(_gate.DENSITY_AT_ZERO)

# csrc/ops/gated/activations.h explains these.
_GELU_SATURATES = tl.constexpr(38.0)
_LINEAR_HEAD, _LINEAR_REST = tl.constexpr(104580 / 65536), tl.constexpr(4.96144948071176e-06)
_CUBIC_HEAD, _CUBIC_REST = tl.constexpr(4676 / 65536), tl.constexpr(4.718616350248776e-06)
_TO_128THS = tl.constexpr(1.5 * 2**45)
_TAIL_FITS = {
    32: (
        0.755285447, -0.607893641, 0.387118329, -0.186583831,
        0.0605514392, -0.00715773369, -0.00375614, 0.000834791365,
    ),
    64: (
        0.7552851304157513, -0.6078966419718882, 0.387137400742272, -0.18652185796002202,
        0.06039657488836581, -0.00754018895684605, -0.003479692321599045, 0.0016308183370868795,
        0.0001333438861418871, -0.00023109414385156482, -1.9059059623522629e-06,
        3.51416471725314e-05, 7.084704321866664e-07, -5.913169089167407e-06,
        -6.112164433708115e-07, 1.0121713470619564e-06, 2.449842671686513e-07,
        -1.4877065412615565e-07, -6.136148269405478e-08, 1.300545203891007e-08,
        7.606964852614954e-09,
    ),
}  # fmt: skip


@triton.jit
def weight_and_slope(
    a: tl.tensor, alpha: tl.tensor, ACTIVATION: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    if ACTIVATION == _SILU:
        product = a * alpha
        z = clamped(product, 1000.0)
        error = tl.where(z == product, tl.fma(a, alpha, -product), 0)
        weight, slope = _logistic(z, error, z)
    elif ACTIVATION == _GELU_TANH:
        weight, slope = _gelu_tanh(clamped(a, _GELU_SATURATES))
    else:
        weight, slope = _gelu(clamped(a, _GELU_SATURATES))
    return weight, slope


@triton.jit
def plain_silu(a: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    s, one_minus_s = _sigmoids(a)
    return s, s * tl.fma(a, one_minus_s, 1.0)


@triton.jit
def clamped(x: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """A NaN passes through."""
    return tl.where(x > limit, limit, tl.where(x < -limit, -limit, x))


@triton.jit
def _sigmoids(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The sigmoid s and 1 - s, neither by subtraction, and 0 where they are well below normal.

    In float32, rounding the exponent costs up to 64 roundoffs at x = -88, and the GPU's
    approximate exp2 and division 4 each: inside the 128 that are promised.
    """
    if x.dtype == tl.float64:
        decay = tl.where(tl.abs(x) > 709, 0, tl.exp(-tl.abs(x)))
    else:
        decay = tl.where(tl.abs(x) > 88, 0, tl.exp2(tl.abs(x) * -1.4426950408889634))
    large = 1 / (1 + decay)
    small = decay * large
    return tl.where(x < 0, small, large), tl.where(x < 0, large, small)


@triton.jit
def _logistic(z: tl.tensor, error: tl.tensor, rate: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """For the weight sigmoid(z + error), where `rate` is a * dz/da."""
    s, one_minus_s = _sigmoids(z)
    if z.dtype == tl.float64:
        s = tl.fma(s, error * one_minus_s, s)
    return s, s * tl.fma(rate, one_minus_s, 1.0)


@triton.jit
def _gelu_tanh(a: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    square = a * a
    if a.dtype == tl.float64:
        head = a + _TO_128THS - _TO_128THS
        exact = head * (head * head * _CUBIC_HEAD + _LINEAR_HEAD)
        rest = a * (square * _CUBIC_REST + _LINEAR_REST)
        rest += (a - head) * ((square + head * (a + head)) * _CUBIC_HEAD + _LINEAR_HEAD)
        z = exact + rest
        error = exact - z + rest
    else:
        z = a * (square * _CUBIC + _LINEAR)
        error = z  # Not used.
    weight, slope = _logistic(z, error, a * (square * (3 * _CUBIC) + _LINEAR))
    return weight, slope


@triton.jit
def _gelu(a: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    square = a * a
    if a.dtype == tl.float64:
        decay = tl.where(square > 1418, 0, tl.exp(square * -0.5))
        decay -= decay * tl.fma(a, a, -square) * 0.5
    else:
        decay = tl.where(square > 175, 0, tl.exp2(square * -0.7213475204444817))
    scale = 1 / (tl.abs(a) + 4)
    w = 1 - 8 * scale
    BITS: tl.constexpr = a.dtype.primitive_bitwidth
    fit = tl.full(a.shape, _tail_fit(BITS, 0), a.dtype)
    for term in tl.static_range(1, _tail_terms(BITS)):
        fit = tl.fma(fit, w, tl.full((), _tail_fit(BITS, term), a.dtype))
    tail = fit * scale * decay
    weight = tl.where(a < 0, tail, 1 - tail)
    return weight, tl.fma(a * _DENSITY_AT_ZERO, decay, weight)


@triton.constexpr_function
def _tail_terms(bits: int) -> int:
    return len(_TAIL_FITS[bits])


@triton.constexpr_function
def _tail_fit(bits: int, term: int) -> float:
    """Counted from the highest power."""
    return _TAIL_FITS[bits][-1 - term]
