"""knn and chamfer on every path, against the reference and against the search of every pair."""

import math

import numpy as np
import pytest

import gradkit
from gradkit._frameworks import call
from gradkit._native import available_isas, operators
from support import (
    DTYPES,
    ORDERS,
    Machine,
    assert_same_bits,
    assert_within_bound,
    normal,
    taking_paths,
    using_isa,
    using_machine,
    using_threads,
)
from support.nearest import assert_right_neighbours, chosen_gradient, nearest_cases

TINY_CACHE = Machine(cache_bytes=1)


def on_sphere(points):
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def with_specials(points, random):
    points[random.random(points.shape) < 0.3 / points.shape[-1] / 8] = math.nan
    points[random.random(points.shape) < 0.3 / points.shape[-1] / 8] = math.inf
    return points


def with_outlier(points, limits):
    points[..., -1, :] = float(limits.max) ** 0.4
    return points


# From normal points, a generator, the side and the dtype's limits.
DATA = {
    "normal": lambda x, *_: x,
    "far": lambda x, *_: x + 1000,
    "clustered": lambda x, random, *_: x / 50 + 30 * random.integers(2, size=(*x.shape[:-1], 1)),
    "duplicated": lambda x, *_: np.round(x),
    "equal": lambda x, *_: x * 0 + 3,
    "sorted": lambda x, *_: np.sort(x, axis=-2),
    "blob in a sphere": lambda x, _, side, __: on_sphere(x) if side else x / 1000,
    "outlier": lambda x, _, __, limits: with_outlier(x, limits),
    "tiny": lambda x, _, __, limits: x * float(limits.smallest_normal) ** 0.8,
    "tiny beside ordinary": lambda x, random, _, limits: np.where(
        random.random((*x.shape[:-1], 1)) < 0.2, x * float(limits.smallest_normal) ** 0.6, x
    ),
    "huge": lambda x, _, __, limits: x * float(limits.max) ** 0.7,
    "special": lambda x, random, *_: with_specials(x, random),
}


def clouds(kind, batch, queries, points, width, dtype, seed=0):
    random = np.random.default_rng([seed, queries, points, width])
    dtype = normal((), dtype).dtype
    limits = np.finfo(np.float32 if dtype.name == "bfloat16" else dtype)
    return [
        DATA[kind](random.standard_normal((*batch, n, width)), random, side, limits).astype(dtype)
        for side, n in enumerate((queries, points))
    ]


def one_query_at_a_time(x1, x2, *args, **keywords):
    with taking_paths("", avoiding="boxes screened"):
        rows = [gradkit.knn(x1[i : i + 1], x2, *args, **keywords) for i in range(len(x1))]
    return tuple(np.concatenate(parts) for parts in zip(*rows, strict=True))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", nearest_cases(), ids=str)
def test_the_shared_cases(case, dtype):
    args = case.args(dtype)
    if case.name == "knn":
        assert_right_neighbours(case.run(args), *args, **case.kwargs)
    else:
        assert_within_bound("chamfer", case.run(args), *args, **case.kwargs)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("seed", range(12))
def test_random_searches(kind, seed):
    random = np.random.default_rng([seed, list(DATA).index(kind)])
    batch = [(), (2,), (1, 3)][random.integers(3)]
    queries, points = (int(2 ** random.uniform(0, most)) for most in (5.5, 8))
    width = int(random.choice([1, 2, 3, 3, 4, 7, 32, 45, 270]))
    keywords = {"squared": True} if random.random() < 0.25 else {}
    p = 2.0 if keywords or random.random() < 0.4 else float(random.choice([*ORDERS, 1.7]))
    if random.random() < 0.2:
        points, keywords["exclude_self"] = queries, True
    for name, most in (("lengths1", queries), ("lengths2", points)):
        if random.random() < 0.3:
            keywords[name] = random.integers(most + 1, size=batch)[...]
    k = int(random.choice([1, 1, 2, 7, 33, points, points + 3]))
    x1, x2 = clouds(kind, batch, queries, points, width, DTYPES[seed % 4], seed)
    found = gradkit.knn(x1, x2, k, p, **keywords)
    assert_right_neighbours(found, x1, x2, k, p, **keywords)
    shared = {name: value for name, value in keywords.items() if name != "exclude_self"}
    total = gradkit.chamfer(x1, x2, p, **shared)
    assert_within_bound("chamfer", total, x1, x2, p, **shared)
    with using_machine(TINY_CACHE), using_threads(3):
        assert_same_bits(gradkit.knn(x1, x2, k, p, **keywords), found)
        assert_same_bits(gradkit.chamfer(x1, x2, p, **shared), total)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("p", "squared"), [(1, False), (2, False), (2, True), (math.inf, False)])
def test_boxes_give_a_stable_sort_of_cdist(p, squared, dtype, kind):
    x1, x2 = clouds(kind, (), 520, 1500, 3, dtype)
    distances = gradkit.cdist(x1, x2, p, squared=squared)
    order = np.argsort(distances, kind="stable")
    for k in (1, 9):
        with taking_paths("boxes"):
            found = gradkit.knn(x1, x2, k, p, squared=squared)
        assert_same_bits(found, (np.take_along_axis(distances, order[:, :k], 1), order[:, :k]))


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize(
    ("width", "k", "squared"), [(32, 1, True), (100, 10, False), (300, 40, False)]
)
def test_the_screen_changes_no_bit(width, k, squared, dtype, kind):
    x1, x2 = clouds(kind, (), 37, 1300, width, dtype)
    x1[:5] = x2[100:105]
    with taking_paths("screened"):
        found = gradkit.knn(x1, x2, k, squared=squared)
    assert_same_bits(found, one_query_at_a_time(x1, x2, k, squared=squared))


@pytest.mark.parametrize("isa", available_isas())
@pytest.mark.parametrize("width", [32, 128, 1000])
def test_the_screen_keeps_neighbours_that_its_product_cannot_tell_apart(width, isa):
    """Each query has a shell of points whose distances differ by a few roundoffs of the product."""
    random = np.random.default_rng(width)
    x1 = random.standard_normal((16, width)) * 10
    shells = on_sphere(random.standard_normal((16, 12, width))) * (
        1 + 1e-5 * random.random((16, 12, 1))
    )
    x2 = np.concatenate(
        [(x1[:, None] + shells).reshape(-1, width), random.standard_normal((400, width)) * 10]
    )
    x1, x2 = x1.astype(np.float32), random.permutation(x2).astype(np.float32)
    with using_isa(isa):
        with taking_paths("screened"):
            found = gradkit.knn(x1, x2, 3)
        assert_same_bits(found, one_query_at_a_time(x1, x2, 3))


# Each path, and a call that takes it: P, Q, M, k and p.
PATHS = {
    "differences": (30, 200, 31, 3, 2),
    "stripes": (5, 200, 32, 3, 2),
    "unpacked": (2, 256, 16, 3, 1),
    "tabled": (9, 70, 5, 3, 1.7),
    "screened": (16, 200, 32, 3, 2),
    "boxes": (1030, 1100, 2, 3, 2),
    "split_columns": (3, 40_000, 8, 5, 2),
    "heap": (7, 900, 6, 300, 2),
    "both_ways": (700, 300, 6, 1, 2),
}


@pytest.mark.parametrize("path", operators["knn"].paths.split())
def test_each_path_of_knn_is_reached_and_right(path):
    *shape, k, p = PATHS[path]
    x1, x2 = clouds("normal", (), *shape, "float32")
    with using_threads(3), taking_paths(path):
        found = gradkit.knn(x1, x2, k, p)
    assert_right_neighbours(found, x1, x2, k, p)


@pytest.mark.parametrize("path", operators["chamfer"].paths.split())
def test_each_path_of_chamfer_is_reached_and_agrees_with_knn(path):
    queries, points, width, _, p = PATHS[path]
    x1, x2 = clouds(
        "duplicated", (), queries, 3 if path == "unpacked" else points, width, "float32"
    )
    with using_threads(3), taking_paths(path):
        distances, indices, total = call(operators["chamfer"], (x1, x2, None, None), (float(p),))
    assert_within_bound("chamfer", total, x1, x2, p)
    each_way = zip(gradkit.knn(x1, x2, 1, p), gradkit.knn(x2, x1, 1, p), strict=True)
    assert_same_bits((distances, indices), [np.concatenate(parts)[:, 0] for parts in each_way])


@pytest.mark.parametrize("width", [3, 40])
def test_a_duplicate_is_still_a_neighbour_when_self_is_excluded(width):
    points = np.tile(normal((600, width)), (2, 1))
    distances, indices = gradkit.knn(points, points, 1, exclude_self=True)
    assert not distances.any()
    np.testing.assert_array_equal(indices[:, 0], (np.arange(1200) + 600) % 1200)


def test_nan_sorts_after_infinity_and_before_an_empty_slot():
    x2 = np.array([[math.nan], [math.inf], [2], [-math.nan], [-2]], np.float32)
    distances, indices = gradkit.knn(np.zeros((1, 1), np.float32), x2, 6)
    assert indices.tolist() == [[2, 4, 1, 0, 3, -1]]
    np.testing.assert_array_equal(distances, [[2, 2, math.inf, math.nan, math.nan, math.inf]])


def test_an_offset_costs_no_neighbour():
    x1, x2 = (x + 100 for x in clouds("normal", (), 64, 2000, 128, "float32"))
    exact = gradkit.reference.knn(x1, x2).indices
    np.testing.assert_array_equal(gradkit.knn(x1, x2).indices, exact)


def gradients(grad, x1, x2, found, p, squared=False):
    backward = operators["knn_backward"]
    return [
        call(backward, (*points, grad, *found), (float(p), squared, of_neighbours))[0]
        for points, of_neighbours in (((x1, x2), False), ((x2, x1), True))
    ]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", nearest_cases("knn"), ids=str)
def test_gradients_flow_through_the_chosen_pairs(case, dtype):
    x1, x2, k, p = case.args(dtype)
    lengths = [
        np.array(case.kwargs[n]) if n in case.kwargs else None for n in ("lengths1", "lengths2")
    ]
    squared = "squared" in case.kwargs
    attributes = (k, p, squared, "exclude_self" in case.kwargs, True)
    found = call(operators["knn"], (x1, x2, *lengths), attributes)
    grad = normal(found[0].shape, dtype, 2)
    expected = chosen_gradient(grad, x1, x2, found[1], p, squared)
    tolerance = {"float64": 1e-13, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}[dtype]
    for result, exact in zip(gradients(grad, x1, x2, found, p, squared), expected, strict=True):
        assert result.dtype == x1.dtype
        scale = abs(exact).max(initial=0)
        np.testing.assert_allclose(result.astype(float), exact, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("width", [1, 300])
def test_a_hub_sums_its_pairs_in_float32_and_pairwise(width):
    queries = 200_000 // width
    x1, x2 = np.ones((queries, width), np.float32), np.zeros((1, width), np.float32)
    grad = np.full((queries, 1), 0.05, np.float32)
    _, hub = gradients(grad, x1, x2, gradkit.knn(x1, x2, squared=True), 2, True)
    np.testing.assert_allclose(hub, -2 * queries * float(grad[0, 0]), rtol=64 * 2**-24)


@pytest.mark.parametrize("p", ORDERS)
def test_points_that_are_not_chosen_get_exactly_zero(p):
    x1 = np.array([[0, 0], [math.nan, 1]], np.float32)
    x2 = np.array([[3, 4], [math.inf, math.inf], [math.nan, 0]], np.float32)
    found = gradkit.knn(x1, x2, 1, p, lengths1=1)
    x1_grad, x2_grad = gradients(np.ones((2, 1), np.float32), x1, x2, found, p)
    assert found.indices.tolist() == [[0], [-1]]
    assert_same_bits((x1_grad[1], x2_grad[1:]), (np.zeros(2, "f"), np.zeros((2, 2), "f")))
    np.testing.assert_array_equal(x1_grad[0], -x2_grad[0])
    if p == 2:
        assert found.distances[0, 0] == 5
        np.testing.assert_allclose(x1_grad[0], [-0.6, -0.8], rtol=1e-6)
