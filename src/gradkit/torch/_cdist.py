"""Distances between two sets of points."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkit._arguments import flag, norm_order
from gradkit.torch._norm import Norm, differences, summed_per_point
from gradkit.torch._operation import Compute, Gradients, Operation, Shape
from gradkit.torch._tensors import (
    check_dense,
    fx_node,
    is_autocasting,
    is_fx_proxy,
    is_sharded,
)

_HALF_TYPES = (torch.float16, torch.bfloat16)
# At these p the gradient does not depend on the distances.
_DISTANCE_FREE = (0.0, 1.0)


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    *,
    squared: bool = False,
) -> Tensor:
    """The p-norm distances (..., P, Q) between the rows of `x1` (..., P, M) and `x2` (..., Q, M).

    A replacement for `torch.cdist`. `compute_mode` is ignored: every call meets the same accuracy
    bound. Batch dimensions broadcast, and autocast widens 16-bit points to float32. `squared`
    gives the squares at p = 2, which are smooth at equal points too.
    """
    if is_fx_proxy(x1, x2):
        return fx_node(cdist, x1, x2, p, squared=squared)
    check_dense("cdist", "x1", x1)
    check_dense("cdist", "x2", x2)
    p, squared = norm_order("cdist", p), flag("cdist", "squared", squared)
    if is_autocasting(x1):
        x1, x2 = Cdist.autocast(x1, x2)
    if is_sharded(x1) or is_sharded(x2):
        from gradkit.torch import _sharding

        return _sharding.cdist(_cdist, x1, x2, p, squared)
    result: Tensor = _cdist(x1, x2, p, False, squared)
    return result


def unrounded_distances(x1: Tensor, x2: Tensor, p: float, squared: bool) -> Tensor:
    distances: Tensor = _cdist(x1, x2, p, True, squared)
    return distances


def norm_of(d: Tensor, p: float, squared: bool) -> Norm:
    """Around differences (..., n, M) that are not those of every pair."""
    origin = d.new_zeros(1, d.shape[-1])
    return Norm(d, None if squared else _cdist(d, origin, p, True).squeeze(-1), p)


def _norm(ctx: Any, x1: Tensor, x2: Tensor) -> Norm:
    return Norm(differences(x1, x2), None if ctx.squared else _cdist(x1, x2, ctx.p, True), ctx.p)


def with_rank(points: Tensor, rank: int) -> Tensor:
    """Lines up the batch dimensions that follow vmap's."""
    for _ in range(rank - points.ndim):
        points = points.unsqueeze(1)
    return points


class Cdist(Operation):
    name = "cdist"

    @staticmethod
    def autocast(x1: Tensor, x2: Tensor, *rest: Any) -> tuple[Any, ...]:
        return *[x.float() if x.dtype in _HALF_TYPES else x for x in (x1, x2)], *rest

    def symbolic_shape(self, x1: Tensor, x2: Tensor, *attributes: Any) -> Shape:
        return *torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2]), x1.shape[-2], x2.shape[-2]

    def batched(self, mapped: Sequence[bool], x1: Tensor, x2: Tensor, *attributes: Any) -> Any:
        return self(with_rank(x1, x2.ndim), with_rank(x2, x1.ndim), *attributes)

    def forward(
        self,
        ctx: Any,
        compute: Compute,
        x1: Tensor,
        x2: Tensor,
        p: float,
        unrounded: bool,
        squared: bool = False,
    ) -> Any:
        ctx.save_for_forward(x1, x2)
        ctx.p, ctx.unrounded, ctx.squared = p, unrounded, squared
        if p in _DISTANCE_FREE or squared or not any(ctx.needs_input_grad):
            ctx.save_for_backward(x1, x2, None)
            return compute(x1, x2, p, unrounded, squared)
        # A 16-bit distance would cost the gradient abs(p - 1) roundings.
        distances = compute(x1, x2, p, True)
        ctx.save_for_backward(x1, x2, distances)
        return (
            distances if unrounded or distances.dtype == x1.dtype else distances.to(dtype=x1.dtype)
        )

    def backward(self, ctx: Any, grad: Tensor) -> Gradients:
        x1, x2, distances = ctx.saved_tensors
        if distances is not None and torch.is_grad_enabled():
            distances = distances.detach()
        if grad.dtype != x1.dtype:
            # An unrounded distance's gradient may not fit in 16 bits. Autograd rounds the results.
            x1, x2 = x1.float(), x2.float()
        if not ctx.needs_input_grad[1]:
            return (_gradient(grad, x1, x2, distances, ctx.p, ctx.squared),)
        if ctx.needs_input_grad[0]:
            return tuple(_both_gradients(grad, x1, x2, distances, ctx.p, ctx.squared))
        swapped = None if distances is None else distances.transpose(-1, -2)
        return None, _gradient(grad.transpose(-1, -2), x2, x1, swapped, ctx.p, ctx.squared)

    def jvp(self, ctx: Any, saved: Sequence[Tensor], x1_step: Tensor, x2_step: Tensor) -> Tensor:
        x1, x2 = saved
        tangent = _norm(ctx, x1, x2).tangent(differences(x1_step, x2_step))
        return tangent if ctx.unrounded else tangent.to(x1.dtype)


class _CdistGradients(Operation):
    """The gradient of x1, or of both point sets.

    `cdist` must be the points' distances, or None where the terms need none. It only saves finding
    them again, so derivatives flow through the points and none through it.
    """

    def batched(
        self, mapped: Sequence[bool], grad: Tensor, x1: Tensor, x2: Tensor, *rest: Any
    ) -> Any:
        results = self(grad, with_rank(x1, grad.ndim), with_rank(x2, grad.ndim), *rest)
        if isinstance(results, Tensor):
            return results.view(x1.shape)
        return results[0].view(x1.shape), results[1].view(x2.shape)

    def forward(
        self,
        ctx: Any,
        compute: Compute,
        grad: Tensor,
        x1: Tensor,
        x2: Tensor,
        cdist: Any,
        p: float,
        squared: bool = False,
    ) -> Any:
        ctx.save_for_backward(grad, x1, x2)
        ctx.save_for_forward(grad, x1, x2, cdist)
        ctx.p, ctx.squared = p, squared
        return compute(grad, x1, x2, cdist, p, squared)

    def backward(self, ctx: Any, x1_step: Tensor, x2_step: Tensor | None = None) -> Gradients:
        grad, x1, x2 = ctx.saved_tensors
        norm = _norm(ctx, x1, x2)
        step = differences(x1_step, torch.zeros_like(x2) if x2_step is None else x2_step)
        return (
            norm.tangent(step).to(grad.dtype) if ctx.needs_input_grad[0] else None,
            *summed_per_point(norm.curvature(grad, step), x1, x2),
        )

    def jvp(
        self, ctx: Any, saved: Sequence[Any], grad_step: Any, x1_step: Any, x2_step: Any, _: Any
    ) -> Any:
        grad, x1, x2, cdist = saved
        linear = self(grad_step, x1, x2, cdist, ctx.p, ctx.squared)
        terms = _norm(ctx, x1, x2).curvature(grad, differences(x1_step, x2_step))
        curved = summed_per_point(terms, x1, x2)
        if isinstance(linear, Tensor):
            return linear + curved[0]
        return linear[0] + curved[0], linear[1] + curved[1]


class CdistGrad(_CdistGradients):
    name = "cdist_backward"


class CdistGradBoth(_CdistGradients):
    name = "cdist_backward_both"


_cdist = pair_distances = Cdist()
_gradient = CdistGrad()
_both_gradients = CdistGradBoth()
