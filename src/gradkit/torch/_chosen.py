"""The derivatives of the distances between queries and the neighbours that a search chose.

An index of -1 is no pair. Forward mode and higher derivatives hold a value for each chosen pair and
coordinate, (..., P, k, M).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkit.torch._cdist import norm_of, with_rank
from gradkit.torch._operation import Compute, Gradients, Operation
from gradkit.torch._tensors import widened


def _rows_for(indices: Tensor, points: Tensor) -> Tensor:
    """(..., P * k, M), for `gather`. An empty slot names a spare row after the last point."""
    rows = torch.where(indices < 0, points.shape[-2], indices).flatten(-2).long()
    return rows.unsqueeze(-1).expand(*rows.shape, points.shape[-1])


def differences(queries: Tensor, points: Tensor, indices: Tensor) -> Tensor:
    """Each query less each of its neighbours, and 0 in an empty slot."""
    queries, points = widened(queries, points)
    spare = points.new_zeros(*points.shape[:-2], 1, points.shape[-1])
    table = torch.cat([points, spare], -2).expand(*indices.shape[:-2], -1, -1)
    chosen = table.gather(-2, _rows_for(indices, points)).view(*indices.shape, points.shape[-1])
    return torch.where(indices.unsqueeze(-1) < 0, 0, queries.unsqueeze(-2) - chosen)


def _summed_per_point(
    terms: Tensor, queries: Tensor, points: Tensor, indices: Tensor
) -> tuple[Tensor, ...]:
    """The transpose of `differences`."""
    terms = torch.where(indices.unsqueeze(-1) < 0, 0, terms)
    count, width = points.shape[-2:]
    table = terms.new_zeros(*indices.shape[:-2], count + 1, width)
    rows = _rows_for(indices, points)
    table = table.scatter_add(-2, rows, terms.reshape(rows.shape))
    return (
        terms.sum(-2).sum_to_size(queries.shape),
        -table.narrow(-2, 0, count).sum_to_size(points.shape),
    )


def tangent(
    clouds: Sequence[Tensor],
    steps: Sequence[Tensor | None],
    indices: Tensor,
    p: float,
    squared: bool,
) -> Tensor:
    """The change in the chosen distances, in the compute type. The queries come first."""
    queries, points = clouds
    first, second = (
        torch.zeros_like(x) if step is None else step for x, step in zip(clouds, steps, strict=True)
    )
    norm = norm_of(differences(queries, points, indices), p, squared)
    return norm.tangent(differences(first, second, indices))


class KnnGrad(Operation):
    """`distances` only save finding them again, so no derivative flows through them."""

    name = "knn_backward"

    def batched(self, mapped: Sequence[bool], points: Tensor, others: Tensor, *rest: Any) -> Any:
        rank = rest[0].ndim
        return self(with_rank(points, rank), with_rank(others, rank), *rest).view(points.shape)

    def forward(self, ctx: Any, compute: Compute, *args: Any) -> Any:
        points, others, grad, distances, indices, *ctx.attributes = args
        ctx.save_for_backward(points, others, grad, indices)
        ctx.save_for_forward(points, others, grad, distances, indices)
        return compute(*args)

    def backward(self, ctx: Any, step: Tensor) -> Gradients:
        points, others, grad, indices = ctx.saved_tensors
        change, curved = _second_order(
            ctx, (points, others), (step, torch.zeros_like(others)), grad, indices
        )
        return curved[0].to(points.dtype), curved[1].to(others.dtype), change.to(grad.dtype)

    def jvp(self, ctx: Any, saved: Sequence[Any], *steps: Any) -> Any:
        points, others, grad, distances, indices = saved
        linear = self(points, others, steps[2], distances, indices, *ctx.attributes)
        _, curved = _second_order(ctx, (points, others), steps[:2], grad, indices)
        return linear + curved[0].to(linear.dtype)


def _second_order(
    ctx: Any, clouds: Sequence[Tensor], steps: Sequence[Tensor], grad: Tensor, indices: Tensor
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Along a step of both clouds: the change in the distances, and that in both gradients."""
    p, squared, of_neighbours, _ = ctx.attributes
    order = slice(None, None, -1 if of_neighbours else 1)
    (queries, points), (query_step, point_step) = clouds[order], steps[order]
    norm = norm_of(differences(queries, points, indices), p, squared)
    step = differences(query_step, point_step, indices)
    terms = norm.curvature(torch.where(indices < 0, 0, grad), step)
    return norm.tangent(step), _summed_per_point(terms, queries, points, indices)[order]


knn_grad = KnnGrad()


def gradients(
    needed: Sequence[bool],
    x1: Tensor,
    x2: Tensor,
    pairs: Sequence[Tensor],
    p: float,
    squared: bool,
    unrounded: bool = False,
) -> list[Any]:
    """Those that are `needed` of the queries and the points, from (grad, distances, indices)."""
    return [
        knn_grad(x1, x2, *pairs, p, squared, False, unrounded) if needed[0] else None,
        knn_grad(x2, x1, *pairs, p, squared, True, unrounded) if needed[1] else None,
    ]
