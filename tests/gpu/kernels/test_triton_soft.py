"""softmin, kernel_sum and their gradients."""

import dataclasses
import math
import warnings

import numpy as np
import pytest
import torch
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton_device import (
    DEVICE,
    checked,
    first_without_gpu,
    in_turn,
    needs_gpu,
    needs_interpreter,
    on_device,
    slow_without_gpu,
)

import gradkit
import gradkit.torch
from gradkit._frameworks.torch import run
from gradkit._native import operators
from gradkit._triton import pair_walk, softmin
from support import (
    ORDERS,
    TORCH_LAYOUTS,
    assert_same_bits,
    assert_within_bound,
    normal,
    relayout,
    run_python,
    to_numpy,
)
from support.soft import (
    assert_right_gradients,
    in_native_order,
    native_gradients,
    soft_cases,
    summed_over_broadcasts,
)

NAMES = ("softmin", "kernel_sum")


def on_the_kernels(operator, operands, attributes):
    def placed(x):
        if not isinstance(x, np.ndarray):
            return x
        # One copy of what is broadcast, with its layout.
        own = x[(*(slice(None if stride else 1) for stride in x.strides), ...)]
        with warnings.catch_warnings(action="ignore"):  # NumPy's broadcasts are read-only.
            return on_device(own).expand(x.shape)

    return run(operator, tuple(map(placed, operands)), attributes, None)


def everything(name, x1, x2, weights, eps, p=2.0, **keywords):
    """The result, a gradient for it, and those of the operands."""
    found = []

    def recorded(*call):
        found.append(on_the_kernels(*call))
        return found[-1]

    own = 1 if name == "softmin" else 2
    batch = np.broadcast_shapes(x1.shape[:-2], x2.shape[:-2], weights.shape[:-own])
    grad = normal((*batch, x1.shape[-2], *weights.shape[-1:] * (own - 1)), str(x1.dtype), 2)
    native_gradients(name, grad, x1, x2, weights, eps, p, run=recorded, **keywords)
    return to_numpy(found[0][0]), grad, *map(to_numpy, found[1])


def check(name, x1, x2, weights, eps, p=2.0, **keywords):
    result, grad, *gradients = everything(name, x1, x2, weights, eps, p, **keywords)
    args = (eps, weights) if name == "softmin" else (weights, eps)
    assert_within_bound(name, result, x1, x2, *args, p, **keywords)
    summed = summed_over_broadcasts(gradients, x1, x2, weights)
    assert_right_gradients(name, summed, grad, x1, x2, weights, eps, p, **keywords)
    return result, *gradients


def weights_for(name, *points, channels=2):
    return normal(points if name == "softmin" else (*points, channels), seed=3)


@pytest.mark.parametrize(("case", "dtype"), in_turn(soft_cases()), ids=str)
def test_values_and_gradients(case, dtype):
    check(case.name, *in_native_order(case.name, case.args(dtype)), **case.kwargs)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("free_padding", first_without_gpu(0, math.inf))
def test_shares_of_several_tiles_and_panels(name, free_padding, monkeypatch):
    monkeypatch.setattr("gradkit._triton.layout.FREE_PADDING", free_padding)
    monkeypatch.setattr(pair_walk, "_COLUMNS", 4)
    monkeypatch.setattr(pair_walk, "_LEAST_STEPS", 2)
    monkeypatch.setattr(softmin, "_JOINED_SHARES", 2)
    x1, x2 = normal((2, 5)), normal((170, 5), seed=1)
    check(name, x1, x2, weights_for(name, 170, channels=5), 3.0, squared=True)


@slow_without_gpu
@pytest.mark.parametrize("name", NAMES)
def test_shares_of_batches_of_several_tiles_of_rows(name, monkeypatch):
    monkeypatch.setattr(pair_walk, "_LEAST_STEPS", 1)
    x1, x2 = normal((2, 35, 2)), normal((2, 40, 2), seed=1)
    check(name, x1, x2, weights_for(name, 2, 40), 0.5, 1.0)


@slow_without_gpu
def test_costs_that_keep_falling_lose_nothing(monkeypatch):
    """Every tile has a new least cost, and rescaling the total each time would add up."""
    monkeypatch.setattr("gradkit._triton.layout.FREE_PADDING", math.inf)
    monkeypatch.setattr(pair_walk, "_COLUMNS", 1)
    monkeypatch.setattr(pair_walk, "_LEAST_STEPS", 1000)
    x2 = np.linspace(0.01, 0, 500, dtype=np.float32)[:, None]
    checked("softmin", -(normal((8, 1)) ** 2) / 100, x2, 1.0, None, 1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layout", first_without_gpu(*TORCH_LAYOUTS[1:]))
def test_strided_operands(name, layout):
    operands = normal((2, 4, 3)), normal((2, 6, 3), seed=1), weights_for(name, 2, 6)
    check(name, *(relayout(x, layout) for x in operands), 0.7, squared=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("only", first_without_gpu(3, 0, 1, 2))
def test_a_gradient_alone(name, only):
    operands = normal((4, 3)), normal((6, 3), seed=1), weights_for(name, 6), 0.7
    wanted = [position == only for position in range(4)]
    _, grad, *gradients = everything(name, *operands, squared=True, wanted=wanted)
    assert [bool(gradient.any()) for gradient in gradients] == wanted
    found = [x if keep else None for x, keep in zip(gradients, wanted, strict=True)]
    assert_right_gradients(name, found, grad, *operands, squared=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("eps_device", first_without_gpu(DEVICE, "cpu"))
def test_autograd_with_broadcasts_and_a_learned_eps(name, eps_device):
    operands = normal((4, 3)), normal((2, 6, 3), seed=1), weights_for(name, 6)
    x1, x2, weights = (on_device(x).requires_grad_() for x in operands)
    eps = torch.tensor(0.75, device=eps_device, requires_grad=True)
    args = (eps, weights) if name == "softmin" else (weights, eps)
    result = getattr(gradkit.torch, name)(x1, x2, *args, squared=True)
    grad = normal(result.shape, seed=2)
    gradients = torch.autograd.grad(result, (x1, x2, weights, eps), on_device(grad))
    assert_right_gradients(name, gradients, grad, *operands, 0.75, squared=True)


def test_each_batch_may_have_its_own_eps_and_none_needs_a_bias():
    x1, x2, eps = normal((4, 3)), normal((6, 3), seed=1), np.array([0.5, 2], np.float32)
    results = run(operators["softmin"], (on_device(x1), on_device(x2), None, eps), (2.0,), None)[0]
    for result, own in zip(results, eps, strict=True):
        assert_within_bound("softmin", result, x1, x2, own)


@pytest.mark.parametrize("eps", first_without_gpu(1e-300, 1e-12, 1e-30))
@pytest.mark.parametrize(("width", "squared"), [(3, True), (9, False)])
def test_however_small_eps_is_the_weights_add_up_to_one(eps, width, squared):
    """Both walks of the backward have to find the forward's least cost bit for bit."""
    x1, x2 = normal((3, width)) * 100, np.tile(normal((7, width), seed=1), (3, 1)) * 100
    result, grad, x1_grad, x2_grad, _, eps_grad = everything(
        "softmin", x1, x2, np.zeros(21, np.float32), eps, squared=squared
    )
    nearest = gradkit.reference.knn(x1, x2, squared=squared)
    np.testing.assert_allclose(result, nearest.distances[:, 0], rtol=1e-6)
    slopes = (x1 - x2[nearest.indices[:, 0]]) * (2 if squared else 1 / nearest.distances)
    np.testing.assert_allclose(x1_grad, grad[:, None] * slopes, rtol=1e-5)
    np.testing.assert_allclose(-x2_grad.sum(0), x1_grad.sum(0), atol=1e-5 * abs(x1_grad).max())
    np.testing.assert_allclose(eps_grad, -grad.sum() * math.log(3), rtol=1e-5)


@pytest.mark.parametrize("p", first_without_gpu(2.0, *(p for p in ORDERS if p != 2)))
def test_a_dropped_column_may_hold_anything(p):
    x1, x2, bias = normal((2, 4, 3)), normal((2, 5, 3), seed=1), normal((2, 5))
    bias[0, 1:4], bias[1] = -math.inf, -math.inf
    expected = check("softmin", x1, x2, bias, 5.0, p)
    x2[0, 1], x2[0, 2, 0], x2[0, 3] = math.nan, math.inf, 3e38
    x1[1, 0] = x2[1, 0] = math.nan
    result, _, *gradients = everything("softmin", x1, x2, bias, 5.0, p)
    assert_same_bits((result, *gradients), expected)
    assert (result[1] == math.inf).all()
    assert not any(gradient[1].any() for gradient in gradients)
    assert not any(gradient[0, 1:4].any() for gradient in gradients[1:3])


@pytest.mark.parametrize("name", NAMES)
def test_a_nan_reaches_its_row_alone(name):
    x1, x2 = normal((4, 3)), normal((6, 3), seed=1)
    x1[2, 1] = math.nan
    result, _, x1_grad, *_ = everything(name, x1, x2, weights_for(name, 6), 1.0, squared=True)
    for values in (result, x1_grad):
        assert np.isnan(values[2]).all()
        assert np.isfinite(np.delete(values, 2, 0)).all()


@pytest.mark.parametrize("bad", [0, -2, math.nan, math.inf])
def test_an_eps_on_the_host_gets_the_cpus_error(bad):
    x = normal((3, 2))
    with pytest.raises(ValueError, match="eps is") as on_the_cpu:
        gradkit.softmin(x, x, bad)
    with pytest.raises(ValueError, match="eps is") as here:
        gradkit.softmin(on_device(x), on_device(x), torch.tensor(float(bad)))
    assert str(here.value) == str(on_the_cpu.value)


@needs_interpreter
@pytest.mark.parametrize("bad", [0, -2, math.nan, math.inf])
def test_a_bad_eps_on_the_device_fails_an_assertion(bad, monkeypatch):
    monkeypatch.setattr(softmin, "eps_on_device", lambda *arguments: arguments[1])
    x, builder = torch.ones(3, 2), interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", dataclasses.replace(builder.options, debug=True))
    with pytest.raises(InterpreterError, match="gradkit: eps"):
        gradkit.softmin(x, x, torch.tensor(float(bad)))


@needs_gpu
def test_a_bad_eps_on_the_gpu_ends_the_context():
    printed = run_python("""
        import torch, gradkit
        x = torch.ones(5, 3, device="cuda")
        try:
            gradkit.softmin(x, x, torch.zeros((), device="cuda"))
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(error)
    """)
    assert "device-side assert" in printed


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("rows", "columns", "width"), [(1500, 1000, 3), (300, 700, 37), (1, 1_000_000, 2)]
)
def test_a_large_call_is_within_the_bound_and_the_same_on_every_run(name, rows, columns, width):
    x1, x2 = normal((rows, width)), normal((columns, width), seed=1)
    operands = x1, x2, weights_for(name, columns, channels=6), float(width)
    first = check(name, *operands, squared=True)
    for _ in range(20):
        result, _, *gradients = everything(name, *operands, squared=True)
        assert_same_bits((result, *gradients), first)
