"""The gates in `jax.numpy`. The attributes' defaults are SwiGLU's."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from gradkit._gate import DENSITY_AT_ZERO, GELU, GELU_CUBIC, GELU_LINEAR, GELU_SATURATES, SILU
from gradkit.jax._tracing import Arrays, widened

_SIGMOID_SATURATES = 1000.0


def value(
    gate: jax.Array, up: jax.Array, limit: float = math.inf, offset: float = 0.0, **activation: Any
) -> jax.Array:
    whole_a, whole_b = widened(gate, up)
    a, b = _factors(whole_a, whole_b, limit, offset)
    return (a * _weight_and_slope(a, **activation)[0] * b).astype(gate.dtype)


def gradients(
    y_grad: jax.Array,
    gate: jax.Array,
    up: jax.Array,
    limit: float = math.inf,
    offset: float = 0.0,
    **activation: Any,
) -> Arrays:
    g, whole_a, whole_b = widened(y_grad, gate, up)
    a, b = _factors(whole_a, whole_b, limit, offset)
    weight, slope = _weight_and_slope(a, **activation)
    if limit == math.inf:
        results = g * (slope * b), g * (a * weight)
    else:
        results = (
            _unless(whole_a > limit, g, slope * b),
            _unless(abs(whole_b) > limit, g, jnp.where(jnp.isnan(b), jnp.nan, a * weight)),
        )
    return tuple(result.astype(gate.dtype) for result in results)


def halves(x: jax.Array, dim: int, interleaved: bool) -> Arrays:
    if not interleaved:
        return tuple(jnp.split(x, 2, dim))
    dim %= x.ndim
    pairs = x.reshape(*x.shape[:dim], x.shape[dim] // 2, 2, *x.shape[dim + 1 :])
    return tuple(jnp.unstack(pairs, axis=dim + 1))


def packed(parts: Arrays, like: jax.Array, dim: int, interleaved: bool) -> jax.Array:
    """The inverse of `halves(like, ...)`."""
    if not interleaved:
        return jnp.concatenate(parts, dim)
    return jnp.stack(parts, dim % like.ndim + 1).reshape(like.shape)


def _unless(clamped: jax.Array, grad: jax.Array, factor: jax.Array) -> jax.Array:
    return jnp.where(clamped, 0, grad) * jnp.where(clamped, 0, factor)


def _factors(a: jax.Array, b: jax.Array, limit: float, offset: float) -> Arrays:
    if limit < math.inf:
        a, b = jnp.where(a > limit, limit, a), _clamped(b, limit)
    return a, b + offset if offset else b


def _clamped(x: jax.Array, limit: float) -> jax.Array:
    """`jnp.clip` would halve the derivative at the limit."""
    return jnp.where(x > limit, limit, jnp.where(x < -limit, -limit, x))


def _weight_and_slope(a: jax.Array, activation: int = SILU, alpha: float = 1.0) -> Arrays:
    """Of the activation `a * weight`."""
    if activation == SILU:
        z = rate = a if alpha == 1 else _clamped(alpha * a, _SIGMOID_SATURATES)
    else:
        a = _clamped(a, GELU_SATURATES)
        square = a * a
        if activation == GELU:
            weight = jax.lax.erfc(a * -math.sqrt(0.5)) / 2
            return weight, weight + a * DENSITY_AT_ZERO * jnp.exp(square / -2)
        z, rate = (
            a * (GELU_LINEAR + GELU_CUBIC * square),
            a * (GELU_LINEAR + 3 * GELU_CUBIC * square),
        )
    s, rest = _sigmoids(z)
    return s, s * (1 + rate * rest)


def _sigmoids(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of `a` and of `-a`. Both come from the smaller, whose derivative suffers no cancellation."""
    positive = a >= 0
    smaller = jax.nn.sigmoid(jnp.where(positive, -a, a))
    return jnp.where(positive, 1 - smaller, smaller), jnp.where(positive, smaller, 1 - smaller)
