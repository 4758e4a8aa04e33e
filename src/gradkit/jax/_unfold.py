"""Sliding windows along one dimension."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradkit._arguments import window
from gradkit.jax._axes import all_but
from gradkit.jax._operation import Forward, Gradient
from gradkit.jax._primitive import Gradients
from gradkit.jax._tracing import Array, Arrays, Shape, Type, require_arrays, widened, zeros_among


def unfold(x: Array, dim: int, size: int, step: int) -> jax.Array:
    """A copy of the windows of `size` elements, `step` apart along `dim`, as in `Tensor.unfold`."""
    require_arrays("unfold", x=x)
    result: jax.Array = _traced(x, *window("unfold", dim, size, step))
    return result


@partial(jax.jit, static_argnums=(1, 2, 3))
def _traced(x: jax.Array, dim: int, size: int, step: int) -> jax.Array:
    _unfold.result_types((x,), dim=dim, size=size, step=step)
    if x.ndim == 0:
        return x[None][:size]
    length = x.shape[dim]
    if not jax.export.is_symbolic_dim(length):
        if length > np.iinfo(jnp.result_type(int)).max:
            raise ValueError(
                f"unfold: x has {length} elements along dim; expected fewer than 2**31, "
                "or JAX's 64-bit mode"
            )
        # A single window's step is never taken, and may be too large for an index.
        step = min(step, length + 1)
    return _unfold(x, dim=dim % x.ndim, size=size, step=step)[0]


def windows_along(x: jax.Array, dim: int, size: int, step: int, dilation: int = 1) -> jax.Array:
    starts = jnp.arange((x.shape[dim] - dilation * (size - 1) - 1) // step + 1) * step
    positions = starts[:, None] + jnp.arange(size)[None, :] * dilation
    windows = x.at[(*[slice(None)] * dim, positions)].get(mode="promise_in_bounds")
    return jnp.moveaxis(windows, dim + 1, -1)


class Unfold(Forward):
    """There is no arithmetic to do, so this is left to XLA, which can fuse it with what follows."""

    name = "unfold"
    linear = ("x",)

    def axes(self, x: Type, *, dim: int, **window: int) -> str:
        return "{0}->{0}_".format(all_but(dim, x.ndim))

    def needed_sizes(self, **window: Any) -> Shape:
        return (max(window["size"], 1),)

    def symbolic_shape(self, x: Type, *, dim: int, size: int, step: int) -> Shape:
        shape = list(x.shape)
        shape[dim] = (shape[dim] - size) // step + 1
        return *shape, size

    def formula(self, x: jax.Array, **window: int) -> Arrays:
        return (windows_along(x, **window),)

    def forward(self, inputs: Sequence[Any], **attributes: Any) -> tuple[Arrays, Sequence[Any]]:
        return self(*inputs, **attributes), ()

    def backward(self, grads: Arrays, saved: Arrays, wanted: Any, **window: int) -> Gradients:
        return _unfold_grad(*grads, input_sizes=wanted[0].shape, **window)


class UnfoldGrad(Gradient):
    name = "unfold_grad"
    result_shape = "input_sizes"

    def axes(self, grad_out: Type, *, dim: int, **attributes: Any) -> str:
        return "{0}_->{0}".format(all_but(dim, grad_out.ndim - 1))

    def symbolic_shape(self, grad_out: Type, *, input_sizes: Shape, **window: int) -> Shape:
        return input_sizes

    def batched(self, rank: int, **attributes: Any) -> dict[str, Any]:
        return attributes | {"dim": attributes["dim"] + rank}

    def formula(self, grad_out: jax.Array, *, input_sizes: Shape, **window: int) -> Arrays:
        (grad,) = widened(grad_out)
        example = zeros_among(Type(input_sizes, grad.dtype), grad)
        (total,) = jax.linear_transpose(lambda x: windows_along(x, **window), example)(grad)
        return (total.astype(grad_out.dtype),)


_unfold = Unfold()
_unfold_grad = UnfoldGrad()
