"""The gates, on one packed array or on two. SwiGLU's operators lack the attributes of a gate."""

import math
from functools import partial
from typing import Any

import jax

from gradkit._arguments import integer
from gradkit._gate import Activation, gate_attributes, packed_attributes
from gradkit.jax import _gate_formulas as formulas
from gradkit.jax._axes import all_but
from gradkit.jax._operation import Forward, Gradient
from gradkit.jax._primitive import Gradients, Wanted
from gradkit.jax._tracing import Array, Arrays, Shape, Type, promoted, require_arrays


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


def gated(
    x: Array,
    dim: int = -1,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
    interleaved: bool = False,
) -> jax.Array:
    """`gated_mul` of the two halves of `x` along `dim`, or of its even and odd positions."""
    require_arrays("gated", x=x)
    attributes = packed_attributes("gated", dim, activation, alpha, limit, offset, interleaved)
    result: jax.Array = _traced_gated(x, attributes)
    return result


def gated_mul(
    gate: Array,
    up: Array,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
) -> jax.Array:
    """`act(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`. Types promote as in `jnp`.

    `act(a)` is `a * sigmoid(alpha * a)` for "silu", or GELU in its tanh or its erf form.
    """
    require_arrays("gated_mul", gate=gate, up=up)
    attributes = gate_attributes("gated_mul", activation, alpha, limit, offset)
    result: jax.Array = _traced_gated_mul(gate, up, attributes)
    return result


@partial(jax.jit, static_argnums=1)
def _traced_swiglu(x: jax.Array, dim: int) -> jax.Array:
    return _swiglu(x, dim=dim)[0]


@jax.jit
def _traced_silu_mul(gate: jax.Array, up: jax.Array) -> jax.Array:
    return _silu_mul(*promoted(gate, up))[0]


@partial(jax.jit, static_argnums=1)
def _traced_gated(x: jax.Array, attributes: tuple[Any, ...]) -> jax.Array:
    return _gated(x, **_by_name(_gated, attributes))[0]


@partial(jax.jit, static_argnums=2)
def _traced_gated_mul(gate: jax.Array, up: jax.Array, attributes: tuple[Any, ...]) -> jax.Array:
    return _gated_mul(*promoted(gate, up), **_by_name(_gated_mul, attributes))[0]


def _by_name(function: Forward, values: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(dict(function.operator.attributes), values, strict=True))


def _past_batch(rank: int, dim: int, **rest: Any) -> dict[str, Any]:
    return {"dim": dim if dim < 0 else dim + rank, **rest}


class SiluMulGrad(Gradient):
    name = "silu_mul_grad"

    def axes(self, *inputs: Type, **kind: Any) -> str:
        return "...,...,...->...,..."

    def formula(self, y_grad: jax.Array, gate: jax.Array, up: jax.Array, **kind: Any) -> Arrays:
        return formulas.gradients(y_grad, gate, up, **kind)


class SiluMul(Forward):
    name = "silu_mul"
    linear = ("up",)
    gradient: Gradient = SiluMulGrad()

    def axes(self, *inputs: Type, **kind: Any) -> str:
        return "...,...->..."

    def formula(self, gate: jax.Array, up: jax.Array, **kind: Any) -> Arrays:
        return (formulas.value(gate, up, **kind),)

    def backward(self, grads: Arrays, saved: Arrays, wanted: Wanted, **kind: Any) -> Gradients:
        return self.gradient(*grads, *saved, **kind)


class SwigluGrad(Gradient):
    name = "swiglu_grad"

    def axes(self, y_grad: Type, x: Type, *, dim: int, **kind: Any) -> str:
        return "{0},{0}->{0}".format(all_but(dim, x.ndim))

    def batched(self, rank: int, **attributes: Any) -> dict[str, Any]:
        return _past_batch(rank, **attributes)

    def formula(
        self, y_grad: jax.Array, x: jax.Array, *, dim: int, interleaved: bool = False, **kind: Any
    ) -> Arrays:
        gate, up = formulas.halves(x, dim, interleaved)
        return (formulas.packed(formulas.gradients(y_grad, gate, up, **kind), x, dim, interleaved),)


class Swiglu(Forward):
    name = "swiglu"
    gradient: Gradient = SwigluGrad()

    def axes(self, x: Type, *, dim: int, **kind: Any) -> str:
        return "{0}->{0}".format(all_but(dim, x.ndim))

    def symbolic_shape(self, x: Type, *, dim: int, **kind: Any) -> Shape:
        shape = list(x.shape)
        shape[dim] //= 2
        return tuple(shape)

    def batched(self, rank: int, **attributes: Any) -> dict[str, Any]:
        return _past_batch(rank, **attributes)

    def formula(self, x: jax.Array, *, dim: int, interleaved: bool = False, **kind: Any) -> Arrays:
        gate, up = formulas.halves(x, dim, interleaved)
        return (formulas.value(gate, up, **kind),)

    def backward(
        self, grads: Arrays, saved: Arrays, wanted: Wanted, **attributes: Any
    ) -> Gradients:
        return self.gradient(*grads, *saved, **attributes)


class GatedMulGrad(SiluMulGrad):
    name = "gated_mul_grad"


class GatedMul(SiluMul):
    name = "gated_mul"
    gradient = GatedMulGrad()

    def transpose(self, grads: Gradients, inputs: Any, wanted: Wanted, **kind: Any) -> Gradients:
        if kind["limit"] < math.inf or kind["offset"]:
            raise TypeError(
                f"{self.name}: cannot be transposed, as with a limit or an offset it is not linear"
            )
        return super().transpose(grads, inputs, wanted, **kind)


class GatedGrad(SwigluGrad):
    name = "gated_grad"


class Gated(Swiglu):
    name = "gated"
    gradient = GatedGrad()


_silu_mul = SiluMul()
_swiglu = Swiglu()
_gated_mul = GatedMul()
_gated = Gated()
