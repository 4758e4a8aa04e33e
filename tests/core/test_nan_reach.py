"""A NaN reaches every output whose formula reads it, and no other."""

import math

import numpy as np
import pytest

import gradkit
from support import DTYPES, ORDERS, as_tuple, assert_same_bits, assert_within_bound, cases, normal


@pytest.mark.parametrize("case", cases(), ids=str)
def test_one_bad_value_anywhere(case):
    """The other outputs keep their bits, since no guard looks beyond its own pair."""
    random = np.random.default_rng(0)
    dtype = DTYPES[cases().index(case) // 2 % len(DTYPES)]
    args = case.args(dtype)
    clean = as_tuple(case.run(args))
    for array in args:
        if not isinstance(array, np.ndarray) or array.dtype != dtype or array.size == 0:
            continue
        for value in (math.nan, -math.nan, math.inf):
            place = np.unravel_index(random.integers(array.size), array.shape)
            before, array[place] = array[place], value
            result = case.run(args)
            assert_within_bound(case.name, result, *args, **case.kwargs)
            if math.isnan(value) and case.name != "cdist_backward":
                for dirty, expected in zip(as_tuple(result), clean, strict=True):
                    untouched = ~np.isnan(dirty)
                    assert_same_bits(dirty[untouched], expected[untouched])
            array[place] = before


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("p", ORDERS)
@pytest.mark.parametrize("width", [3, 37])
def test_a_nan_coordinate_through_both_directions(width, p, dtype):
    x1, x2 = normal((width + 2, width), dtype), normal((5, width), dtype, 1)
    x1[range(width), range(width)] = math.nan
    distances = gradkit.cdist(x1, x2, p)
    assert np.isnan(distances[:width]).all()
    assert_same_bits(distances[width:], gradkit.cdist(x1[width:], x2, p))
    args = np.ones_like(distances), x1, x2, distances, p
    assert_within_bound("cdist_backward", gradkit.cdist_backward(*args), *args)


@pytest.mark.parametrize("p", ORDERS[1:])
def test_an_infinite_coordinate_does_not_hide_a_nan(p):
    x1 = np.array([[math.inf, 1, 2], [math.inf, math.nan, 2], [math.nan, 1, math.inf]], np.float32)
    distances = gradkit.cdist(x1, np.zeros((1, 3), np.float32), p)
    np.testing.assert_array_equal(distances, [[math.inf], [math.nan], [math.nan]])


@pytest.mark.parametrize("p", [1, math.inf])
def test_a_nan_gradient_times_a_zero_sign(p):
    zero, nan = np.zeros((1, 1), np.float32), np.full((1, 1), math.nan, np.float32)
    assert np.isnan(gradkit.cdist_backward(nan, zero, zero, zero, p))


def test_ups_gradient_does_not_read_up():
    one, nan = np.ones(1, np.float32), np.full(1, math.nan, np.float32)
    assert np.isnan(gradkit.silu_mul_grad(one, one, nan)).tolist() == [[True], [False]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_padding_is_copied_bit_for_bit(dtype):
    x = normal((4, 19), dtype)
    x[2:, :3] = -0.0, math.nan, math.inf
    result = gradkit.grouped_bias_add(x, normal((1, 19), dtype), [2], padded=True)
    assert result[2:].tobytes() == x[2:].tobytes()
