"""Distances between two sets of points."""

from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from gradkit._arguments import norm_order
from gradkit.jax._kernels import kernel
from gradkit.jax._tracing import Array, per_device, require_arrays, result_types


def cdist(x1: Array, x2: Array, p: float = 2.0) -> jax.Array:
    """The p-norm distances (..., P, Q) between the rows of `x1` (..., P, M) and `x2` (..., Q, M).

    Batch dimensions broadcast. `p` runs from 0 to infinity, and cannot be traced.
    """
    require_arrays("cdist", x1=x1, x2=x2)
    result: jax.Array = _traced(x1, x2, norm_order("cdist", p))
    return result


@partial(jax.jit, static_argnums=2)
def _traced(x1: jax.Array, x2: jax.Array, p: float) -> jax.Array:
    (result,) = result_types("cdist", (x1, x2), (p, False))
    # With equal ranks, the dimensions that `vmap` puts in front line up.
    points = [x.reshape((1,) * (result.ndim - x.ndim) + x.shape) for x in per_device(x1, x2)]
    return _cdist(p, *points)


def _on_any_batch(name: str, inputs: Any, *attributes: Any) -> tuple[jax.Array, ...]:
    return kernel(name, inputs, attributes, rebatch=lambda batch: attributes)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cdist(p: float, x1: jax.Array, x2: jax.Array) -> jax.Array:
    return _on_any_batch("cdist", (x1, x2), p, False)[0]


def _forward(p: float, x1: CustomVJPPrimal, x2: CustomVJPPrimal) -> tuple[jax.Array, Any]:
    # A 16-bit distance would cost the gradient abs(p - 1) roundings.
    (distances,) = _on_any_batch("cdist", (x1.value, x2.value), p, True)
    # Residuals become tracers, but their structure stays known: the key names the kernel to run.
    backward = "cdist_backward_both" if x2.perturbed else "cdist_backward"
    return distances.astype(x1.value.dtype), {backward: (x1.value, x2.value, distances)}


def _backward(p: float, residuals: Any, grad: jax.Array | SymbolicZero) -> Any:
    if isinstance(grad, SymbolicZero):
        return None, None
    ((name, saved),) = residuals.items()
    gradients = _on_any_batch(name, (grad, *saved), p)
    return gradients if len(gradients) == 2 else (*gradients, None)


_cdist.defvjp(_forward, _backward, symbolic_zeros=True)
