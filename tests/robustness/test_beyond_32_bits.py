"""More than 2^31 elements in each operator. Each test needs up to 9 GB.

The inputs are zero but for their far ends, and pages that were never written take no memory.
"""

import numpy as np
import pytest

import gradkit
from support import assert_same_bits, normal

pytestmark = pytest.mark.slow

WIDTH = 2**10
ROWS = 2**21 + 3


def zeros_but_for_the_end(*shape, seed=0):
    """float16, with its last two slices random."""
    array = np.zeros(shape, np.float16)
    array[-2:] = normal(array[-2:].shape, "float16", seed)
    return array


def assert_only_at_the_end(result, expected):
    assert expected.any()
    assert_same_bits(result[-len(expected) :], expected)
    rest = result[: -len(expected)].view(np.uint16)
    assert np.bitwise_or.reduce(rest, axis=None) & 0x7FFF == 0  # Zeros of either sign.


def test_grouped_bias_add():
    x, bias = zeros_but_for_the_end(ROWS, WIDTH), zeros_but_for_the_end(3, WIDTH, seed=1)
    result = gradkit.grouped_bias_add(x, bias, np.array([ROWS - 2, ROWS - 1, ROWS], np.int32))
    assert_only_at_the_end(result, gradkit.grouped_bias_add(x[-2:], bias[1:], [1, 2]))


@pytest.mark.parametrize(("rows", "width"), [(ROWS, WIDTH), (2**31 + 3, 1)])
def test_grouped_bias_add_grad(rows, width):
    grad = zeros_but_for_the_end(rows, width)
    assert_only_at_the_end(gradkit.grouped_bias_add_grad(grad, [5, rows - 1, rows]), grad[-2:])


def test_int32_counts_whose_total_is_beyond_int32():
    grad, counts = zeros_but_for_the_end(2**31 + 3, 1), np.array([5, 2**31 - 3, 1], np.int32)
    result = gradkit.grouped_bias_add_grad(grad, counts, group_idx_type="counts")
    assert_only_at_the_end(result, grad[-2:])


def test_swiglu():
    x = zeros_but_for_the_end(ROWS, 2 * WIDTH)
    assert_only_at_the_end(gradkit.swiglu(x), gradkit.swiglu(x[-2:]))


def test_swiglu_grad():
    grad, x = zeros_but_for_the_end(ROWS, WIDTH // 2), zeros_but_for_the_end(ROWS, WIDTH, seed=1)
    assert_only_at_the_end(gradkit.swiglu_grad(grad, x), gradkit.swiglu_grad(grad[-2:], x[-2:]))


def test_silu_mul():
    x = zeros_but_for_the_end(2**31 + 3)
    assert_only_at_the_end(gradkit.silu_mul(x, x), gradkit.silu_mul(x[-2:], x[-2:]))


def test_silu_mul_grad():
    x = zeros_but_for_the_end(2**31 + 3)
    ends = gradkit.silu_mul_grad(*[x[-2:]] * 3)
    for result, expected in zip(gradkit.silu_mul_grad(x, x, x), ends, strict=True):
        assert_only_at_the_end(result, expected)


def test_unfold():
    x = zeros_but_for_the_end(2**31 + 4)
    assert_same_bits(gradkit.unfold(x, 0, 4, 2)[-1], x[-4:])


def test_unfold_grad_along_one_long_dimension():
    size, step = WIDTH + 64, WIDTH
    windows = zeros_but_for_the_end(ROWS, size)
    result = gradkit.unfold_grad(windows, [(ROWS - 1) * step + size], 0, size, step)
    assert_only_at_the_end(result, gradkit.unfold_grad(windows[-2:], [step + size], 0, size, step))


def test_unfold_grad_over_many_rows():
    windows = zeros_but_for_the_end(ROWS, WIDTH // 2 - 1, 4)
    result = gradkit.unfold_grad(windows, (ROWS, WIDTH), 1, 4, 2)
    assert_only_at_the_end(result, gradkit.unfold_grad(windows[-2:], (2, WIDTH), 1, 4, 2))


def test_cdist_of_many_pairs():
    x1, x2 = zeros_but_for_the_end(ROWS, 2), np.zeros((WIDTH, 2), np.float16)
    assert_only_at_the_end(gradkit.cdist(x1, x2), gradkit.cdist(x1[-2:], x2))


def test_cdist_of_many_coordinates():
    x1, x2 = zeros_but_for_the_end(ROWS, WIDTH), np.zeros((1, WIDTH), np.float16)
    assert_only_at_the_end(gradkit.cdist(x1, x2, 1), gradkit.cdist(x1[-2:], x2, 1))


@pytest.mark.parametrize(("others", "width"), [(WIDTH, 2), (1, WIDTH)])
def test_cdist_backward(others, width):
    grad, x1 = zeros_but_for_the_end(ROWS, others), zeros_but_for_the_end(ROWS, width, seed=1)
    x2, distances = (
        normal((others, width), "float16", 2),
        np.broadcast_to(np.float16(3), grad.shape),
    )
    result = gradkit.cdist_backward(grad, x1, x2, distances)
    assert_only_at_the_end(result, gradkit.cdist_backward(grad[-2:], x1[-2:], x2, distances[-2:]))
