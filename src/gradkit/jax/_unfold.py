"""Sliding windows along one dimension."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from gradkit._arguments import window
from gradkit.jax._kernels import kernel
from gradkit.jax._tracing import Array, Shape, per_device, require_arrays, result_types


def unfold(x: Array, dim: int, size: int, step: int) -> jax.Array:
    """A copy of the windows of `size` elements, `step` apart along `dim`, as in `Tensor.unfold`."""
    require_arrays("unfold", x=x)
    result: jax.Array = _traced(x, *window("unfold", dim, size, step))
    return result


@partial(jax.jit, static_argnums=(1, 2, 3))
def _traced(x: jax.Array, dim: int, size: int, step: int) -> jax.Array:
    (result,) = result_types("unfold", (x,), (dim, size, step))
    (x,) = per_device(jnp.atleast_1d(x))
    axis = dim % x.ndim
    if x.shape[axis] > np.iinfo(jnp.result_type(int)).max:
        raise ValueError(
            f"unfold: x has {x.shape[axis]} elements along dim; expected fewer than 2**31, "
            "or JAX's 64-bit mode"
        )
    # A single window's step is never taken, and may be too large for an index.
    return _unfold(x.shape, axis, size, min(step, x.shape[axis] + 1), x).reshape(result.shape)


def _windows(shape: Shape, axis: int, size: int, step: int, x: jax.Array) -> jax.Array:
    """There is no arithmetic to do, so this is left to XLA, which can fuse it with what follows."""
    starts = jnp.arange((shape[axis] - size) // step + 1) * step
    positions = starts[:, None] + jnp.arange(size)[None, :]
    windows = x.at[(*[slice(None)] * axis, positions)].get(mode="promise_in_bounds")
    return jnp.moveaxis(windows, axis + 1, -1)


def _backward(
    shape: Shape, axis: int, size: int, step: int, _: None, grad: jax.Array
) -> tuple[jax.Array, ...]:
    def attributes(batch: Shape) -> tuple[Shape, int, int, int]:
        return (*batch, *shape), len(batch) + axis, size, step

    return kernel("unfold_grad", (grad,), attributes(()), rebatch=attributes)


_unfold = jax.custom_vjp(_windows, nondiff_argnums=(0, 1, 2, 3))
_unfold.defvjp(lambda *arguments: (_windows(*arguments), None), _backward)
