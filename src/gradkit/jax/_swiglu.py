"""SwiGLU, on one packed array or on two."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from gradkit._arguments import integer
from gradkit.jax._axes import all_but
from gradkit.jax._operation import Forward, Gradient
from gradkit.jax._primitive import Gradients, Wanted
from gradkit.jax._tracing import Array, Arrays, Shape, Type, promoted, require_arrays, widened


def swiglu(x: Array, dim: int = -1) -> jax.Array:
    """`A * sigmoid(A) * B`, where A and B are the first and second half of `x` along `dim`."""
    require_arrays("swiglu", x=x)
    result: jax.Array = _traced_swiglu(x, integer("swiglu", "dim", dim))
    return result


def silu_mul(gate: Array, up: Array) -> jax.Array:
    """`gate * sigmoid(gate) * up` for two arrays of one shape, whose types promote as in `jnp`."""
    require_arrays("silu_mul", gate=gate, up=up)
    result: jax.Array = _traced_silu_mul(gate, up)
    return result


@partial(jax.jit, static_argnums=1)
def _traced_swiglu(x: jax.Array, dim: int) -> jax.Array:
    return _swiglu(x, dim=dim)[0]


@jax.jit
def _traced_silu_mul(gate: jax.Array, up: jax.Array) -> jax.Array:
    return _silu_mul(*promoted(gate, up))[0]


def _sigmoids(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of `a` and of `-a`. Both come from the smaller, whose derivative suffers no cancellation."""
    positive = a >= 0
    smaller = jax.nn.sigmoid(jnp.where(positive, -a, a))
    return jnp.where(positive, 1 - smaller, smaller), jnp.where(positive, smaller, 1 - smaller)


def _past_batch(rank: int, dim: int) -> dict[str, Any]:
    return {"dim": dim if dim < 0 else dim + rank}


class SiluMul(Forward):
    name = "silu_mul"
    linear = ("up",)

    def axes(self, *inputs: Type) -> str:
        return "...,...->..."

    def formula(self, gate: jax.Array, up: jax.Array) -> Arrays:
        a, b = widened(gate, up)
        return ((a * jax.nn.sigmoid(a) * b).astype(gate.dtype),)

    def backward(self, grads: Arrays, saved: Arrays, wanted: Wanted) -> Gradients:
        return _silu_mul_grad(*grads, *saved)


class SiluMulGrad(Gradient):
    name = "silu_mul_grad"

    def axes(self, *inputs: Type) -> str:
        return "...,...,...->...,..."

    def formula(self, y_grad: jax.Array, gate: jax.Array, up: jax.Array) -> Arrays:
        g, a, b = widened(y_grad, gate, up)
        s, rest = _sigmoids(a)
        return (g * (s * (1 + a * rest) * b)).astype(gate.dtype), (g * (a * s)).astype(up.dtype)


class Swiglu(Forward):
    name = "swiglu"

    def axes(self, x: Type, *, dim: int) -> str:
        return "{0}->{0}".format(all_but(dim, x.ndim))

    def symbolic_shape(self, x: Type, *, dim: int) -> Shape:
        shape = list(x.shape)
        shape[dim] //= 2
        return tuple(shape)

    def batched(self, rank: int, **attributes: Any) -> dict[str, Any]:
        return _past_batch(rank, **attributes)

    def formula(self, x: jax.Array, *, dim: int) -> Arrays:
        return _silu_mul.formula(*jnp.split(x, 2, dim))

    def backward(self, grads: Arrays, saved: Arrays, wanted: Wanted, *, dim: int) -> Gradients:
        return _swiglu_grad(*grads, *saved, dim=dim)


class SwigluGrad(Gradient):
    name = "swiglu_grad"

    def axes(self, y_grad: Type, x: Type, *, dim: int) -> str:
        return "{0},{0}->{0}".format(all_but(dim, x.ndim))

    def batched(self, rank: int, **attributes: Any) -> dict[str, Any]:
        return _past_batch(rank, **attributes)

    def formula(self, y_grad: jax.Array, x: jax.Array, *, dim: int) -> Arrays:
        return (jnp.concatenate(_silu_mul_grad.formula(y_grad, *jnp.split(x, 2, dim)), dim),)


_silu_mul = SiluMul()
_silu_mul_grad = SiluMulGrad()
_swiglu = Swiglu()
_swiglu_grad = SwigluGrad()
