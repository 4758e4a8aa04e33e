"""Distances between two sets of points."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from gradkit._arguments import norm_order
from gradkit.jax._kernels import kernel, no_integers
from gradkit.jax._tracing import Array, per_device, require_arrays, result_shapes


def cdist(x1: Array, x2: Array, p: float = 2.0) -> jax.Array:
    """The p-norm distances (..., P, Q) between the rows of `x1` (..., P, M) and `x2` (..., Q, M).

    Batch dimensions broadcast. `p` runs from 0 to infinity, and cannot be traced.
    """
    require_arrays("cdist", x1=x1, x2=x2)
    result: jax.Array = _traced(x1, x2, norm_order("cdist", p))
    return result


@partial(jax.jit, static_argnums=2)
def _traced(x1: jax.Array, x2: jax.Array, p: float) -> jax.Array:
    (shape,) = result_shapes("cdist", (x1, x2), real=p)
    # With equal ranks, the dimensions that `vmap` puts in front line up.
    points = [x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in per_device(x1, x2)]
    return _cdist(p, *points)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cdist(p: float, x1: jax.Array, x2: jax.Array) -> jax.Array:
    return kernel("cdist", (x1, x2), real=p, rebatch=no_integers)[0]


def _forward(p: float, x1: CustomVJPPrimal, x2: CustomVJPPrimal) -> tuple[jax.Array, Any]:
    # A 16-bit distance would cost the gradient abs(p - 1) roundings.
    dtype = jnp.float64 if x1.value.dtype == jnp.float64 else jnp.float32
    (distances,) = kernel("cdist", (x1.value, x2.value), real=p, dtype=dtype, rebatch=no_integers)
    # Residuals become tracers, but their structure stays known: the key names the kernel to run.
    backward = "cdist_backward_both" if x2.perturbed else "cdist_backward"
    return distances.astype(x1.value.dtype), {backward: (x1.value, x2.value, distances)}


def _backward(p: float, residuals: Any, grad: jax.Array | SymbolicZero) -> Any:
    if isinstance(grad, SymbolicZero):
        return None, None
    ((name, saved),) = residuals.items()
    gradients = kernel(name, (grad, *saved), real=p, rebatch=no_integers)
    return gradients if len(gradients) == 2 else (*gradients, None)


_cdist.defvjp(_forward, _backward, symbolic_zeros=True)
