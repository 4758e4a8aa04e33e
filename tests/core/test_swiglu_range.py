"""SwiGLU from the smallest gate to the largest."""

import numpy as np
import pytest

import gradkit
from support import DTYPES, assert_within_bound, every_value


def gates(dtype):
    if np.dtype(dtype).itemsize == 2:
        return every_value(dtype)[::3]
    limits = np.finfo(dtype)
    sizes = np.exp(np.linspace(np.log(limits.smallest_subnormal), np.log(limits.max) - 1, 1000))
    edge = float(np.log(limits.tiny))
    parts = [
        sizes,
        -sizes,
        np.linspace(-40, 40, 3001),
        np.linspace(edge - 40, edge + 3, 2000),  # Where the sigmoid underflows.
        np.linspace(-1.2786, -1.2783, 100),  # Where the gate's gradient crosses zero.
        [0.0, -0.0, limits.max, -limits.max],
    ]
    return np.concatenate(parts).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("grad_power", "up_power"),
    [(0, 0), (0, 0.95), (0.95, 0), (0.9, -0.9), (-0.9, 0.9), (-0.4, -0.4)],
)
def test_every_gate_with_large_and_small_factors(dtype, grad_power, up_power):
    largest = {"float16": 6e4, "float64": 1e308}.get(dtype, 3e38)
    gate = gates(dtype)
    grad = np.full_like(gate, -0.7 * largest**grad_power)
    up = np.full_like(gate, 1.3 * largest**up_power)
    assert_within_bound("silu_mul", gradkit.silu_mul(gate, up), gate, up)
    assert_within_bound("silu_mul_grad", gradkit.silu_mul_grad(grad, gate, up), grad, gate, up)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_saturated_sigmoid_is_exactly_zero_or_one(dtype):
    gate, one = np.array([-2048, 2048], dtype), np.ones(2, dtype)
    gate_grad, up_grad = gradkit.silu_mul_grad(one, gate, one)
    assert gate_grad.tolist() == [0, 1]
    assert up_grad.tolist() == gradkit.silu_mul(gate, one).tolist() == [0, 2048]


@pytest.mark.parametrize(
    ("dtype", "large"),
    [("float16", 300), ("bfloat16", 1e20), ("float32", 1e20), ("float64", 1e160)],
)
def test_a_result_too_large_is_an_infinity(dtype, large):
    gate, up = np.array([large, large], dtype), np.array([large, -large], dtype)
    assert gradkit.silu_mul(gate, up).tolist() == [np.inf, -np.inf]
