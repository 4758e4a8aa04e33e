"""Small calls of knn and chamfer for each front end and back end, and checks of their results."""

import math

import numpy as np

from gradkit import reference
from gradkit._accuracy import bounds, to_numpy
from support.arrays import normal
from support.cases import ORDERS, Case
from support.checks import assert_within_bound


def search_cases(shape1, shape2, k=1, p=2.0, **keywords):
    """The call of knn, and that of chamfer unless the keywords are knn's alone."""
    label = f"{shape1}-{shape2}-k{k}-p{p}" + "".join(f"-{name}" for name in keywords)

    def points(dtype):
        x1, x2 = normal(shape1, dtype), normal(shape2, dtype, 1)
        if x1.size and x2.size and x2.shape[-2] > 2:
            # A neighbour at distance zero, and its twin, which ties with it for every query.
            first1, first2 = (x[(0,) * (x.ndim - 2)] for x in (x1, x2))
            first2[1] = first2[2] = first1[0]
        return x1, x2

    knn = Case("knn", label, lambda dtype: (*points(dtype), k, p), keywords)
    chamfer = Case("chamfer", label, lambda dtype: (*points(dtype), p), keywords)
    return [knn] if "exclude_self" in keywords else [knn, chamfer]


# Each function's first case is its typical one.
_ALL = (
    *search_cases((5, 19), (7, 19), 3),
    *(case for p in (*ORDERS, 1.7) for case in search_cases((2, 6, 5), (2, 35, 5), 4, p)),
    *(case for p in (1.0, 2.0, math.inf) for case in search_cases((19, 3), (70, 3), 2, p)),
    *search_cases((2, 40, 2), (2, 9, 2), squared=True),
    *search_cases((5, 33), (41, 33), 2),
    *search_cases((2, 70), (32, 70), squared=True),
    *search_cases((1, 4), (2100, 4)),
    *search_cases((3, 4), (110, 4), 100),
    *search_cases((4, 3), (3, 3), 5),
    *search_cases((2, 9, 3), (2, 9, 3), 3, exclude_self=True),
    *search_cases((3, 6, 3), (3, 8, 3), 3, lengths1=[6, 0, 2], lengths2=[8, 3, 2]),
    *search_cases((2, 4, 5), (7, 5), 2, lengths2=[0, 6]),
    *search_cases((3, 4, 5), (6, 5), 2, 1.0),
    *search_cases((2, 1, 4, 5), (1, 3, 6, 5), 2, 3.0),
    *search_cases((0, 3), (4, 3), 2),
    *search_cases((4, 3), (0, 3), 2),
    *search_cases((4, 0), (3, 0), 2),
    *search_cases((1, 4, 3), (0, 2, 3)),
)


def nearest_cases(*names):
    return [case for case in _ALL if not names or case.name in names]


def assert_right_neighbours(found, x1, x2, k=1, p=2.0, **keywords):
    """`found` keeps knn's promises. Its indices may differ from the reference's at near ties."""
    __tracebackhide__ = True
    distances, indices = map(to_numpy, found)
    x1, x2 = to_numpy(x1), to_numpy(x2)
    assert_within_bound("knn", distances, x1, x2, k, p, **keywords)
    expected = reference.knn(x1, x2, k, p, **keywords).indices
    np.testing.assert_array_equal(indices < 0, expected < 0)
    assert (indices[indices < 0] == -1).all()
    assert (distances[indices < 0] == math.inf).all()
    ordered = np.sort(indices)
    assert ((ordered[..., 1:] != ordered[..., :-1]) | (ordered[..., 1:] < 0)).all(), "a repeat"
    if keywords.get("exclude_self"):
        assert (indices != np.arange(indices.shape[-2])[:, None]).all()
    if keywords.get("lengths2") is not None:
        assert (indices < np.asarray(keywords["lengths2"])[..., None, None]).all()
    if (indices < 0).all():
        return
    # Each distance is that of the point that its index names.
    (bound,) = bounds("cdist", x1, x2, p, squared=keywords.get("squared", False))
    exact = np.take_along_axis(bound.exact, np.maximum(indices, 0), -1)
    exact = np.where(indices < 0, math.inf, exact)
    ratios = type(bound)(exact, exact, bound.roundoffs).ratios(distances, hold_underflow=True)
    assert (ratios <= 1).all(), f"an index is off its distance by {ratios.max():.3g} bounds"


def chosen_gradient(grad, x1, x2, indices, p=2.0, squared=False):
    """Both gradients of `sum(grad * knn(...).distances)` for these indices, in float64."""
    grad, x1, x2, indices = map(to_numpy, (grad, x1, x2, indices))
    dense = np.zeros((*indices.shape[:-1], x2.shape[-2] + 1))
    np.put_along_axis(dense, indices, grad.astype(np.float64), -1)  # -1 goes to the spare column.
    dense, x1, x2 = dense[..., :-1], x1.astype(np.float64), x2.astype(np.float64)
    distances = reference.cdist(x1, x2, p)
    swapped = dense.swapaxes(-1, -2), x2, x1, distances.swapaxes(-1, -2)
    return (
        reference.cdist_backward(dense, x1, x2, distances, p, squared=squared),
        reference.cdist_backward(*swapped, p, squared=squared),
    )
