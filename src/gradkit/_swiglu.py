"""SwiGLU, on one packed array or on two."""

from gradkit._arguments import integer
from gradkit._frameworks import Array, call
from gradkit._native import operators

_SWIGLU = operators["swiglu"]
_SWIGLU_GRAD = operators["swiglu_grad"]
_SILU_MUL = operators["silu_mul"]
_SILU_MUL_GRAD = operators["silu_mul_grad"]


def swiglu(x: Array, dim: int = -1, *, out: Array | None = None) -> Array:
    """`A * sigmoid(A) * B`, where A and B are the first and second half of `x` along `dim`."""
    return call(_SWIGLU, (x,), (integer("swiglu", "dim", dim),), out)[0]


def swiglu_grad(y_grad: Array, x: Array, dim: int = -1, *, out: Array | None = None) -> Array:
    """The gradient of `swiglu(x, dim)` for `x`, given the result's. `out` may be `x` itself."""
    return call(_SWIGLU_GRAD, (y_grad, x), (integer("swiglu_grad", "dim", dim),), out)[0]


def silu_mul(gate: Array, up: Array, *, out: Array | None = None) -> Array:
    """`gate * sigmoid(gate) * up` for two arrays of one shape. `out` may be either of them."""
    return call(_SILU_MUL, (gate, up), (), out)[0]


def silu_mul_grad(y_grad: Array, gate: Array, up: Array) -> tuple[Array, Array]:
    """The gradients of `silu_mul(gate, up)` for `gate` and for `up`, given the result's."""
    gate_grad, up_grad = call(_SILU_MUL_GRAD, (y_grad, gate, up))
    return gate_grad, up_grad
