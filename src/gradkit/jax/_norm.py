"""The p-norm of differences (..., M), and its gradient, in `jnp`."""

import ctypes
import math
from functools import partial

import jax
import jax.numpy as jnp

from gradkit.jax._tracing import widened


def differences(x1: jax.Array, x2: jax.Array) -> jax.Array:
    """(..., P, Q, M) in the compute type, for points of equal rank."""
    x1, x2 = widened(x1, x2)
    return x1[..., :, None, :] - x2[..., None, :, :]


def _rounded(p: float, d: jax.Array) -> float:
    return p if d.dtype == jnp.float64 else ctypes.c_float(p).value


def _scale(size: jax.Array) -> jax.Array:
    return jnp.where((size > 0) & (size < math.inf), size, 1)


def norm(d: jax.Array, p: float, squared: bool) -> jax.Array:
    """Not for differentiating."""
    if squared:
        return jnp.square(d).sum(-1)
    p, sizes = _rounded(p, d), jnp.abs(d)
    if p == 0:
        return jnp.sign(sizes).sum(-1)
    if p == 1:
        return sizes.sum(-1)
    largest = sizes.max(-1, initial=0)
    if p == math.inf:
        # XLA's maximum does not keep a NaN on every platform.
        return jnp.where(jnp.isnan(sizes).any(-1), math.nan, largest)
    # Powers of the ratios to the largest neither overflow nor all vanish.
    scale = _scale(largest)
    ratios = sizes / scale[..., None]
    if p == 2:
        return scale * jnp.sqrt(jnp.square(ratios).sum(-1))
    return scale * (ratios**p).sum(-1) ** (1 / p)


def slope(d: jax.Array, distances: jax.Array | None, p: float, squared: bool) -> jax.Array:
    """The norm's gradient. A p of 0 or 1, or a square, needs no distances.

    Where it is set to zero, so are its derivatives of every order. p = 2 keeps its true ones at
    d = 0, unless the distance is 0 too.
    """
    if squared:
        return 2 * d
    p = _rounded(p, d)
    if p == 0:
        return jnp.zeros_like(d)
    if p == 1 or distances is None:
        return jnp.sign(d)
    c = distances[..., None].astype(d.dtype)
    if p == math.inf:
        return jnp.where(jnp.isnan(c), math.nan, jnp.where(jnp.abs(d) == c, jnp.sign(d), 0))
    apart = c != 0
    # The derivative of a quotient squares its divisor, so bring that near 1 first.
    scale = _scale(jax.lax.stop_gradient(c))
    ratio = (d / scale) / (jnp.where(apart, c, 1) / scale)
    if p == 2:
        return jnp.where(apart, ratio, 0)
    live = apart & (d != 0)
    return jnp.sign(d) * jnp.where(live, jnp.abs(jnp.where(live, ratio, 1)) ** (p - 1), 0)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def differentiable_norm(d: jax.Array, p: float, squared: bool) -> jax.Array:
    return norm(d, p, squared)


@differentiable_norm.defjvp
def _norm_jvp(
    p: float, squared: bool, primals: tuple[jax.Array], steps: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    distances = differentiable_norm(*primals, p, squared)
    return distances, (slope(*primals, distances, p, squared) * steps[0]).sum(-1)
