"""Sliding windows in one, two or three dimensions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from gradkit._sliding import Sizes, columns_shape, image_shape, sliding, window_counts
from gradkit.jax._operation import Forward
from gradkit.jax._primitive import Gradients
from gradkit.jax._symbolic import is_symbolic
from gradkit.jax._tracing import Array, Arrays, Shape, Type, require_arrays, widened, zeros_among
from gradkit.jax._unfold import windows_along

_WINDOW = ("kernel_size", "dilation", "padding", "stride")


def im2col(
    x: Array, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> jax.Array:
    """Each window of `x` (N, C, *spatial) as a column, as in `torch.nn.functional.unfold`."""
    require_arrays("im2col", x=x)
    result: jax.Array = _traced_im2col(x, sliding("im2col", kernel_size, dilation, padding, stride))
    return result


def col2im(
    columns: Array,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> jax.Array:
    """Each column added back to where `im2col` takes it from, as in `torch.nn.functional.fold`."""
    require_arrays("col2im", columns=columns)
    sizes = output_size, kernel_size, dilation, padding, stride
    size, *window = sliding("col2im", *sizes, is_symbolic=jax.export.is_symbolic_dim)
    result: jax.Array = _traced_col2im(columns, size, tuple(window))
    return result


@partial(jax.jit, static_argnums=1)
def _traced_im2col(x: jax.Array, window: tuple[Shape, ...]) -> jax.Array:
    return _im2col(x, **dict(zip(_WINDOW, window, strict=True)))[0]


@partial(jax.jit, static_argnums=(1, 2))
def _traced_col2im(columns: jax.Array, size: Shape, window: tuple[Shape, ...]) -> jax.Array:
    return _col2im(columns, output_size=size, **dict(zip(_WINDOW, window, strict=True)))[0]


def _columns_of(
    x: jax.Array, *, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape
) -> jax.Array:
    shape = columns_shape(x.shape, kernel_size, dilation, padding, stride)
    rank, first = x.ndim, x.ndim - len(kernel_size)
    x = jnp.pad(x, [(0, 0)] * first + [(width, width) for width in padding])
    for dim, size, gap, step in zip(range(first, rank), kernel_size, dilation, stride, strict=True):
        # What is never taken may be too large for an index.
        if not jax.export.is_symbolic_dim(x.shape[dim]):
            gap, step = min(gap, x.shape[dim]), min(step, x.shape[dim])
        x = windows_along(x, dim, size, step, gap)
    return x.transpose(*range(first), *range(rank, x.ndim), *range(first, rank)).reshape(shape)


def _plausible(size: int) -> int:
    """Attributes that have not been checked may give a size that no array has."""
    return min(max(size, 1), 2**62)


def _spans(kernel_size: Shape, dilation: Shape, **rest: Shape) -> Shape:
    return tuple(_plausible(d * (k - 1) + 1) for k, d in zip(kernel_size, dilation, strict=True))


class Sliding(Forward):
    """Both operators are linear, and each is the other's transpose. Only a batch may be split."""

    def batched(self, rank: int, **attributes: Any) -> None:
        """The kernels take one batch dimension, which the caller may have used."""

    def forward(self, inputs: Sequence[Any], **attributes: Any) -> tuple[Arrays, Sequence[Any]]:
        return self(*inputs, **attributes), ()


class Im2col(Sliding):
    name = "im2col"
    linear = ("x",)

    def axes(self, x: Type, *, kernel_size: Shape, **rest: Shape) -> str:
        return f"..._{'_' * len(kernel_size)}->...__"

    def needed_sizes(self, **window: Any) -> Shape:
        return _spans(**window)

    def symbolic_shape(self, x: Type, **window: Shape) -> Shape:
        return columns_shape(x.shape, *(window[name] for name in _WINDOW))

    def formula(self, x: jax.Array, **window: Shape) -> Arrays:
        return (_columns_of(x, **window),)

    def backward(self, grads: Arrays, saved: Arrays, wanted: Any, **window: Shape) -> Gradients:
        size = wanted[0].shape[-len(window["kernel_size"]) :]
        return _col2im(*grads, output_size=size, **window)


class Col2im(Sliding):
    name = "col2im"
    linear = ("columns",)
    result_shape = "output_size"

    def axes(self, columns: Type, *, kernel_size: Shape, **rest: Shape) -> str:
        return f"...__->..._{'_' * len(kernel_size)}"

    def needed_sizes(self, **window: Any) -> Shape:
        kernel_size, dilation, padding, stride = (window[name] for name in _WINDOW)
        steps = [max(step, 1) for step in stride]
        counts = window_counts(window["output_size"], kernel_size, dilation, padding, steps)
        return _plausible(math.prod(kernel_size)), _plausible(math.prod(counts))

    def check_symbolic(self, inputs: Sequence[Any], **window: Any) -> None:
        (columns,) = inputs
        if is_symbolic(window["output_size"]):
            # Any number of columns may be right, so check the rest for an image that fits.
            pairs = zip(window["output_size"], _spans(**window), strict=True)
            window["output_size"] = tuple(span if is_symbolic(n) else n for n, span in pairs)
            if columns.shape:
                count = self.needed_sizes(**window)[1]
                columns = Type((*columns.shape[:-1], count), columns.dtype)
        super().check_symbolic((columns,), **window)

    def symbolic_shape(self, columns: Type, *, output_size: Shape, **window: Shape) -> Shape:
        return image_shape(columns.shape, output_size, window["kernel_size"])

    def formula(self, columns: jax.Array, *, output_size: Shape, **window: Shape) -> Arrays:
        (terms,) = widened(columns)
        shape = image_shape(columns.shape, output_size, window["kernel_size"])
        example = zeros_among(Type(shape, terms.dtype), terms)
        (total,) = jax.linear_transpose(lambda x: _columns_of(x, **window), example)(terms)
        return (total.astype(columns.dtype),)

    def backward(
        self, grads: Arrays, saved: Arrays, wanted: Any, *, output_size: Shape, **window: Shape
    ) -> Gradients:
        return _im2col(*grads, **window)


_im2col = Im2col()
_col2im = Col2im()
