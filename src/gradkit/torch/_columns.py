"""Sliding windows in one, two or three dimensions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkit._sliding import Sizes, columns_shape, image_shape, sliding
from gradkit.torch._operation import Compute, Gradients, Operation, Shape
from gradkit.torch._tensors import check_dense, fx_node, is_fx_proxy, is_sharded


def im2col(
    x: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """`torch.nn.functional.unfold`, for one, two or three spatial dimensions."""
    if is_fx_proxy(x):
        return fx_node(im2col, x, kernel_size, dilation, padding, stride)
    check_dense("im2col", "x", x)
    return to_columns.apply(x, *sliding("im2col", kernel_size, dilation, padding, stride))


def col2im(
    columns: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """`torch.nn.functional.fold`, for one, two or three spatial dimensions."""
    sizes = output_size, kernel_size, dilation, padding, stride
    if is_fx_proxy(columns):
        return fx_node(col2im, columns, *sizes)
    check_dense("col2im", "columns", columns)
    return to_image.apply(columns, *sliding("col2im", *sizes, is_symbolic=_is_symbolic))


def _is_symbolic(size: object) -> bool:
    return isinstance(size, torch.SymInt)


class Sliding(Operation):
    """Both operators are linear, and take at most one batch dimension."""

    def has_batch(self, tensor: Tensor, *attributes: Shape) -> bool:
        raise NotImplementedError

    def apply(self, tensor: Tensor, *attributes: Shape) -> Tensor:
        """As a call, for a DTensor too."""
        if is_sharded(tensor):
            from gradkit.torch import _sharding

            return _sharding.sliding(self, tensor, attributes, self.has_batch(tensor, *attributes))
        result: Tensor = self(tensor, *attributes)
        return result

    def batched(self, mapped: Sequence[bool], tensor: Tensor, *attributes: Shape) -> Any:
        if self.has_batch(tensor, *attributes):
            return self(tensor, *attributes)
        return self(tensor.flatten(0, 1), *attributes).unflatten(0, tensor.shape[:2])

    def jvp(self, ctx: Any, saved: Sequence[Tensor], tangent: Tensor) -> Any:
        return self(tangent, *ctx.attributes)


class Im2col(Sliding):
    name = "im2col"

    def has_batch(self, tensor: Tensor, *attributes: Shape) -> bool:
        return tensor.ndim == len(attributes[0]) + 2

    def symbolic_shape(self, x: Tensor, *attributes: Shape) -> Shape:
        return columns_shape(x.shape, *attributes)

    def forward(self, ctx: Any, compute: Compute, x: Tensor, *attributes: Shape) -> Any:
        ctx.attributes, ctx.output_size = attributes, x.shape[-len(attributes[0]) :]
        return compute(x, *attributes)

    def backward(self, ctx: Any, grad: Tensor) -> Gradients:
        return (to_image(grad, ctx.output_size, *ctx.attributes),)


class Col2im(Sliding):
    name = "col2im"

    def has_batch(self, tensor: Tensor, *attributes: Shape) -> bool:
        return tensor.ndim == 3

    def symbolic_shape(self, columns: Tensor, size: Shape, kernel: Shape, *rest: Shape) -> Shape:
        return image_shape(columns.shape, size[-len(kernel) :], kernel)

    def forward(self, ctx: Any, compute: Compute, columns: Tensor, *attributes: Shape) -> Any:
        ctx.attributes = attributes
        return compute(columns, *attributes)

    def backward(self, ctx: Any, grad: Tensor) -> Gradients:
        return (to_columns(grad, *ctx.attributes[1:]),)


to_columns = Im2col()
to_image = Col2im()
