"""Small inputs that are easy to get wrong, with values that come from the definitions."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradkit
from support import assert_same_bits, normal


def distances_and_gradient(x1, x2, p=2.0, dtype="float32"):
    x1, x2 = np.array(x1, dtype), np.array(x2, dtype)
    distances = gradkit.cdist(x1, x2, p)
    return distances, gradkit.cdist_backward(np.ones_like(distances), x1, x2, distances, p)


def test_many_points_far_from_the_origin():
    distances, gradient = distances_and_gradient([[4096, 4096]] * 26, [[4096.75, 4097]])
    assert (distances == 1.25).all()
    assert_allclose(gradient, [[-0.6, -0.8]] * 26, rtol=1e-6)


def test_points_against_themselves():
    x = normal((32, 64))
    distances, gradient = distances_and_gradient(x, x)
    assert not distances.diagonal().any()
    assert np.isfinite(gradient).all()


def test_squares_beyond_float16():
    distances, gradient = distances_and_gradient([[300, 400]], [[0, 0]], dtype="float16")
    assert distances == 500
    assert_same_bits(gradient, np.array([[0.6, 0.8]], np.float16))


def test_powers_beyond_float32():
    distances, gradient = distances_and_gradient([[6, 7, 1]], [[0, 0, 0]], 50)
    assert_allclose(distances, 7.000063, rtol=1e-6)
    assert_allclose(gradient, [[5.241e-4, 0.99956, 0]], rtol=1e-4, atol=1e-38)


@pytest.mark.parametrize("scale", [1e19, 1e-24])
def test_squares_beyond_float32(scale):
    distances, gradient = distances_and_gradient([[3 * scale, 4 * scale]], [[0, 0]])
    assert_allclose(distances, 5 * scale, rtol=1e-6)
    assert_allclose(gradient, [[0.6, 0.8]], rtol=1e-6)


def test_a_zero_difference_below_p_one():
    _, gradient = distances_and_gradient([[0, 3, -4]], [[0, 0, 0]], 0.5)
    assert_allclose(gradient, [[0, 2.1547, -1.8660]], rtol=1e-4)


def test_a_nan_is_the_maximum():
    distances, gradient = distances_and_gradient([[math.nan, 1, 2]], [[0, 0, 0]], math.inf)
    assert np.isnan(distances).all()
    assert np.isnan(gradient).all()


def test_a_sum_beyond_bfloat16s_precision():
    assert gradkit.grouped_bias_add_grad(np.ones((1000, 1), "bfloat16"), [1000]) == 1000


def test_a_sum_beyond_float32s_precision():
    result = gradkit.grouped_bias_add_grad(np.full((100_000, 1), 0.1, np.float32), [100_000])
    assert_allclose(result, 10_000, rtol=65 * 2.0**-24)


def test_a_nan_in_the_padding():
    rows = np.array([[1], [2], [3], [math.nan]], np.float32)
    assert gradkit.grouped_bias_add_grad(rows, [1, 3], padded=True).tolist() == [[1], [5]]


def test_empty_groups_into_a_dirty_output():
    rows, out = np.arange(1, 6, dtype=np.float32)[:, None], np.full((4, 1), math.nan, np.float32)
    gradkit.grouped_bias_add_grad(rows, [2, 2, 5, 5], out=out)
    assert out.tolist() == [[3], [0], [12], [0]]


def test_more_windows_than_bfloat16_can_count():
    result = gradkit.unfold_grad(np.ones((701, 300), "bfloat16"), [1000], 0, 300, 1)
    assert result.max() == 300


def test_one_window_too_few():
    with pytest.raises(ValueError, match=r"\(3, 2\); expected \(4, 2\)"):
        gradkit.unfold_grad(np.ones((3, 2), np.float32), [5], 0, 2, 1)


def test_a_product_beyond_float16():
    gradient = gradkit.swiglu_grad(np.array([300], np.float16), np.array([-8, 300], np.float16))
    assert gradient[0] == -211.25


def test_together_and_one_at_a_time():
    grad, x = normal((4096, 1)), normal((4096, 2), seed=1, scale=3)
    apart = np.array([gradkit.swiglu_grad(*row) for row in zip(grad, x, strict=True)])
    assert_same_bits(gradkit.swiglu_grad(grad, x), apart)
    assert_same_bits(gradkit.swiglu_grad(grad.T.copy(), x.T.copy(), 0).T, apart)


def test_two_backward_passes_through_shared_inputs():
    value, one = np.exp(np.full(1, 0.5, np.float32)), np.ones(1, np.float32)
    for _ in range(2):
        assert_allclose(sum(gradkit.silu_mul_grad(one, value, value)) * value, 5.165983, rtol=1e-6)
