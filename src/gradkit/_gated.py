"""The general gate, on one packed array or on two."""

from gradkit._frameworks import Array, call
from gradkit._gate import Activation, gate_attributes, packed_attributes
from gradkit._native import operators

_GATED = operators["gated"]
_GATED_GRAD = operators["gated_grad"]
_GATED_MUL = operators["gated_mul"]
_GATED_MUL_GRAD = operators["gated_mul_grad"]


def gated(
    x: Array,
    dim: int = -1,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
    interleaved: bool = False,
    out: Array | None = None,
) -> Array:
    """`gated_mul` of the two halves of `x` along `dim`, or of its even and odd positions."""
    attributes = packed_attributes("gated", dim, activation, alpha, limit, offset, interleaved)
    return call(_GATED, (x,), attributes, out)[0]


def gated_grad(
    y_grad: Array,
    x: Array,
    dim: int = -1,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
    interleaved: bool = False,
    out: Array | None = None,
) -> Array:
    """The gradient of `gated(x, dim, ...)` for `x`, given the result's. `out` may be `x` itself."""
    attributes = packed_attributes("gated_grad", dim, activation, alpha, limit, offset, interleaved)
    return call(_GATED_GRAD, (y_grad, x), attributes, out)[0]


def gated_mul(
    gate: Array,
    up: Array,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
    out: Array | None = None,
) -> Array:
    """`act(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`. `out` may be either input.

    `act(a)` is `a * sigmoid(alpha * a)` for "silu", or GELU in its tanh or its erf form.
    """
    attributes = gate_attributes("gated_mul", activation, alpha, limit, offset)
    return call(_GATED_MUL, (gate, up), attributes, out)[0]


def gated_mul_grad(
    y_grad: Array,
    gate: Array,
    up: Array,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
) -> tuple[Array, Array]:
    """The gradients of `gated_mul(gate, up, ...)` for `gate` and for `up`, given the result's."""
    attributes = gate_attributes("gated_mul_grad", activation, alpha, limit, offset)
    gate_grad, up_grad = call(_GATED_MUL_GRAD, (y_grad, gate, up), attributes)
    return gate_grad, up_grad
