"""softmin and kernel_sum in JAX: on the kernels, and as the formulas of other platforms."""

import math

import jax
import numpy as np
import pytest
from test_jax_nearest import run_on

import gradkit.jax as gk
from gradkit.jax import _soft_formulas
from support import assert_same_bits, assert_within_bound, normal
from support.soft import assert_right_gradients, in_native_order, soft_cases


def is_quick(case):
    return any(part in str(case) for part in ("(2,40,2)", "(2,1,4,5)", "eps1e-12"))


CASES = [
    pytest.param(case, marks=[pytest.mark.slow] * (not is_quick(case)), id=str(case))
    for case in soft_cases()
]


def check(case, platform):
    *arrays, eps, p = operands = in_native_order(case.name, case.args())
    expected = case.run(case.args())
    grad = normal(expected.shape, seed=2)

    def function(x1, x2, weights, eps):
        middle = (eps, weights) if case.name == "softmin" else (weights, eps)
        return getattr(gk, case.name)(x1, x2, *middle, p, **case.kwargs)

    def step(*leaves):
        value, pullback = jax.vjp(function, *leaves)
        return value, pullback(grad)

    value, gradients = run_on(platform, step, *arrays, np.float32(eps))
    assert_within_bound(case.name, value, *case.args(), **case.kwargs)
    assert_right_gradients(case.name, gradients, grad, *operands, **case.kwargs)
    if platform == "cpu":
        assert_same_bits(value, expected)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("case", CASES)
def test_values_and_all_four_gradients(case, platform):
    check(case, platform)


@pytest.mark.parametrize("name", ["softmin", "kernel_sum"])
def test_the_formulas_take_a_block_of_rows_at_a_time(name, monkeypatch):
    monkeypatch.setattr(_soft_formulas, "_BLOCK_VALUES", 2 * 7 * 19)
    case = soft_cases(name)[0]
    check(case, "cuda")
    x1, *rest = case.args()

    def total(x1):
        return getattr(gk, name)(x1, *rest).sum()

    _, change = jax.jit(lambda x: jax.jvp(total, (x,), (x,)))(x1)
    np.testing.assert_allclose(change, np.vdot(jax.grad(total)(x1), x1), rtol=1e-4)


def test_a_new_eps_is_not_traced_again():
    traces, x = [], normal((5, 3))

    @jax.jit
    def step(eps):
        traces.append(eps)
        return gk.softmin(x, x, eps)

    for eps in (0.1, 0.7):
        assert_same_bits(step(eps), gk.softmin(x, x, eps))
    assert len(traces) == 1
    with pytest.raises(Exception, match="softmin: eps is -1; expected a positive"):
        step(-1.0).block_until_ready()


def test_eps_may_be_a_traced_python_integer():
    x = normal((5, 3))
    assert_same_bits(jax.jit(gk.softmin)(x, x, 2), gk.softmin(x, x, 2.0))


def test_a_bad_eps_is_named():
    x = normal((5, 3))
    with pytest.raises(ValueError, match="softmin: eps is nan; expected a positive"):
        gk.softmin(x, x, math.nan)
    with pytest.raises(ValueError, match=r"kernel_sum: eps has shape \(1,\)"):
        gk.kernel_sum(x, x, x, jax.numpy.ones(1))
    assert np.isfinite(gk.softmin(x, x, 1e-300)).all()


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_a_row_with_no_column_has_no_gradient(platform):
    x1, x2, bias = normal((3, 2)), normal((4, 2), seed=1), np.full(4, -math.inf, np.float32)
    x1[0] = math.nan

    def loss(x1, x2, eps, bias):
        return (gk.softmin(x1, x2, eps, bias) ** 2).sum()

    gradients = run_on(platform, jax.grad(loss, (0, 1, 2, 3)), x1, x2, np.float32(0.5), bias)
    assert not any(np.any(gradient) for gradient in gradients)
