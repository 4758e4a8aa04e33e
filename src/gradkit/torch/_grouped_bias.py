"""A bias for each group of consecutive rows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkit._arguments import GroupIdxType, grouping
from gradkit.torch import _group_idx
from gradkit.torch._operation import Compute, Gradients, Operation, Shape, save
from gradkit.torch._tensors import check_dense, fx_node, is_autocasting, is_fx_proxy, is_sharded


def grouped_bias_add(
    x: Tensor,
    bias: Tensor,
    group_idx: Tensor | Sequence[int] | None = None,
    *,
    group_idx_type: GroupIdxType = "ends",
    padded: bool = False,
) -> Tensor:
    """Add row j of `bias` (G, H) to every row of group j. Autocast casts `bias` to x's type.

    With `group_idx`, an int32 or int64 tensor or a list of each group's end or row count, `x` is
    (N, H). `padded` allows rows after the last group, and copies them unchanged. Without
    `group_idx`, `x` is (G, C, H).
    """
    if is_fx_proxy(x, bias):
        return fx_node(
            grouped_bias_add, x, bias, group_idx, group_idx_type=group_idx_type, padded=padded
        )
    check_dense("grouped_bias_add", "x", x)
    check_dense("grouped_bias_add", "bias", bias)
    counts, padded = grouping("grouped_bias_add", group_idx_type, padded)
    index = None if group_idx is None else _group_idx.beside(x, group_idx, counts, padded)
    if is_autocasting(x):
        x, bias = GroupedBiasAdd.autocast(x, bias)
    if is_sharded(x) or is_sharded(bias) or is_sharded(index):
        from gradkit.torch import _sharding

        return _sharding.grouped_bias_add(_add, x, bias, index, counts, padded)
    result: Tensor = _add(x, bias, index, counts, padded)
    return result


def summed_to(gradient: Tensor, shape: Shape) -> Tensor:
    """`sum_to_size`, in an order that does not depend on the threads."""
    sizes = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    summed = [dim for dim, size in enumerate(sizes) if size != gradient.shape[dim]]
    if not summed:
        return gradient.reshape(shape)
    rows = gradient.permute(*summed, *[dim for dim in range(gradient.ndim) if dim not in summed])
    count = math.prod(gradient.shape[dim] for dim in summed)
    total: Tensor = _add_grad(rows.reshape(1, count, math.prod(shape)), None, False, False)
    return total.reshape(shape)


def _batch_as_rows(rows: Tensor, group_idx: Tensor, counts: bool, padded: bool) -> Tensor:
    """The ends for `rows` (B, N, H) flattened to (B * N, H), from one index for all B."""
    batch, length = rows.shape[:2]
    if batch == 0:
        return group_idx.new_empty(0)
    index = group_idx[0]
    # Rows of no width cost nothing, and let an error quote the caller's own numbers.
    _add(rows.new_empty(length, 0), rows.new_empty(index.shape[0], 0), index, counts, padded)
    return _group_idx.repeated_ends(index, length, batch, counts, padded)


class GroupedBiasAdd(Operation):
    name = "grouped_bias_add"

    @staticmethod
    def autocast(x: Tensor, bias: Tensor, *rest: Any) -> tuple[Any, ...]:
        if x.is_floating_point() and bias.is_floating_point():
            bias = bias.to(x.dtype)
        return x, bias, *rest

    def batched(
        self,
        mapped: Sequence[bool],
        x: Tensor,
        bias: Tensor,
        index: Tensor | None,
        counts: bool,
        padded: bool,
    ) -> Any:
        if index is not None:
            if mapped[2] and len(x):
                samples = zip(x, bias, index, strict=True)
                return torch.stack([self(*sample, counts, padded) for sample in samples])
            index = _batch_as_rows(x, index, counts, padded)
            if padded:
                # Negative zero is the one addend that changes no value, zeros' signs included.
                bias = torch.cat([bias, bias.new_full((len(bias), 1, bias.shape[2]), -0.0)], 1)
        return self(x.flatten(0, 1), bias.flatten(0, 1), index, False, False).view(x.shape)

    def forward(
        self, ctx: Any, compute: Compute, x: Tensor, bias: Tensor, index: Tensor | None, *mode: bool
    ) -> Any:
        ctx.save_for_forward(index)
        ctx.save_for_backward(index if ctx.needs_input_grad[1] else None)
        ctx.mode = mode
        return compute(x, bias, index, *mode)

    def backward(self, ctx: Any, grad_y: Tensor) -> Gradients:
        if not ctx.needs_input_grad[1]:
            return (grad_y,)
        return grad_y, _add_grad(grad_y, *ctx.saved_tensors, *ctx.mode)

    def jvp(
        self, ctx: Any, saved: Sequence[Tensor], x_step: Tensor, bias_step: Tensor, _: Any
    ) -> Any:
        return self(x_step, bias_step, *saved, *ctx.mode)


class GroupedBiasAddGrad(Operation):
    name = "grouped_bias_add_grad"

    def symbolic_shape(self, grad_y: Tensor, index: Tensor | None, *mode: bool) -> Shape:
        return (grad_y if index is None else index).shape[0], grad_y.shape[-1]

    def batched(
        self,
        mapped: Sequence[bool],
        grad_y: Tensor,
        index: Tensor | None,
        counts: bool,
        padded: bool,
    ) -> Any:
        batch, width = grad_y.shape[0], grad_y.shape[-1]
        if index is None:
            return self(grad_y.flatten(0, 1), None, False, False).view(
                batch, grad_y.shape[1], width
            )
        if mapped[1] and batch:
            samples = zip(grad_y, index, strict=True)
            return torch.stack([self(*sample, counts, padded) for sample in samples])
        groups = index.shape[1]
        ends = _batch_as_rows(grad_y, index, counts, padded)
        sums = self(grad_y.flatten(0, 1), ends, False, False)
        return sums.view(batch, groups + padded, width).narrow(1, 0, groups)

    def forward(
        self, ctx: Any, compute: Compute, grad_y: Tensor, index: Tensor | None, *mode: bool
    ) -> Any:
        save(ctx, index)
        ctx.shape, ctx.mode = grad_y.shape, mode
        return compute(grad_y, index, *mode)

    def backward(self, ctx: Any, grad: Tensor) -> Gradients:
        zeros = torch.zeros((), dtype=grad.dtype, device=grad.device).expand(ctx.shape)
        return (_add(zeros, grad, *ctx.saved_tensors, *ctx.mode),)

    def jvp(self, ctx: Any, saved: Sequence[Tensor], step: Tensor, _: Any) -> Any:
        return self(step, *saved, *ctx.mode)


_add = GroupedBiasAdd()
_add_grad = GroupedBiasAddGrad()
