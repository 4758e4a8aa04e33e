"""Nearest neighbours and the Chamfer distance."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from gradkit._arguments import flag, integer, listed_lengths, norm_order
from gradkit._native import operators
from gradkit._neighbours import Neighbours
from gradkit.jax import _search
from gradkit.jax._operation import Forward, Gradient
from gradkit.jax._primitive import Gradients, Wanted
from gradkit.jax._tracing import (
    Array,
    Arrays,
    Shape,
    Type,
    is_unknown,
    require_arrays,
    stacked_integers,
    widened,
)

Lengths: TypeAlias = Array | Sequence[Any] | int | None

jax.export.register_namedtuple_serialization(Neighbours, serialized_name="gradkit.Neighbours")


def knn(
    x1: Array,
    x2: Array,
    k: int = 1,
    p: float = 2.0,
    *,
    squared: bool = False,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
    exclude_self: bool = False,
) -> Neighbours[jax.Array]:
    """For each row of `x1` (..., P, M), its `k` nearest rows of `x2` (..., Q, M), exactly.

    Both results are (..., P, k), nearest first, and gradients flow through the chosen pairs alone.
    Ties go to the lowest index, and NaN sorts last. `lengths1` and `lengths2` count each batch's
    real points, and may be traced. `exclude_self` leaves row i out of row i's neighbours. A slot
    with no candidate has distance infinity and index -1.
    """
    attributes = (
        ("k", integer("knn", "k", k)),
        ("p", norm_order("knn", p)),
        ("squared", flag("knn", "squared", squared)),
        ("exclude_self", flag("knn", "exclude_self", exclude_self)),
        ("unrounded", False),
    )
    return Neighbours(*_traced(_knn, attributes, *_clouds("knn", x1, x2, lengths1, lengths2)))


def chamfer(
    x1: Array,
    x2: Array,
    p: float = 2.0,
    *,
    squared: bool = False,
    lengths1: Lengths = None,
    lengths2: Lengths = None,
) -> jax.Array:
    """The mean distance from `x1`'s points to their nearest in `x2`, plus the same from `x2`'s.

    The result has the batch's shape. `lengths1` and `lengths2` count each batch's real points, and
    may be traced. A batch with an empty side gives 0.
    """
    attributes = ("p", norm_order("chamfer", p)), ("squared", flag("chamfer", "squared", squared))
    result: jax.Array = _traced(
        _chamfer, attributes, *_clouds("chamfer", x1, x2, lengths1, lengths2)
    )[-1]
    return result


def _clouds(function: str, x1: Array, x2: Array, lengths1: Any, lengths2: Any) -> tuple[Any, ...]:
    require_arrays(function, x1=x1, x2=x2)
    given = [
        _stacked_if_unknown(function, f"lengths{side + 1}", lengths)
        for side, lengths in enumerate((lengths1, lengths2))
    ]
    counts = listed_lengths(function, *given)
    for side, lengths in enumerate(counts):
        if lengths is not None:
            require_arrays(function, **{f"lengths{side + 1}": lengths})
        if isinstance(lengths, np.ndarray) and lengths.dtype.kind == "i":
            _check_on_host(function, side, (x1, x2)[side].shape, lengths)
    return x1, x2, *counts


def _stacked_if_unknown(function: str, name: str, lengths: Any) -> Any:
    is_listed = isinstance(lengths, (list, tuple)) or jax.export.is_symbolic_dim(lengths)
    if is_listed and any(map(is_unknown, jax.tree.leaves(lengths))):
        return stacked_integers(function, name, lengths)
    return lengths


def _check_on_host(function: str, side: int, shape: Shape, lengths: np.ndarray[Any, Any]) -> None:
    """JAX is about to cut the entries to 32 bits, which could turn a bad one into a good one."""
    if len(shape) < 2:
        return
    if jax.export.is_symbolic_dim(shape[-2]):
        # The kernel will check those that survive.
        cut = lengths[lengths.astype(jax.dtypes.canonicalize_dtype(int)) != lengths]
        if cut.size:
            raise ValueError(
                f"{function}: lengths{side + 1} holds {cut[0]}; expected a count from 0 to "
                f"{shape[-2]}, the number of points of x{side + 1}"
            )
        return
    if lengths.size == 0 or 0 <= lengths.min() <= lengths.max() <= shape[-2]:
        return
    clouds = [np.empty((*lengths.shape, shape[-2] * (i == side), 0), "f") for i in range(2)]
    counts = [lengths if i == side else None for i in range(2)]
    attributes = (1, 2.0) if function == "knn" else (2.0,)
    operators[function].run((*clouds, *counts), attributes, None, np.empty, None, 1)


@partial(jax.jit, static_argnums=(0, 1))
def _traced(
    operation: Forward, attributes: Any, x1: jax.Array, x2: jax.Array, *lengths: Any
) -> Arrays:
    operation.result_types((x1, x2, *lengths), **dict(attributes))
    # With equal ranks, the dimensions that `vmap` puts in front line up.
    points = [jnp.expand_dims(x, range(max(x1.ndim, x2.ndim) - x.ndim)) for x in (x1, x2)]
    return operation(*points, *lengths, **dict(attributes))


def _batch_of(x1: Type, x2: Type) -> Shape:
    return jnp.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])


class Knn(Forward):
    name = "knn"

    def axes(
        self, x1: Type, x2: Type, *lengths: Type | None, exclude_self: bool, **attributes: Any
    ) -> str:
        # These two need a query's place in its whole cloud.
        row = "_" if exclude_self or lengths[0] is not None else "i"
        return f"...{row}_,...__,...,...->...{row}_,...{row}_"

    def symbolic_shape(self, x1: Type, x2: Type, *lengths: Any, k: int, **attributes: Any) -> Shape:
        return *_batch_of(x1, x2), x1.shape[-2], k

    def formula(self, *clouds: Any, unrounded: bool, **attributes: Any) -> Arrays:
        distances, indices = _search.nearest(*clouds, **attributes)
        return distances if unrounded else distances.astype(clouds[0].dtype), indices

    def forward(self, inputs: Sequence[Any], **attributes: Any) -> tuple[Arrays, Sequence[Any]]:
        # A 16-bit distance would cost the gradient abs(p - 1) roundings.
        distances, indices = self(*inputs, **attributes | {"unrounded": True})
        result = distances if attributes["unrounded"] else distances.astype(inputs[0].dtype)
        return (result, indices), (*inputs[:2], distances, indices)

    def backward(
        self,
        grads: Arrays,
        saved: Any,
        wanted: Wanted,
        *,
        p: float,
        squared: bool,
        **attributes: Any,
    ) -> Gradients:
        x1, x2, *found = saved
        gradient = partial(_gradient, p=p, squared=squared, unrounded=False)
        return (
            None if wanted[0] is None else gradient(x1, x2, *grads, *found, of_neighbours=False)[0],
            None if wanted[1] is None else gradient(x2, x1, *grads, *found, of_neighbours=True)[0],
            None,
            None,
        )


def _per_point(total: jax.Array, points: jax.Array, lengths: jax.Array | None) -> jax.Array:
    """`total` over the number of real points. An empty cloud has no pair to take it.

    XLA would make a product of the division only where the count is a constant.
    """
    counts = jnp.maximum(jnp.asarray(points.shape[-2]) if lengths is None else lengths, 1)
    return total * (1 / counts.astype(total.dtype))


class Chamfer(Forward):
    name = "chamfer"

    def axes(self, *inputs: Type | None, **attributes: Any) -> str:
        return "...__,...__,...,...->..._,..._,..."

    def symbolic_shape(self, x1: Type, x2: Type, *lengths: Any, **attributes: Any) -> Shape:
        return *_batch_of(x1, x2), x1.shape[-2] + x2.shape[-2]

    def formula(self, x1: jax.Array, x2: jax.Array, *lengths: Any, **attributes: Any) -> Arrays:
        p, squared = attributes["p"], attributes["squared"]
        search = partial(_search.nearest, k=1, p=p, squared=squared, exclude_self=False)
        lengths1, lengths2 = lengths
        ways = search(x1, x2, lengths1, lengths2), search(x2, x1, lengths2, lengths1)
        first, second = (
            _per_point(jnp.where(indices < 0, 0, distances).sum((-2, -1)), points, counts)
            for (distances, indices), points, counts in zip(ways, (x1, x2), lengths, strict=True)
        )
        joined = (jnp.concatenate(parts, -2)[..., 0] for parts in zip(*ways, strict=True))
        return *joined, (first + second).astype(x1.dtype)

    def forward(self, inputs: Sequence[Any], **attributes: Any) -> tuple[Arrays, Sequence[Any]]:
        results = self(*inputs, **attributes)
        return results, (*inputs, *results[:2])

    def backward(self, grads: Arrays, saved: Any, wanted: Wanted, **attributes: Any) -> Gradients:
        x1, x2, lengths1, lengths2, distances, indices = saved
        # Higher derivatives send a gradient through the saved distances too.
        distance_grad, total_grad = widened(*grads)
        each_way = [
            jnp.split(x[..., None], [x1.shape[-2]], -2) for x in (distance_grad, distances, indices)
        ]
        forth, back = (
            (grad + _per_point(total_grad, points, lengths)[..., None, None], *found)
            for points, lengths, grad, *found in zip(
                (x1, x2), (lengths1, lengths2), *each_way, strict=True
            )
        )

        def gradient(points: jax.Array, others: jax.Array, own: Any, theirs: Any) -> jax.Array:
            part = partial(_gradient, points, others, unrounded=True, **attributes)
            total = part(*own, of_neighbours=False)[0] + part(*theirs, of_neighbours=True)[0]
            return total.astype(points.dtype)

        return (
            None if wanted[0] is None else gradient(x1, x2, forth, back),
            None if wanted[1] is None else gradient(x2, x1, back, forth),
            None,
            None,
        )


class KnnGrad(Gradient):
    name = "knn_backward"

    def axes(self, *inputs: Type, of_neighbours: bool, **attributes: Any) -> str:
        own, others = ("...__", "...i_") if of_neighbours else ("...i_", "...__")
        return f"{own},{others},...i_,...i_,...i_->{own}"

    def formula(self, points: jax.Array, *rest: Any, unrounded: bool, **attributes: Any) -> Arrays:
        gradient = _search.gradient(points, *rest, **attributes)
        return (gradient if unrounded else gradient.astype(points.dtype),)


_knn = Knn()
_chamfer = Chamfer()
_gradient = KnnGrad()
