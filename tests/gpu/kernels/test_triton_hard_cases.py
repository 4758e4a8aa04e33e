"""Inputs that other libraries get wrong, and the edges of the range."""

import math
from decimal import Decimal

import numpy as np
import pytest
import torch
from triton_device import INTERPRETED, checked, on_device, slow_without_gpu, tensor

import gradkit
from gradkit import reference
from support import DTYPES, ORDERS, normal, to_numpy

NAN, INF = math.nan, math.inf


def distances_and_gradient(x1, x2, p, grad=None):
    """Both checked against the bound. The gradient is given the reference's distances."""
    distances = checked("cdist", x1, x2, p)
    with np.errstate(over="ignore"):
        given = reference.cdist(x1, x2, p).astype(x1.dtype)
    grad = np.ones_like(given) if grad is None else grad
    return to_numpy(distances), to_numpy(checked("cdist_backward", grad, x1, x2, given, p))


@pytest.mark.parametrize(
    ("dtype", "p", "x1", "x2", "distance", "gradient"),
    [
        ("float32", 2, (4096, 4096), (4096.75, 4097), 1.25, (-0.6, -0.8)),
        ("float16", 2, (300, 400), (0, 0), 500, (0.6, 0.8)),
        ("float32", 50, (6, 7, 1), (0, 0, 0), 7.000063, (5.241e-4, 0.99956, 0)),
        ("float32", 2, (3e19, 4e19), (0, 0), 5e19, (0.6, 0.8)),
        ("float32", 2, (3e-24, 4e-24), (0, 0), 5e-24, (0.6, 0.8)),
        ("float32", 0.5, (0, 3, -4), (0, 0, 0), 13.9282, (0, 2.1547, -1.8660)),
        ("float32", INF, (NAN, 1, 2), (0, 0, 0), NAN, (NAN, NAN, NAN)),
        ("float32", INF, (-NAN, 1, 2), (0, 0, 0), NAN, (NAN, NAN, NAN)),
        ("bfloat16", INF, (1, -1, 0.5), (2**-10, -(2**-10), 0), 1, (1, -1, 0)),
    ],
)
def test_one_pair(dtype, p, x1, x2, distance, gradient):
    found, slope = distances_and_gradient(np.array([x1], dtype), np.array([x2], dtype), p)
    np.testing.assert_allclose(found.astype(float), [[distance]], rtol=1e-5)
    np.testing.assert_allclose(slope.astype(float), [gradient], rtol=1e-3, atol=1e-30)


@pytest.mark.parametrize("p", ORDERS)
def test_a_point_is_at_distance_zero_from_itself(p):
    x = normal((9, 16)) + 1000
    distances, gradient = distances_and_gradient(x, x, p)
    assert not distances.diagonal().any()
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize(
    ("a", "b"), [(0, 1e-30), (1e-30, 0), (2**-26, 2**-26 + 2**-49), (2**-27, 2**-27 + 2**-50)]
)
def test_a_sum_that_underflows_is_not_taken_for_equal_points(a, b, p):
    x1, x2 = np.ones((2, 1, 20), np.float32)
    x1[0, -1], x2[0, -1] = a, b
    assert checked("cdist", x1, x2, p).item() > 0


@pytest.mark.parametrize(("dtype", "decades"), [("float32", 30), ("float64", 290)])
@pytest.mark.parametrize("p", [0.1, 0.3, 0.5, 0.9, 1.1, 1.5, 1.7, 2, 2.1, 3, 4, 50, 1000])
def test_nothing_leaves_the_range_on_the_way(p, dtype, decades):
    """Each batch is one pair, so that no large term hides a wrong small one."""
    random = np.random.default_rng(0)
    shape = (32, 1, 4)
    largest = random.uniform(-decades, decades, (32, 1, 1))
    spread = random.choice([0.01, 1, 1.2 * decades], (32, 1, 1)) * random.uniform(0, 1, shape)
    differences = 10 ** np.maximum(largest - spread, -decades) * random.choice([-1, 1], shape)
    grad = 10 ** random.uniform(-decades, decades, (32, 1))
    x1 = differences.astype(dtype)[:, 0]
    distances_and_gradient(x1, np.zeros((1, 4), dtype), p, grad.astype(dtype))


def each_in_a_program(differences, grad, p):
    """One pair that needs the careful terms gives them to its tile, but not to other batches."""
    x1 = differences[:, None, :]
    distances_and_gradient(x1, np.zeros_like(x1), p, grad[:, None, None])


@pytest.mark.parametrize(
    ("p", "difference", "grad"),
    [
        (1, 1e-45, 1e-30),
        (1, 1, 1e30),
        (2, 1e30, 1e-35),
        (3, 1e20, 1e-25),
        (1.7, 1e30, 1),
        (1.7, 1e-20, 1),
    ],
)
def test_a_weight_beyond_the_range(p, difference, grad):
    each_in_a_program(np.float32([[difference, -difference]]), np.float32([grad]), p)


@slow_without_gpu
@pytest.mark.parametrize(("dtype", "decades"), [("float32", 36), ("float64", 305)])
@pytest.mark.parametrize("p", [0.1, 0.5, 0.9, 1, 1.1, 1.5, 1.7, 2, 3, 4, 50, INF])
def test_quick_terms_are_used_only_where_they_hold(p, dtype, decades):
    random, count = np.random.default_rng(1), 64 if INTERPRETED else 20_000
    largest = random.uniform(-decades, decades - 7, (count, 1))
    spread = random.choice([0.01, 1, decades - 7], (count, 1)) * random.uniform(0, 1, (count, 4))
    signs = random.choice([-1, 0, 1], (count, 4), p=[0.45, 0.1, 0.45])
    differences = 10 ** np.maximum(largest - spread, -decades) * signs
    grad = 10 ** random.uniform(-decades, decades, count)
    each_in_a_program(differences.astype(dtype), grad.astype(dtype), p)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("p", ORDERS)
def test_subnormal_and_huge_differences(p, dtype):
    limits = np.finfo(dtype)
    scales = np.array([limits.smallest_subnormal, limits.tiny / 64, limits.tiny, limits.max / 32])
    distances_and_gradient(
        scales[:, None] * np.array([3, -4, 0], dtype), np.zeros((1, 3), dtype), p
    )


@pytest.mark.parametrize("p", [*ORDERS, 0.3])
def test_a_nan_reaches_what_reads_it_and_no_more(p):
    x1, x2, grad = normal((5, 3)), normal((3, 3), seed=1), normal((5, 3), seed=2)
    x1[1, 2], grad[3, 1], grad[1] = NAN, NAN, 0
    distances, gradient = distances_and_gradient(x1, x2, p, grad)
    assert np.isnan(distances[1]).all()
    assert np.isfinite(gradient[[0, 2, 4]]).all()


@pytest.mark.parametrize("p", ORDERS[1:])
def test_an_infinite_difference_is_an_infinite_distance(p):
    assert gradkit.cdist(tensor([[INF, 1, 2]]), tensor([[0, 0, 0]]), p).item() == INF


@pytest.mark.parametrize("p", [0.3, 0.5, 1.5, 2, 3, 4, 7, 8.5, INF])
def test_the_given_distances_are_used(p):
    x1, x2, grad = normal((6, 5)), normal((3, 5), seed=1), normal((6, 3), seed=2)
    distances = abs(normal((6, 3), seed=3)) + np.float32(0.5)
    distances[0], distances[1], grad[1] = 0, 1e-30, 0
    if p in (2, 3, 4, 7):
        distances[2] *= -1
    gradient = checked("cdist_backward", grad, x1, x2, distances, p)
    assert not gradient[:2].any()


@pytest.mark.parametrize(("p", "rounded"), [(1e-60, 0), (1 + 1e-12, 1), (1e60, INF)])
def test_p_is_rounded_to_the_compute_type(p, rounded):
    x1, x2 = normal((3, 4), "float16"), normal((2, 4), "float16", 1)
    np.testing.assert_equal(
        distances_and_gradient(x1, x2, p), distances_and_gradient(x1, x2, rounded)
    )


@pytest.mark.parametrize("p", [1e-5, 1e30])
def test_extreme_p_gives_no_nan(p):
    distances = gradkit.cdist(tensor([[0, 0], [0, -5], [3, 4]]), tensor([[0, 0]]), p)
    assert distances[0] == 0
    assert distances[2].item() == pytest.approx(4 if p > 1 else INF)
    assert not distances.isnan().any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("p", [1e-3, 1e-8, 1e-30, 1e-44])
def test_a_lone_difference_is_the_distance_however_small_p_is(p, dtype):
    x1 = tensor([[3, 0], [0, -1e-4], [0, 0], [3, 4]], dtype)
    distances = gradkit.cdist(x1, tensor([[0, 0]], dtype), p)[:, 0]
    assert torch.equal(distances[:3], x1[:3].abs().amax(1))
    two_terms = 12**0.5 * 2.0**1000 if (p, dtype) == (1e-3, "float64") else INF
    assert distances[3].item() == pytest.approx(two_terms, rel=1e-3)


@slow_without_gpu
def test_a_lone_difference_in_one_share_of_a_long_point():
    x1 = np.zeros((16, 260), np.float32)
    x1[:, 200] = 3
    assert (gradkit.cdist(on_device(x1), on_device(0 * x1), 1e-8) == 3).all()


@pytest.mark.parametrize("p", [0.1, 0.3, 0.7, 0.9, 1.1, 1.3])
def test_float64_gradients_of_differences_that_are_far_apart(p):
    """A large exponent magnifies every rounding in a logarithm, and that of p - 1 itself."""
    pairs = [(1e150, 1e-150), (1e300, 1.0), (1.0, 1e-300), (3e200, 7e-105), (1e-5, 1e-310)]
    x1 = np.array(pairs)[:, None, :]
    distances = x1[..., :1]  # The small difference adds less than a rounding.
    gradient = gradkit.cdist_backward(
        *map(on_device, (np.ones_like(distances), x1, 0 * x1, distances.copy())), p
    )
    exact = [float((Decimal(small) / Decimal(large)) ** (Decimal(p) - 1)) for large, small in pairs]
    bound = (1 + 64 * max(p, 1 / p)) * 2.0**-53
    np.testing.assert_allclose(to_numpy(gradient)[:, 0], [(1, v) for v in exact], rtol=bound)


@pytest.mark.parametrize("dtype", DTYPES)
def test_swiglu_from_one_end_of_the_range_to_the_other(dtype):
    reach = {"float16": 20, "float64": 760}.get(dtype, 110)
    gate = np.concatenate([np.linspace(-reach, reach, 1019), [-6e4, 6e4, 0, 1e-7, NAN]])
    gate, up, y_grad = gate.astype(dtype), normal(1024, dtype, 1, 30), normal(1024, dtype, 2, 30)
    checked("silu_mul", gate, up)
    checked("silu_mul_grad", y_grad, gate, up)


def test_swiglu_in_float16_does_not_overflow_on_the_way():
    x_grad = gradkit.swiglu_grad(tensor([300], "float16"), tensor([-8, 300], "float16"))
    assert x_grad[0] == -211.25


def test_a_sigmoid_that_underflows_is_zero_and_not_clamped():
    assert not gradkit.silu_mul(tensor([-200, -1e30]), tensor([1e30, 1e30])).any()


def test_16_bit_sums_are_not_made_in_16_bits():
    ones = on_device(np.ones((1000, 1), "bfloat16"))
    assert gradkit.grouped_bias_add_grad(ones, [1000]).item() == 1000
    windows = on_device(np.ones((701, 300), "bfloat16"))
    assert gradkit.unfold_grad(windows, (1000,), 0, 300, 1).max() == 300


def test_padding_is_not_read_and_is_copied_unchanged():
    rows = tensor([[1], [2], [3], [NAN], [-0.0]])
    assert gradkit.grouped_bias_add_grad(rows, [1, 3], padded=True).tolist() == [[1], [5]]
    result = gradkit.grouped_bias_add(rows, tensor([[10], [20]]), [1, 3], padded=True)
    assert result[:3].tolist() == [[11], [22], [23]]
    assert result[3].isnan()
    assert result[4].signbit()


def test_empty_groups_are_written():
    rows, out = tensor([[1], [2], [3], [4], [5]]), tensor([[NAN]] * 4)
    gradkit.grouped_bias_add_grad(rows, tensor([2, 2, 5, 5], "int64"), out=out)
    assert out.tolist() == [[3], [0], [12], [0]]


def test_a_step_too_large_to_multiply_by():
    result = gradkit.unfold_grad(tensor([[1, 2]]), (3,), 0, 2, 2**63 - 1)
    assert torch.equal(result, tensor([1, 2, 0]))


@pytest.mark.parametrize("window", [([3], 3, 2**40, 2**40), ([3], 2**40, 2**40, 1), ([4], 6, 8, 4)])
def test_windows_whose_steps_are_huge_or_share_a_factor(window):
    columns = checked("im2col", np.arange(1, 8, dtype="float32")[None], *window)
    checked("col2im", to_numpy(columns) + 1, [7], *window)
