"""Nearest neighbours and the Chamfer distance, with no matrix of distances."""

from gradkit._arguments import flag, integer, listed_lengths, norm_order
from gradkit._frameworks import Array, call
from gradkit._native import operators
from gradkit._neighbours import Neighbours

_KNN = operators["knn"]
_CHAMFER = operators["chamfer"]


def knn(
    x1: Array,
    x2: Array,
    k: int = 1,
    p: float = 2.0,
    *,
    squared: bool = False,
    lengths1: Array | None = None,
    lengths2: Array | None = None,
    exclude_self: bool = False,
) -> Neighbours[Array]:
    """For each row of `x1` (..., P, M), its `k` nearest rows of `x2` (..., Q, M), exactly.

    Both results are (..., P, k), nearest first. Ties go to the lowest index, and NaN sorts last.
    `lengths1` and `lengths2` count each batch's real points, and `exclude_self` leaves row i out of
    row i's neighbours. A slot with no candidate has distance infinity and index -1.
    """
    inputs = (x1, x2, *listed_lengths("knn", lengths1, lengths2))
    attributes = (
        integer("knn", "k", k),
        norm_order("knn", p),
        flag("knn", "squared", squared),
        flag("knn", "exclude_self", exclude_self),
    )
    return Neighbours(*call(_KNN, inputs, attributes))


def chamfer(
    x1: Array,
    x2: Array,
    p: float = 2.0,
    *,
    squared: bool = False,
    lengths1: Array | None = None,
    lengths2: Array | None = None,
) -> Array:
    """The mean distance from `x1`'s points to their nearest in `x2`, plus the same from `x2`'s.

    The result has the batch's shape. `lengths1` and `lengths2` count each batch's real points, and
    a batch with an empty side gives 0.
    """
    inputs = (x1, x2, *listed_lengths("chamfer", lengths1, lengths2))
    attributes = norm_order("chamfer", p), flag("chamfer", "squared", squared)
    return call(_CHAMFER, inputs, attributes)[-1]
