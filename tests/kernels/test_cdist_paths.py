"""cdist's paths and tiles: each is within the bound, and agrees with the others bit for bit."""

import math

import numpy as np
import pytest

import gradkit
from gradkit._frameworks import call
from gradkit._native import available_isas, operators
from support import (
    Machine,
    assert_same_bits,
    assert_within_bound,
    normal,
    taking_paths,
    using_isa,
    using_machine,
    using_threads,
)

ORDERS = [0, 0.5, 1, 1.5, 1.7, 2, 3, 4.5, math.inf]


def everything(grad, x1, x2, p):
    distances = gradkit.cdist(x1, x2, p)
    both = call(operators["cdist_backward_both"], (grad, x1, x2, distances), (float(p),))
    assert_same_bits(gradkit.cdist_backward(grad, x1, x2, distances, p), both[0])
    return distances, *both


def problem(batch, rows, columns, width, dtype):
    """Ordinary values, but for some equal points, huge ones and gradients that underflow."""
    generator = np.random.default_rng([rows, columns, width])
    x1, x2, grad = (
        generator.standard_normal((*batch, *shape))
        for shape in [(rows, width), (columns, width), (rows, columns)]
    )
    limits = np.finfo(dtype)
    x1.reshape(-1, width)[0] = x2.reshape(-1, width)[0]
    x1.reshape(-1, width)[5::7] *= float(limits.max) ** 0.6
    grad.reshape(-1, columns)[2::5] *= float(limits.smallest_subnormal)
    return grad.astype(dtype), x1.astype(dtype), x2.astype(dtype)


@pytest.mark.parametrize("p", ORDERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize(
    "shape", [(1, 1, 130), (1, 1, 97), (2, 3, 33), (8, 8, 3), (31, 2, 1), (1, 31, 5)]
)
def test_many_tiny_batches_have_the_bits_of_each_alone(shape, dtype, p):
    grad, x1, x2 = problem((3, 7), *shape, dtype)
    x2[1, 1, 0, 0] = math.nan
    together = everything(grad, x1, x2, p)
    unfoldable = everything(*(np.asfortranarray(array) for array in (grad, x1, x2)), p)
    for result, other in zip(together, unfoldable, strict=True):
        assert_same_bits(result, other)
    for batch in np.ndindex(3, 7):
        for result, alone in zip(
            together, everything(grad[batch], x1[batch], x2[batch], p), strict=True
        ):
            assert_same_bits(result[batch], alone)


@pytest.mark.parametrize("p", ORDERS)
@pytest.mark.parametrize(
    ("batch", "shape"),
    [
        ((300,), (3, 2, 3)),  # several tiles of batches
        ((), (3, 4700, 3)),  # pair lanes, several runs and tiles of columns
        ((), (4700, 3, 2)),  # pair lanes, with x1 in the lanes
        ((), (600, 2, 16)),  # coordinate lanes, tall tiles written in place
        ((), (2, 600, 16)),  # coordinate lanes, columns read in place
        ((), (37, 70, 270)),  # several panels of coordinates
        ((), (9, 33, 2000)),  # one tile of pairs, cut up for the threads
    ],
)
def test_each_tiling_is_within_the_bound_and_keeps_a_row_to_itself(batch, shape, p):
    grad, x1, x2 = problem(batch, *shape, np.float32)
    distances, x1_grad, x2_grad = everything(grad, x1, x2, p)
    assert_within_bound("cdist", distances, x1, x2, p)
    assert_within_bound("cdist_backward", x1_grad, grad, x1, x2, distances, p)
    swapped = grad.swapaxes(-1, -2), x2, x1, distances.swapaxes(-1, -2), p
    assert_within_bound("cdist_backward", x2_grad, *swapped)
    for row in range(min(shape[0], 13)):
        only = np.s_[..., row : row + 1, :]
        alone = everything(grad[only], x1[only], x2, p)
        assert_same_bits(alone[0], distances[only])
        assert_same_bits(alone[1], x1_grad[only])


@pytest.mark.parametrize("p", ORDERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize(
    ("batch", "shape"), [((), (128, 128, 3)), ((2,), (130, 515, 1)), ((), (131, 2600, 4))]
)
def test_transposed_pairs_in_pair_lanes_give_the_same_bits(batch, shape, dtype, p):
    grad, x1, x2 = problem(batch, *shape, dtype)
    distances = gradkit.cdist(x1, x2, p)
    x1[..., 1, 0], x1[..., 3, 0] = math.inf, math.nan
    expected = gradkit.cdist_backward(grad, x1, x2, distances, p)
    grad, distances = (
        array.swapaxes(-1, -2).copy().swapaxes(-1, -2) for array in (grad, distances)
    )
    for threads in (1, 3):
        with using_threads(threads):
            assert_same_bits(gradkit.cdist_backward(grad, x1, x2, distances, p), expected, threads)


@pytest.mark.parametrize("p", [0.5, 0.9])
@pytest.mark.parametrize("batch", [(), (20,)])
@pytest.mark.parametrize("shape", [(5, 40, 16), (5, 40, 3), (2, 2, 3)])
def test_normal_points_that_differ_by_a_subnormal(batch, shape, p):
    grad, x1, x2 = problem(batch, *shape, np.float32)
    x1[..., 1], x2[..., 1] = 2.0**-120, 2.0**-120 + 2.0**-140
    distances, x1_grad, _ = everything(grad, x1, x2, p)
    assert_within_bound("cdist_backward", x1_grad, grad, x1, x2, distances, p)


def test_a_distance_from_subnormal_differences_alone_keeps_their_roots():
    x1 = np.full((9, 256), 2.0**-130, np.float32)
    distances = gradkit.cdist(x1, np.zeros((40, 256), np.float32), 0.5)
    np.testing.assert_allclose(distances, 256**2 * 2.0**-130, rtol=2**-20)


def test_roots_at_p_one_half_are_within_a_few_roundoffs_at_every_exponent():
    bits = np.arange(1, 0x7F800000, 4099, dtype=np.uint32)
    x1, x2 = bits.view(np.float32)[:, None], np.zeros((1, 1), np.float32)
    ones, exact = np.ones_like(x1), x1.astype(np.float64)
    gradient = gradkit.cdist_backward(ones, x1, x2, ones, 0.5)
    np.testing.assert_allclose(gradient, exact**-0.5, rtol=4 * 2**-24)
    np.testing.assert_allclose(gradkit.cdist(x1, x2, 0.5), exact, rtol=10 * 2**-24)


@pytest.mark.parametrize("isa", available_isas())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [3, 20])
def test_signs_are_exact_for_every_class_of_difference(width, dtype, isa):
    limits = np.finfo(dtype)
    for size in (limits.smallest_subnormal, limits.smallest_normal, 1, 1.5, limits.max):
        x1, x2 = np.zeros((9, width), dtype), np.zeros((40, width), dtype)
        x1[:, :3] = size, -size, -0.0
        grad = np.full((9, 40), 3, dtype)
        signs = np.zeros_like(x1)
        signs[:, :2] = 120, -120
        for p, distance, expected in [
            (1, size, signs),
            (math.inf, size, signs),
            *((math.inf, other, np.zeros_like(x1)) for other in (0, -size, 2, math.inf)),
        ]:
            with using_isa(isa):
                result = gradkit.cdist_backward(grad, x1, x2, np.full_like(grad, distance), p)
            assert_same_bits(result, expected)


@pytest.mark.parametrize("isa", available_isas())
@pytest.mark.parametrize("p", [0.5, 1.7, 2, math.inf])
def test_rows_have_the_same_bits_in_a_group_of_any_size(p, isa):
    grad, x1, x2 = normal((15, 40)), normal((15, 40)), normal((40, 40))
    with using_isa(isa):
        distances, x1_grad, _ = everything(grad, x1, x2, p)
        for rows in range(1, 15):
            fewer = everything(grad[-rows:], x1[-rows:], x2, p)
            assert_same_bits(fewer[0], distances[-rows:])
            assert_same_bits(fewer[1], x1_grad[-rows:])


@pytest.mark.parametrize("width", [16, 24, 48])
@pytest.mark.parametrize("misalignment", [0, 4, 32])
def test_a_gradient_too_large_for_the_cache_has_the_bits_of_its_parts(width, misalignment):
    rows = (9 << 20) // (4 * width) + 3
    grad, x1, x2 = normal((rows, 2)), normal((rows, width)), normal((2, width))
    distances = gradkit.cdist(x1, x2)
    memory = np.full(x1.nbytes + 256, 0xFF, np.uint8)
    start = 64 + -memory.ctypes.data % 64 + misalignment
    out = memory[start : start + x1.nbytes].view(np.float32).reshape(x1.shape)
    gradkit.cdist_backward(grad, x1, x2, distances, out=out)
    for part in (np.s_[: rows // 2], np.s_[rows // 2 :]):
        assert_same_bits(
            out[part], gradkit.cdist_backward(grad[part], x1[part], x2, distances[part])
        )
    out.view(np.uint8)[...] = 0xFF
    assert (memory == 0xFF).all()


# Each forward path, and a call that takes it: the batch, P, Q, M and p.
FORWARD_PATHS = {
    "batched": ((40,), 3, 4, 3, 2),
    "differences": ((), 20, 40, 63, 2),
    "products": ((), 20, 40, 64, 2),
    "swapped": ((), 40, 5, 3, 1),
    "unpacked": ((), 2, 64, 16, 1),
    "tabled": ((), 20, 40, 7, 1.7),
}
BACKWARD_PATHS = {
    "batched": ((40,), 3, 4, 3, 2),
    "coordinate_lanes": ((), 20, 40, 5, 2),
    "pair_lanes": ((), 20, 40, 4, 2),
    "quads": ((), 20, 40, 64, 2),
    "swapped": ((), 40, 20, 3, 2),
    "dealt": ((), 130, 140, 3, 2),
    "split_sums": ((), 1, 5000, 8, 2),
    "streamed": ((), 100, 2, 16, 2),
    "tabled": ((), 20, 40, 7, 1.7),
    "zeros": ((), 20, 40, 7, 0),
    "maxima_again": ((), 20, 40, 7, math.inf),
}


@pytest.mark.parametrize("path", operators["cdist"].paths.split())
def test_each_forward_path_is_reached_and_within_the_bound(path):
    *shape, p = FORWARD_PATHS[path]
    _, x1, x2 = problem(*shape, np.float32)
    with taking_paths(path):
        distances = gradkit.cdist(x1, x2, p)
    assert_within_bound("cdist", distances, x1, x2, p)


@pytest.mark.parametrize("path", operators["cdist_backward"].paths.split())
def test_each_backward_path_is_reached_and_within_the_bound(path):
    *shape, p = BACKWARD_PATHS[path]
    grad, x1, x2 = problem(*shape, np.float16 if path == "maxima_again" else np.float32)
    distances = gradkit.cdist(x1, x2, p)
    if path == "dealt":
        grad, distances = np.asfortranarray(grad), np.asfortranarray(distances)
    with using_threads(3), using_machine(Machine(cache_bytes=1)), taking_paths(path):
        gradient = gradkit.cdist_backward(grad, x1, x2, distances, p)
    assert_within_bound("cdist_backward", gradient, grad, x1, x2, distances, p)
