"""Wide points at p = 2, whose arithmetic shares work between pairs."""

import math

import numpy as np
import pytest

import gradkit
from gradkit._frameworks import call
from gradkit._native import available_isas, operators
from support import (
    DTYPES,
    LAYOUTS,
    Machine,
    assert_same_bits,
    assert_within_bound,
    normal,
    relayout,
    taking_paths,
    using_isa,
    using_machine,
    using_threads,
)

WIDE_TYPES = [np.float32, np.float64]


def both_gradients(grad, x1, x2, distances):
    both = call(operators["cdist_backward_both"], (grad, x1, x2, distances), (2.0,))
    assert_same_bits(gradkit.cdist_backward(grad, x1, x2, distances), both[0])
    return both


def assert_gradients_within_bound(grad, x1, x2, distances):
    x1_grad, x2_grad = both_gradients(grad, x1, x2, distances)
    assert_within_bound("cdist_backward", x1_grad, grad, x1, x2, distances)
    swapped = grad.swapaxes(-1, -2), x2, x1, distances.swapaxes(-1, -2)
    assert_within_bound("cdist_backward", x2_grad, *swapped)


def ordinary(rows, columns, width, dtype):
    generator = np.random.default_rng([rows, columns, width])
    shapes = (rows, columns), (rows, width), (columns, width)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def with_rare_pairs(rows, columns, width, dtype):
    """Huge and equal points, and weights that are huge or underflow, among ordinary ones."""
    grad, x1, x2 = ordinary(rows, columns, width, dtype)
    limits = np.finfo(dtype)
    x1[0] = x2[1]
    x1[5::41] *= limits.max**0.6
    x2[6::37, -1] = limits.max**0.6
    grad[2::5, ::3] *= limits.smallest_subnormal
    grad[3::7, 4::50] *= limits.max**0.9
    grad[4::9] = 0
    return grad, x1, x2, gradkit.cdist(x1, x2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [
        (1, 32, 64),
        (4, 33, 65),
        (5, 130, 80),
        (7, 259, 112),
        (35, 35, 270),
        (131, 35, 130),
        (260, 261, 64),
    ],
)
def test_both_gradients_are_within_the_bound(shape, dtype):
    grad, x1, x2 = ordinary(*shape, dtype)
    assert_gradients_within_bound(grad, x1, x2, gradkit.cdist(x1, x2))


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_far_point_with_a_small_weight_does_not_swamp_its_neighbours(offset, rows, dtype):
    generator = np.random.default_rng(0)
    grad, x1, x2 = ordinary(rows, 64, 64, np.float64)
    x1 = offset + 1e-3 * x1
    x2 = offset + x2 * 10.0 ** generator.integers(-3, 9, (64, 1))
    # Few terms count, so that each sum's bound is tight.
    grad *= generator.random(grad.shape) < 0.05
    grad, x1, x2 = (array.astype(dtype) for array in (grad, x1, x2))
    assert_gradients_within_bound(grad, x1, x2, gradkit.cdist(x1, x2))


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_a_lone_term_is_rounded_as_if_it_had_no_neighbours(dtype):
    _, x1, x2 = ordinary(64, 64, 64, dtype)
    x2 *= 10.0 ** np.random.default_rng(0).integers(-6, 7, (64, 1))
    x1_grad, x2_grad = both_gradients(np.eye(64, dtype=dtype), x1, x2, np.ones((64, 64), dtype))
    assert_same_bits((x1_grad, x2_grad), (x1 - x2, x2 - x1))


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_terms_near_overflow_do_not_overflow_on_the_way(dtype):
    large = np.finfo(dtype).max * dtype(0.6)
    for weight, size in [(large, 1), (1, large), (large**0.5, large**0.5)]:
        x1, x2 = np.zeros((6, 64), dtype), np.zeros((32, 64), dtype)
        x2[0] = size
        grad = np.full((6, 32), weight, dtype)
        result = gradkit.cdist_backward(grad, x1, x2, np.ones_like(grad))
        np.testing.assert_allclose(result, -large, rtol=1e-6)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("shape", [(3, 70, 64), (140, 150, 150)])
def test_rare_pairs_are_within_the_bound(shape, dtype):
    assert_gradients_within_bound(*with_rare_pairs(*shape, dtype))


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("rows", [3, 33])
def test_a_coordinate_that_is_not_finite_reaches_only_the_sums_that_read_it(rows, value):
    grad, x1, x2 = ordinary(rows, 40, 64, np.float32)
    distances = gradkit.cdist(x1, x2)
    x1[1, 3] = x2[6, 20] = value
    reached1, reached2 = np.zeros(x1.shape, bool), np.zeros(x2.shape, bool)
    reached1[1, 3] = reached1[:, 20] = reached2[6, 20] = reached2[:, 3] = True
    x1_grad, x2_grad = both_gradients(grad, x1, x2, distances)
    np.testing.assert_array_equal(~np.isfinite(x1_grad), reached1)
    np.testing.assert_array_equal(~np.isfinite(x2_grad), reached2)
    assert_gradients_within_bound(grad, x1, x2, distances)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
def test_gradients_have_the_same_bits_however_they_are_made(dtype):
    grad, x1, x2, distances = arrays = with_rare_pairs(270, 530, 70, dtype)
    expected = both_gradients(*arrays)
    assert_same_bits(gradkit.cdist_backward(grad.T, x2, x1, distances.T), expected[1])
    for isa in available_isas():
        with using_isa(isa):
            assert_same_bits(both_gradients(*arrays), expected, isa)
    for threads in (1, 3, 16):
        with using_threads(threads):
            assert_same_bits(both_gradients(*arrays), expected, threads)
    for layout in LAYOUTS:
        assert_same_bits(both_gradients(*(relayout(a, layout) for a in arrays)), expected, layout)
    for rows in [*(np.s_[row : row + 1] for row in range(12)), np.s_[3:7], np.s_[6:46]]:
        fewer = gradkit.cdist_backward(grad[rows], x1[rows], x2, distances[rows])
        assert_same_bits(fewer, expected[0][rows], rows)


def test_broadcast_points_are_summed_through_their_batches():
    grad, x1, x2 = ordinary(9, 45, 64, np.float32)
    distances = gradkit.cdist(x1, x2)
    batched_grad, batched_distances = (a.reshape(9, 5, 9).swapaxes(0, 1) for a in (grad, distances))
    x1_grad, x2_grad = both_gradients(batched_grad, x1, x2.reshape(5, 9, 64), batched_distances)
    assert_same_bits((x1_grad, x2_grad.reshape(45, 64)), both_gradients(grad, x1, x2, distances))


def at_every_angle(count, width, dtype, seed):
    """Points around one of positive coordinates: some far from it, some all but equal."""
    generator = np.random.default_rng([seed, width])
    centre = np.random.default_rng(width).uniform(1, 2, width)
    spreads = 10.0 ** generator.uniform(-3, 0.7, (count, 1))
    return (centre + spreads * generator.standard_normal((count, width))).astype(dtype)


def in_clusters(count, width, dtype, seed, clusters):
    generator = np.random.default_rng([seed, width])
    centres = 30 * np.random.default_rng(width).standard_normal((clusters, width))
    points = centres[generator.integers(clusters, size=count)]
    return (points + generator.standard_normal((count, width))).astype(dtype)


def of_every_kind(width, dtype, seed):
    """Stretches in which no pair, a few, most and all may be measured from products."""
    points = np.concatenate(
        [
            in_clusters(290, width, dtype, seed, 1),
            in_clusters(70, width, dtype, seed, 2),
            in_clusters(100, width, dtype, seed, 20),
            at_every_angle(60, width, dtype, seed),
            np.random.default_rng(seed).standard_normal((31, width)).astype(dtype),
        ]
    )
    limits = np.finfo(dtype)
    points[400] *= limits.max**0.6
    points[[401, 530]] *= limits.smallest_normal**0.6
    points[402, 5], points[403, 6] = math.nan, math.inf
    return points


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [64, 77, 256, 259, 1100])
def test_distances_are_within_the_bound_at_every_angle(width, dtype):
    x1, x2 = at_every_angle(45, width, dtype, 1), at_every_angle(70, width, dtype, 2)
    assert_within_bound("cdist", gradkit.cdist(x1, x2), x1, x2)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("width", [64, 256, 2048])
def test_distances_are_within_the_bound_when_roundings_do_not_cancel(width, dtype):
    generator = np.random.default_rng(0)
    x1, x2 = (np.repeat(generator.uniform(1, 3, (n, 1)), width, 1).astype(dtype) for n in (40, 60))
    assert_within_bound("cdist", gradkit.cdist(x1, x2), x1, x2)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("width", [68, 261])
def test_a_distance_has_the_same_bits_however_it_is_made(width, dtype):
    x1, x2 = of_every_kind(width, dtype, 1), of_every_kind(width, dtype, 2)
    expected = gradkit.cdist(x1, x2)
    assert_within_bound("cdist", expected[::20], x1[::20], x2)
    assert_same_bits(gradkit.cdist(x2, x1).T, expected)
    for isa in available_isas():
        with using_isa(isa):
            assert_same_bits(gradkit.cdist(x1[260::3], x2), expected[260::3], isa)
    for threads in (1, 3):
        with using_threads(threads):
            assert_same_bits(gradkit.cdist(x1, x2), expected, threads)
    for layout in LAYOUTS:
        assert_same_bits(
            gradkit.cdist(relayout(x1, layout), relayout(x2, layout)), expected, layout
        )
    for rows in (1, 2, 3, 5, 15):
        for first in (0, 300, 399, 470, 530):
            few = np.s_[first : first + rows]
            assert_same_bits(gradkit.cdist(x1[few], x2), expected[few], few)
    for shift in (0, 1, 250):
        partners = np.roll(np.arange(len(x2)), shift)
        one_pair_a_batch = gradkit.cdist(x1[:, None], x2[partners, None])
        assert_same_bits(one_pair_a_batch[:, 0, 0], expected[np.arange(len(x1)), partners], shift)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("width", [64, 300])
def test_a_point_is_exactly_zero_from_itself(width, dtype):
    points = of_every_kind(width, dtype, 1)
    finite = np.isfinite(points).all(1)
    to_itself = gradkit.cdist(points, points).diagonal()
    assert_same_bits(to_itself, np.where(finite, 0, math.nan).astype(dtype))


@pytest.mark.parametrize(
    ("rows", "columns", "width"), [(5, 40, 64), (150, 300, 70), (260, 33, 520)]
)
def test_two_passes_give_the_bits_of_one(rows, columns, width):
    x1, x2, grad = (
        normal((rows, width)),
        normal((columns, width), seed=1),
        normal((rows, columns), seed=2),
    )
    x1[1], x2[3], grad[2, 5] = x2[0], 1e30, 1e-42
    distances = gradkit.cdist(x1, x2)
    arguments = operators["cdist_backward_both"], (grad, x1, x2, distances), (2.0,)
    with using_threads(1), taking_paths("quads", avoiding="two_passes"):
        together = call(*arguments)
    with using_machine(Machine(cache_bytes=1)), using_threads(3), taking_paths("two_passes"):
        assert_same_bits(call(*arguments), together)
