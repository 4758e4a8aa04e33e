"""SwiGLU, on one packed array or on two."""

from functools import partial

import jax

from gradkit._arguments import integer
from gradkit.jax._kernels import kernel
from gradkit.jax._tracing import Array, per_device, require_arrays


def swiglu(x: Array, dim: int = -1) -> jax.Array:
    """`A * sigmoid(A) * B`, where A and B are the first and second half of `x` along `dim`."""
    require_arrays("swiglu", x=x)
    result: jax.Array = _traced_swiglu(x, integer("swiglu", "dim", dim))
    return result


def silu_mul(gate: Array, up: Array) -> jax.Array:
    """`gate * sigmoid(gate) * up` for two arrays of one shape."""
    require_arrays("silu_mul", gate=gate, up=up)
    result: jax.Array = _traced_silu_mul(gate, up)
    return result


@partial(jax.jit, static_argnums=1)
def _traced_swiglu(x: jax.Array, dim: int) -> jax.Array:
    return _swiglu(dim, *per_device(x))


def _along(dim: int, name: str, *arrays: jax.Array) -> jax.Array:
    return kernel(name, arrays, (dim,), rebatch=lambda batch: (dim + len(batch) * (dim >= 0),))[0]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _swiglu(dim: int, x: jax.Array) -> jax.Array:
    return _along(dim, "swiglu", x)


_swiglu.defvjp(
    lambda dim, x: (_along(dim, "swiglu", x), x),
    lambda dim, x, grad: (_along(dim, "swiglu_grad", grad, x),),
)


@jax.jit
def _traced_silu_mul(gate: jax.Array, up: jax.Array) -> jax.Array:
    return _silu_mul(*per_device(gate, up))


def _multiply(gate: jax.Array, up: jax.Array) -> jax.Array:
    return kernel("silu_mul", (gate, up), rebatch=lambda batch: ())[0]


_silu_mul = jax.custom_vjp(_multiply)
_silu_mul.defvjp(
    lambda *inputs: (_multiply(*inputs), inputs),
    lambda inputs, grad: kernel("silu_mul_grad", (grad, *inputs), rebatch=lambda batch: ()),
)
