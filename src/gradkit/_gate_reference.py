"""The gates' definitions in NumPy, for `gradkit.reference` and for the accuracy bound."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gradkit._gate import GELU, GELU_TANH, Gate

_Array: TypeAlias = NDArray[Any]

# Where the normal distribution's series gives way to its continued fraction, and the terms that
# each needs there for `np.longdouble`.
_SERIES_END = 2
_SERIES_TERMS = 32
_FRACTION_TERMS = 150


class Terms(NamedTuple):
    """The gate is `a * weight * (b + offset)`, and the activation's slope is `weight + rise`."""

    a: _Array
    b: _Array
    offset: Any
    weight: _Array
    rise: _Array
    gate_is_clamped: _Array
    up_is_clamped: _Array
    # Only a limit makes up's gradient depend on up.
    up_is_unknown: _Array

    def value(self) -> _Array:
        return np.asarray(self.a * self.weight * (self.b + self.offset))

    def gradients(self, grad: _Array) -> tuple[_Array, _Array]:
        gate_grad = grad * (self.b + self.offset) * (self.weight + self.rise)
        up_grad = np.where(self.up_is_unknown, np.nan, grad * (self.a * self.weight))
        return np.where(self.gate_is_clamped, 0, gate_grad), np.where(
            self.up_is_clamped, 0, up_grad
        )


def terms(gate: _Array, up: _Array, parameters: Gate, compute: type[np.floating[Any]]) -> Terms:
    """For widened arrays. The parameters are first rounded to `compute`."""
    activation = parameters[0]
    alpha, limit, offset = (gate.dtype.type(compute(value)) for value in parameters[1:])
    a = np.minimum(gate, limit)
    pi = 4 * np.arctan(gate.dtype.type(1))
    if activation == GELU:
        density = np.exp(-a * a / 2) / np.sqrt(2 * pi)
        weight, rise = _normal_below(a, density), a * density
    else:
        z = rate = alpha * a
        if activation == GELU_TANH:
            linear, cubic = np.sqrt(8 / pi) * a, a * a * 44715 / 1_000_000
            z, rate = linear * (1 + cubic), linear * (1 + 3 * cubic)
        weight = sigmoid(z)
        spread = weight * sigmoid(-z)
        rise = np.where((spread == 0) & np.isfinite(a), 0, rate * spread)  # The rate may overflow.
    b, unknown = np.clip(up, -limit, limit), np.isnan(up) & np.isfinite(limit)
    return Terms(a, b, offset, weight, rise, gate > limit, abs(up) > limit, unknown)


def sigmoid(a: _Array) -> _Array:
    small = np.exp(-abs(a))
    return np.asarray(np.where(a < 0, small, 1) / (1 + small))


def _normal_below(a: _Array, density: _Array) -> _Array:
    """The normal distribution function, with a small relative error in its lower tail too."""
    size = abs(a)
    square, series, fraction = size * size, np.ones_like(size), size
    for n in range(_SERIES_TERMS, 0, -1):
        series = 1 + square / (2 * n + 1) * series
    for n in range(_FRACTION_TERMS, 0, -1):
        fraction = size + n / fraction
    tail = np.where(size < _SERIES_END, 0.5 - density * size * series, density / fraction)
    return np.asarray(np.where(a < 0, tail, 1 - tail))


def halves(x: _Array, dim: int, interleaved: bool) -> tuple[_Array, _Array]:
    """Views of the gate and of up."""
    half = x.shape[dim] // 2
    parts = (
        (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(half), slice(half, None))
    )
    before = (slice(None),) * (dim % x.ndim)
    return x[*before, parts[0]], x[*before, parts[1]]


def packed(gate: _Array, up: _Array, dim: int, interleaved: bool) -> _Array:
    """The inverse of `halves`."""
    x = np.concatenate([gate, up], dim)
    for place, values in zip(halves(x, dim, interleaved), (gate, up), strict=True):
        place[...] = values
    return x
