"""cdist where a plain formula overflows, underflows or cancels."""

import math

import numpy as np
import pytest

import gradkit
from gradkit import reference
from support import DTYPES, ORDERS, assert_same_bits, assert_within_bound, normal

EVERY_ORDER = (0.1, 0.25, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 4, 5, 10, 50, 333.3, 1000, math.inf)

# Narrow and wide points take different loops.
WIDTHS = (3, 37)


def check(x1, x2, p, grad=None, distances=None):
    """Both directions keep the bound. Returns the distances and the gradient."""
    result = gradkit.cdist(x1, x2, p)
    assert_within_bound("cdist", result, x1, x2, p)
    if grad is None:
        grad = normal(result.shape, result.dtype, 9)
    args = grad, x1, x2, result if distances is None else distances, p
    gradient = gradkit.cdist_backward(*args)
    assert_within_bound("cdist_backward", gradient, *args)
    return result, gradient


def of_size(powers_of_ten, shape, dtype, seed=0):
    """Values of either sign, within a factor of two below the given powers of ten."""
    random = np.random.default_rng(seed)
    values = random.choice([-1, 1], shape) * random.uniform(0.5, 1, shape)
    return (values * 10.0 ** np.asarray(powers_of_ten)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("p", EVERY_ORDER)
class TestRange:
    def test_every_scale_of_difference(self, p, dtype):
        scales = np.linspace(-30, 30, 25)[:, None, None]
        for width in WIDTHS:
            check(
                of_size(scales, (25, 2, width), dtype), of_size(scales, (25, 3, width), dtype, 1), p
            )

    def test_ordinary_and_extreme_pairs_side_by_side(self, p, dtype):
        random = np.random.default_rng(0)
        for width in WIDTHS:
            scales1, scales2 = (random.choice([-30, -21, 0, 0, 19, 25], (n, 1)) for n in (9, 19))
            check(of_size(scales1, (9, width), dtype), of_size(scales2, (19, width), dtype, 1), p)

    def test_coordinates_of_very_different_sizes(self, p, dtype):
        random = np.random.default_rng(0)
        for width in WIDTHS:
            scales = random.uniform(-30, -5, (60, 1)) + random.uniform(0, 35, (60, width))
            check(of_size(scales, (60, width), dtype), np.zeros((1, width), dtype), p)

    def test_tiny_and_huge_gradients(self, p, dtype):
        """One term for each output, so that no larger term hides its error."""
        random = np.random.default_rng(0)
        for width in WIDTHS:
            scales = (
                random.uniform(-30, 20, (120, 1)) + random.uniform(0, 8, (120, width)) ** 3 / 64
            )
            grad = of_size(random.uniform(-37, 38, (120, 1)), (120, 1), dtype)
            check(of_size(scales, (120, width), dtype), np.zeros((1, width), dtype), p, grad)

    def test_the_given_distance_is_used(self, p, dtype):
        random = np.random.default_rng(0)
        reach = min(30, 60 / p)
        for width in WIDTHS:
            scales = random.uniform(-reach, reach, (60, 1))
            grad = of_size(random.uniform(-30, 30, (60, 1)), (60, 1), dtype)
            x1, x2 = of_size(0, (60, width), dtype), np.zeros((1, width), dtype)
            check(x1, x2, p, grad, abs(of_size(scales, (60, 1), dtype)))


@pytest.mark.parametrize("p", [0.1, 0.3, 0.7, 0.999, 1.001, 1.7, 2.5, 3.9, 4, 4.001])
class TestFloat32Powers:
    """One term for each output, over all of the tables and the polynomial that make a power."""

    @pytest.mark.parametrize("exponent_of_grad", [-100, 0, 100])
    def test_every_exponent(self, p, exponent_of_grad):
        exponents = np.arange(-149, 127)[:, None]
        grad = np.full(exponents.shape, 2.0**exponent_of_grad, np.float32)
        for width in WIDTHS:
            x1 = np.ldexp(1 + of_size(0, (len(grad), width), "float64") / 2, exponents)
            x1, x2 = x1.astype(np.float32), np.zeros((1, width), np.float32)
            distances = np.abs(x1).max(1, keepdims=True)
            args = grad, x1, x2, distances, p
            assert_within_bound("cdist_backward", gradkit.cdist_backward(*args), *args)
        check(x1[:, :1], x2[:, :1], p)

    def test_every_part_of_the_mantissa(self, p):
        """A power leaves most of the bound to the sum that it goes into."""
        x1 = np.linspace(1, 2, 4097, dtype=np.float32)[:, None]
        origin, ones = np.zeros((1, 1), np.float32), np.ones_like(x1)
        tolerance = 12 * max(p, 1 / p) * 2.0**-24
        exact = x1.astype(np.float64) ** (float(np.float32(p)) - 1)
        gradient = gradkit.cdist_backward(ones, x1, origin, ones, p)
        np.testing.assert_allclose(gradient, exact, rtol=tolerance)
        np.testing.assert_allclose(gradkit.cdist(x1, origin, p), x1, rtol=tolerance)


@pytest.mark.parametrize("p", EVERY_ORDER)
def test_float64_has_its_own_range(p):
    scales = np.linspace(-290, 290, 21)[:, None, None]
    grad = of_size(np.random.default_rng(0).uniform(-290, 290, (21, 2, 1)), (21, 2, 1), "float64")
    for width in WIDTHS:
        check(of_size(scales, (21, 2, width), "float64"), np.zeros((1, width)), p, grad)


@pytest.mark.parametrize("p", EVERY_ORDER)
def test_every_finite_float16(p):
    scales = np.random.default_rng(0).uniform(-7.5, 4.8, (40, 1))
    for width in WIDTHS:
        check(
            of_size(scales, (40, width), "float16"), of_size(scales, (40, width), "float16")[:5], p
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("p", [0.5, 1, 2, 3])
@pytest.mark.parametrize("width", [2, 16, 40])
class TestCancellation:
    @pytest.mark.parametrize("offset", [3, 30, 1e4])
    def test_points_far_from_the_origin(self, dtype, p, width, offset):
        check(normal((9, width), dtype) + offset, normal((40, width), dtype, 1) + offset, p)

    def test_near_duplicates_among_ordinary_points(self, dtype, p, width):
        x2 = normal((33, width), dtype)
        gaps = np.geomspace(np.finfo(dtype).eps, 1, 33)[:, None]
        x1 = (x2 + gaps * normal(x2.shape, "float64", 1)).astype(dtype)
        check(x1, x2, p, np.eye(33, dtype=dtype))

    def test_a_coordinate_in_which_points_hardly_differ(self, dtype, p, width):
        x1, x2 = normal((9, width), dtype), normal((40, width), dtype, 1)
        for x in (x1, x2):
            x[:, 0] = 1 + x[:, 0] / 1000
        check(x1, x2, p)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("p", ORDERS)
class TestTable:
    def test_a_point_is_at_exactly_zero_from_itself(self, p, dtype):
        for width in WIDTHS:
            x = normal((20, width), dtype, scale=10)
            distances, gradient = check(x, x, p, np.eye(20, dtype=dtype))
            assert not distances.diagonal().any()
            assert not gradient.any()

    def test_zeros_and_ties_on_a_lattice(self, p, dtype):
        random = np.random.default_rng(0)
        for width in WIDTHS:
            x1, x2 = (random.integers(-1, 2, (n, width)).astype(dtype) for n in (7, 20))
            check(x1, x2, p)

    def test_a_given_distance_of_zero(self, p, dtype):
        for width in WIDTHS:
            x1, x2 = normal((5, width), dtype), normal((20, width), dtype, 1)
            distances = gradkit.cdist(x1, x2, p)
            distances[0], distances[:, ::3] = 0, -0.0
            check(x1, x2, p, distances=distances)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("p", [*ORDERS, 50])
def test_16_bit_points_with_float32_distances(p, dtype):
    for width in WIDTHS:
        x1, x2 = normal((2, 5, width), dtype), normal((20, width), dtype, 1)
        distances = gradkit.cdist(x1, x2, p, out=np.empty((2, 5, 20), np.float32))
        assert_same_bits(distances, gradkit.cdist(x1.astype("float32"), x2.astype("float32"), p))
        check(x1, x2, p, distances=distances)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, math.inf])
@pytest.mark.parametrize(
    ("dtype", "large"), [("float16", 6e4), ("float32", 3e38), ("float64", 1e308)]
)
def test_a_distance_too_large_is_infinite(p, dtype, large):
    for width in WIDTHS:
        x = np.full((1, width), large, dtype)
        assert gradkit.cdist(x, -x, p) == math.inf


def test_a_subnormal_gradient_times_a_weight_beyond_twice_the_range():
    x1, x2 = np.full((1, 1), 2.0**90, np.float32), np.zeros((1, 1), np.float32)
    check(x1, x2, 4, np.full((1, 1), 2.0**-145, np.float32), np.ones((1, 1), np.float32))


@pytest.mark.parametrize(("dtype", "p"), [("float32", 1e30), ("float64", 1e308)])
@pytest.mark.parametrize("width", WIDTHS)
def test_a_huge_order_has_the_gradient_of_the_largest_difference(width, dtype, p):
    x1, x2, grad = normal((5, width), dtype), normal((7, width), dtype, 1), normal((5, 7), dtype, 2)
    distances, gradient = check(x1, x2, p, grad)
    assert_same_bits(distances, gradkit.cdist(x1, x2, math.inf))
    assert_within_bound("cdist_backward", gradient, grad, x1, x2, distances, math.inf)


def test_each_tie_gets_all_of_the_gradient():
    x1, x2 = np.array([[2, -2, 1, 2]], np.float32), np.array([[0, 0, 0, 1e-9]], np.float32)
    _, gradient = check(x1, x2, math.inf, np.full((1, 1), 3, np.float32))
    assert gradient.tolist() == [[3, -3, 0, 3]]


def test_a_distance_in_the_compute_type_is_taken_as_the_maximum():
    x1, x2 = np.array([[3, -2, 1]], np.float16), np.zeros((1, 3), np.float16)
    grad, two = np.ones((1, 1), np.float16), np.full((1, 1), 2, np.float32)
    assert gradkit.cdist_backward(grad, x1, x2, two, math.inf).tolist() == [[0, -1, 0]]
    assert gradkit.cdist_backward(grad, x1, x2, grad, math.inf).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize(
    ("p", "rounded"), [(1e-60, 0), (-0.0, 0), (1 + 1e-9, 1), (2 + 1e-9, 2), (1e60, math.inf)]
)
def test_p_is_rounded_to_the_compute_type(p, rounded):
    x1, x2 = normal((5, 7)), normal((6, 7), seed=1)
    assert_same_bits(check(x1, x2, p), check(x1, x2, rounded))


def test_broadcasting_sums_over_the_batches_that_x1_lacks():
    x1, x2, grad = normal((2, 1, 4, 5)), normal((3, 6, 5), seed=1), normal((2, 3, 4, 6), seed=2)
    distances, gradient = check(x1, x2, 2, grad)
    each = reference.cdist_backward(grad, np.broadcast_to(x1, (2, 3, 4, 5)), x2, distances)
    np.testing.assert_allclose(gradient, each.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("p", [2.0**-12, 1e-8, 1e-30])
@pytest.mark.parametrize("width", [2, 40, 600])
def test_at_a_vanishing_p_a_lone_difference_is_the_distance(width, p, dtype):
    x1 = np.zeros((4, width))
    x1[0, 0], x1[1, -1], x1[2, [0, -1]] = 3, -0.25, (2.0**-14, 2.0**-14)
    x1, x2 = x1.astype(normal((), dtype).dtype), np.zeros_like(normal((1, width), dtype))
    distances = gradkit.cdist(x1, x2, p)
    assert distances.astype(float).ravel().tolist() == [3, 0.25, math.inf, 0]
    gradient = gradkit.cdist_backward(np.ones_like(distances[:2]), x1[:2], x2, distances[:2], p)
    assert_same_bits(gradient, np.sign(x1[:2]))
    x1[0, -1] = math.nan
    assert np.isnan(gradkit.cdist(x1, x2, p)[0, 0])


@pytest.mark.parametrize("p", [0.11, 0.13, 0.2, 0.3, 0.35, 0.45, 0.49, 0.7])
@pytest.mark.parametrize(("width", "columns"), [(2, 1), (2, 40), (20, 3)])
@pytest.mark.parametrize("grad", [1.0, 1e-310])
def test_float64_terms_whose_ratio_spans_the_whole_range(grad, width, columns, p):
    x1, x2 = np.zeros((1, width)), np.zeros((columns, width))
    x1[0, :2] = 1e150, 1e-150
    distances = gradkit.cdist(x1, x2, p)
    grad = np.full_like(distances, grad)
    gradient = gradkit.cdist_backward(grad, x1, x2, distances, p)
    assert_within_bound("cdist_backward", gradient, grad, x1, x2, distances, p)
