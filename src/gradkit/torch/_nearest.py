"""Nearest neighbours and the Chamfer distance."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from gradkit._arguments import flag, integer, listed_lengths, norm_order
from gradkit._neighbours import Neighbours
from gradkit._torch_private import register_namedtuple
from gradkit.torch import _chosen
from gradkit.torch._cdist import Cdist, with_rank
from gradkit.torch._operation import Compute, Gradients, Operation, Shape
from gradkit.torch._tensors import check_dense, fx_node, is_autocasting, is_fx_proxy, is_sharded

Lengths: TypeAlias = Tensor | Sequence[Any] | int | None

# Or `torch.export.save` would refuse a program that returns one.
register_namedtuple(Neighbours, serialized_type_name="gradkit.Neighbours")


def knn(
    x1: Tensor,
    x2: Tensor,
    k: int = 1,
    p: float = 2.0,
    *,
    squared: bool = False,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    exclude_self: bool = False,
) -> Neighbours[Tensor]:
    """For each row of `x1` (..., P, M), its `k` nearest rows of `x2` (..., Q, M), exactly.

    Both results are (..., P, k), nearest first, and gradients flow through the chosen pairs alone.
    Ties go to the lowest index, and NaN sorts last. `lengths1` and `lengths2` count each batch's
    real points, and `exclude_self` leaves row i out of row i's neighbours. A slot with no candidate
    has distance infinity and index -1. Autocast widens 16-bit points to float32.
    """
    if is_fx_proxy(x1, x2):
        keywords = {"squared": squared, "lengths1": lengths1, "lengths2": lengths2}
        found = fx_node(knn, x1, x2, k, p, exclude_self=exclude_self, **keywords)
        return Neighbours(found[0], found[1])
    clouds = _clouds("knn", x1, x2, lengths1, lengths2)
    attributes = (
        _slots(k),
        norm_order("knn", p),
        flag("knn", "squared", squared),
        flag("knn", "exclude_self", exclude_self),
    )
    if is_sharded(x1) or is_sharded(x2):
        from gradkit.torch import _sharded_search

        return Neighbours(*_sharded_search.knn(_knn, clouds, *attributes))
    return Neighbours(*_knn(*clouds, *attributes, False))


def chamfer(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    *,
    squared: bool = False,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
) -> Tensor:
    """The mean distance from `x1`'s points to their nearest in `x2`, plus the same from `x2`'s.

    The result has the batch's shape. `lengths1` and `lengths2` count each batch's real points, and
    a batch with an empty side gives 0. Autocast widens 16-bit points to float32.
    """
    if is_fx_proxy(x1, x2):
        return fx_node(chamfer, x1, x2, p, squared=squared, lengths1=lengths1, lengths2=lengths2)
    clouds = _clouds("chamfer", x1, x2, lengths1, lengths2)
    attributes = norm_order("chamfer", p), flag("chamfer", "squared", squared)
    if is_sharded(x1) or is_sharded(x2):
        from gradkit.torch import _sharded_search

        return _sharded_search.chamfer(_chamfer, _knn, clouds, *attributes)
    result: Tensor = _chamfer(*clouds, *attributes)[-1]
    return result


def _slots(k: Any) -> Any:
    """Reading a symbolic k as an integer would fix it at its example's value."""
    return k if isinstance(k, torch.SymInt) else integer("knn", "k", k)


def _clouds(function: str, x1: Tensor, x2: Tensor, lengths1: Any, lengths2: Any) -> tuple[Any, ...]:
    """The tensors of a search."""
    check_dense(function, "x1", x1)
    check_dense(function, "x2", x2)
    if is_autocasting(x1):
        x1, x2 = Cdist.autocast(x1, x2)
    if lengths1 is None and lengths2 is None:
        return x1, x2, None, None
    if not torch.compiler.is_compiling():
        lengths1, lengths2 = listed_lengths(function, lengths1, lengths2)
    return x1, x2, _counts(function, "lengths1", lengths1), _counts(function, "lengths2", lengths2)


def _counts(function: str, name: str, lengths: Any) -> Tensor | None:
    if isinstance(lengths, np.ndarray):
        return torch.as_tensor(lengths.copy(), device="cpu")
    if isinstance(lengths, (list, tuple, range, int, torch.SymInt)):
        return torch.tensor(lengths, dtype=torch.int64, device="cpu")
    if lengths is not None:
        check_dense(function, name, lengths)
    counts: Tensor | None = lengths
    return counts


class _Search(Operation):
    autocast = staticmethod(Cdist.autocast)

    def batched(self, mapped: Sequence[bool], x1: Tensor, x2: Tensor, *rest: Any) -> Any:
        return self(with_rank(x1, x2.ndim), with_rank(x2, x1.ndim), *rest)


def _batch_of(x1: Tensor, x2: Tensor) -> Shape:
    batch: Shape = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    return batch


class Knn(_Search):
    name = "knn"

    def symbolic_shape(self, x1: Tensor, x2: Tensor, _1: Any, _2: Any, k: int, *rest: Any) -> Shape:
        return *_batch_of(x1, x2), x1.shape[-2], k

    def forward(self, ctx: Any, compute: Compute, x1: Tensor, x2: Tensor, *rest: Any) -> Any:
        *_, ctx.p, ctx.squared, _, unrounded = rest
        # A 16-bit distance would cost the gradient abs(p - 1) roundings.
        distances, indices = compute(x1, x2, *rest[:-1], True)
        ctx.dtype = distances.dtype if unrounded else x1.dtype
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(indices)
        ctx.save_for_backward(x1, x2, distances, indices)
        ctx.save_for_forward(x1, x2, indices)
        return distances if distances.dtype == ctx.dtype else distances.to(ctx.dtype), indices

    def backward(self, ctx: Any, grad: Tensor | None, _: Any) -> Gradients:
        if grad is None:
            return ()
        x1, x2, distances, indices = ctx.saved_tensors
        pairs = grad, distances.detach(), indices
        return tuple(_chosen.gradients(ctx.needs_input_grad, x1, x2, pairs, ctx.p, ctx.squared))

    def jvp(self, ctx: Any, saved: Sequence[Tensor], *steps: Tensor | None) -> Any:
        change = _chosen.tangent(saved[:2], steps[:2], saved[2], ctx.p, ctx.squared)
        return change.to(ctx.dtype), None


def _each_way(x1: Tensor, x2: Tensor, joined: Tensor) -> tuple[Tensor, Tensor]:
    """One of chamfer's results for each point, as knn would give it from x1 and from x2."""
    first, second = x1.shape[-2], x2.shape[-2]
    slots = joined.unsqueeze(-1)
    return slots.narrow(-2, 0, first), slots.narrow(-2, first, second)


def _per_point(total: Tensor, points: Tensor, lengths: Tensor | None) -> Tensor:
    """`total` (..., 1, 1) over the number of real points. An empty cloud has no pair to take it.

    XLA turns a division by a constant into this product, and the front ends share their bits.
    """
    if lengths is None:
        share: float = 1 / torch.sym_max(points.shape[-2], 1)
        return total * share
    counts = lengths.to(total.device).clamp(min=1).to(total.dtype)
    return total * counts.reciprocal().unsqueeze(-1).unsqueeze(-1)


class Chamfer(_Search):
    name = "chamfer"

    def symbolic_shape(self, x1: Tensor, x2: Tensor, *rest: Any) -> Shape:
        return *_batch_of(x1, x2), x1.shape[-2] + x2.shape[-2]

    def forward(self, ctx: Any, compute: Compute, *args: Any) -> Any:
        *clouds, ctx.p, ctx.squared = args
        distances, indices, total = compute(*args)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(distances, indices)
        ctx.save_for_backward(*clouds, distances, indices)
        ctx.save_for_forward(*clouds, indices)
        return distances, indices, total

    def backward(self, ctx: Any, _1: Any, _2: Any, grad: Tensor | None) -> Gradients:
        if grad is None:
            return ()
        x1, x2, lengths1, lengths2, joined_distances, joined_indices = ctx.saved_tensors
        distances = _each_way(x1, x2, joined_distances.detach())
        indices = _each_way(x1, x2, joined_indices)
        grad = grad.unsqueeze(-1).unsqueeze(-1).to(joined_distances.dtype)
        forth, back = (
            (
                _per_point(grad, points, lengths).expand(chosen.shape),
                found,
                chosen,
            )
            for points, lengths, found, chosen in zip(
                (x1, x2), (lengths1, lengths2), distances, indices, strict=True
            )
        )

        def gradient(points: Tensor, others: Tensor, own: Any, theirs: Any) -> Tensor:
            as_queries = _chosen.knn_grad(points, others, *own, ctx.p, ctx.squared, False, True)
            as_neighbours = _chosen.knn_grad(
                points, others, *theirs, ctx.p, ctx.squared, True, True
            )
            total: Tensor = as_queries + as_neighbours
            return total.to(points.dtype)

        return (
            gradient(x1, x2, forth, back) if ctx.needs_input_grad[0] else None,
            gradient(x2, x1, back, forth) if ctx.needs_input_grad[1] else None,
        )

    def jvp(self, ctx: Any, saved: Sequence[Any], x1_step: Any, x2_step: Any, *_: Any) -> Any:
        x1, x2, lengths1, lengths2, joined_indices = saved
        forth, back = _each_way(x1, x2, joined_indices)
        first = _chosen.tangent((x1, x2), (x1_step, x2_step), forth, ctx.p, ctx.squared)
        second = _chosen.tangent((x2, x1), (x2_step, x1_step), back, ctx.p, ctx.squared)
        change = _per_point(first.sum(-2, keepdim=True), x1, lengths1)
        change = change + _per_point(second.sum(-2, keepdim=True), x2, lengths2)
        return None, None, change.to(x1.dtype).sum((-2, -1))


_knn = Knn()
_chamfer = Chamfer()
