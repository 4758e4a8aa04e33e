"""knn and chamfer on DTensor. Imported when the first one arrives.

Each rank searches its own points for its own queries. Where the points are sharded, ranks exchange
k candidates for each query, and all pick the same k. Only if both clouds are sharded along one mesh
dimension does a cloud move, and then it is the smaller.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from gradkit.torch import _chosen
from gradkit.torch._operation import Operation
from gradkit.torch._sharding import Labels, Split, batch_labels, outline


def knn(
    operation: Operation, clouds: Sequence[Any], k: int, p: float, squared: bool, exclude_self: bool
) -> tuple[Tensor, Tensor]:
    attributes = k, p, squared, exclude_self, False
    whole, _ = operation(*[x if x is None else outline(x) for x in clouds], *attributes)
    shards = _Shards(operation, clouds, whole.shape[:-2], (1, p, squared, False, False))
    distances, indices = shards.search(operation, 0, k, p, squared, exclude_self)
    axes = [*shards.batch, "P", None]
    return (
        shards.split.join(distances.to(whole.dtype), axes, whole, merged=True),
        shards.split.join(indices, axes, whole, merged=True),
    )


def chamfer(
    operation: Operation, search: Operation, clouds: Sequence[Any], p: float, squared: bool
) -> Tensor:
    *_, whole = operation(*[x if x is None else outline(x) for x in clouds], p, squared)
    shards = _Shards(operation, clouds, whole.shape, (p, squared))
    split = shards.split
    if not any(map(split.cuts, "PQ")):
        return split.join(
            operation(*split.shards, *shards.local_lengths(), p, squared)[-1], shards.batch, whole
        )
    means = []
    for side, label in enumerate("PQ"):
        distances, indices = shards.search(search, side, 1, p, squared, False)
        sums = torch.where(indices < 0, 0, distances).sum((-2, -1))
        means.append(
            split.side_by_side(sums.unsqueeze(-1), label).sum(-1)
            / shards.lengths[side].clamp(min=1)
        )
    return split.join((means[0] + means[1]).to(whole.dtype), shards.batch, whole, merged=True)


class _Shards:
    """This rank's part of two clouds."""

    def __init__(
        self, operation: Operation, clouds: Sequence[Any], batch: Sequence[int], attributes: Any
    ) -> None:
        points = clouds[:2]
        labels = [
            [*batch_labels(x, batch), name, None] for x, name in zip(points, "PQ", strict=True)
        ]
        self.split = Split(operation, points, labels)
        self.batch: Labels = range(-len(batch), 0)
        self._counts = [x.shape[-2] for x in points]
        self._starts = [self.split.start(*pair) for pair in zip("PQ", self._counts, strict=True)]
        local = self.split.shards[0]
        # The whole clouds' lengths, for this rank's batches.
        self.lengths = []
        for side, given in enumerate(clouds[2:]):
            if given is None:
                lengths = torch.full(batch, self._counts[side], device=local.device)
            else:
                lengths = given.full_tensor() if isinstance(given, DTensor) else given
                # Against no points a search costs little, and every rank finds the same fault.
                empty = [
                    local.new_empty(*batch, n * (i == side), 0) for i, n in enumerate(self._counts)
                ]
                operation(*empty, *[lengths if i == side else None for i in range(2)], *attributes)
            self.lengths.append(self.split.local_part(lengths.to(local.device), self.batch))

    def local_lengths(self) -> list[Tensor]:
        return [
            (lengths - start).clamp(0, shard.shape[-2])
            for lengths, start, shard in zip(
                self.lengths, self._starts, self.split.shards, strict=True
            )
        ]

    def search(
        self, operation: Operation, side: int, k: int, p: float, squared: bool, exclude_self: bool
    ) -> tuple[Tensor, Tensor]:
        """The neighbours in the whole other cloud of this rank's points on `side`, unrounded."""
        order = slice(None, None, -1 if side else 1)
        queries, points = self.split.shards[order]
        other, (first_query, first_point) = "QP"[side], self._starts[order]
        distances, indices = operation(
            queries.detach(),
            points.detach(),
            *self.local_lengths()[order],
            k + exclude_self,
            p,
            squared,
            False,
            True,
        )
        indices = torch.where(indices < 0, -1, indices + first_point)
        if exclude_self:
            rows = torch.arange(queries.shape[-2], device=indices.device) + first_query
            indices = torch.where(indices == rows.unsqueeze(-1), -1, indices)
            distances = torch.where(indices < 0, math.inf, distances)
        distances, indices = (self.split.side_by_side(x, other) for x in (distances, indices))
        # Shards come in the order of their indices, so stable sorts leave a tie to the lowest.
        slots = distances.argsort(dim=-1, stable=True)
        empty = (indices.gather(-1, slots) < 0).to(torch.uint8)
        slots = slots.gather(-1, empty.argsort(dim=-1, stable=True)).narrow(-1, 0, k)
        distances, indices = distances.gather(-1, slots), indices.gather(-1, slots)
        local = indices - first_point
        local = torch.where((local >= 0) & (local < points.shape[-2]), local, -1)
        distances = _WithGradients.apply(  # type: ignore[no-untyped-call]
            queries, points, distances, local, p, squared
        )
        return self.split.contribution(distances, other), indices


class _WithGradients(torch.autograd.Function):
    """Gives found distances their gradients, through the pairs whose neighbour is on this rank."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        *tensors, ctx.p, ctx.squared = args
        ctx.save_for_backward(*tensors)
        distances: Tensor = tensors[2].clone()
        return distances

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        queries, points, *found = ctx.saved_tensors
        pairs = *grads, *found
        own = _chosen.gradients(ctx.needs_input_grad, queries, points, pairs, ctx.p, ctx.squared)
        return *own, None, None, None, None
