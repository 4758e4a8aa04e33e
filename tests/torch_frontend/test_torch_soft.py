"""What gradkit.torch's softmin and kernel_sum promise beyond the shared transforms."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_cases import CASES, Calling, randn

import gradkit.torch as gt
from gradkit.torch import _soft_derivatives
from support import assert_same_bits, normal, to_torch
from support.soft import assert_right_gradients, in_native_order, soft_cases


def call(name, x1, x2, weights, eps, *rest, **keywords):
    middle = (eps, weights) if name == "softmin" else (weights, eps)
    return getattr(gt, name)(x1, x2, *middle, *rest, **keywords)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("case", soft_cases(), ids=str)
def test_values_and_all_four_gradients(case, dtype):
    *arrays, eps, p = operands = in_native_order(case.name, case.args(dtype))
    leaves = [x.requires_grad_() for x in (*map(to_torch, arrays), torch.tensor(eps))]
    result = call(case.name, *leaves, p, **case.kwargs)
    assert_same_bits(result, case.run(case.args(dtype)))
    grad = normal(result.shape, dtype, 2)
    gradients = torch.autograd.grad(result, leaves, to_torch(grad))
    assert_right_gradients(case.name, gradients, grad, *operands, **case.kwargs)


@pytest.mark.parametrize(
    "case", [c for c in CASES if "full_" in c.name], ids=lambda case: case.name
)
def test_higher_derivatives_go_a_block_of_rows_at_a_time(case, monkeypatch):
    monkeypatch.setattr(_soft_derivatives, "_BLOCK_VALUES", 1)
    found, expected = (
        torch.func.hessian(lambda *x, f=f: f(*x).square().sum(), (0, 1, 2, 3))(*case.inputs())
        for f in (case.ours, case.plain)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("eps", [0.5, 1e-12])
def test_second_derivatives_ignore_a_dropped_column(eps):
    x1, x2, bias = randn(3, 2), randn(4, 2, seed=1), randn(4, seed=2)
    x2[0], bias[0] = math.nan, -math.inf

    def hessian(x2, bias):
        return torch.func.hessian(lambda x1: gt.softmin(x1, x2, eps, bias).sum())(x1)

    assert_close(hessian(x2, bias), hessian(x2[1:], bias[1:]))
    assert not hessian(x2, torch.full_like(bias, -math.inf)).any()


@pytest.mark.parametrize("name", ["softmin", "kernel_sum"])
def test_a_new_eps_compiles_nothing_again(name):
    graphs = []
    x, weights = randn(5, 3), randn(*((5,) if name == "softmin" else (5, 2)))

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(
        lambda eps: call(name, x, x, weights, eps), fullgraph=True, backend=backend
    )
    for eps in (0.1, 0.7, 3.0):
        assert_same_bits(compiled(torch.tensor(eps, dtype=x.dtype)), call(name, x, x, weights, eps))
    assert len(graphs) == 1
    with pytest.raises(ValueError, match=f"{name}: eps is -1; expected a positive"):
        compiled(torch.tensor(-1.0, dtype=x.dtype))


def test_a_compiled_function_takes_a_number_that_varies():
    x = randn(5, 3)
    compiled = torch.compile(lambda eps: gt.softmin(x, x, eps), fullgraph=True, backend="aot_eager")
    for eps in (0.1, 0.7, 3.0):
        assert_same_bits(compiled(eps), gt.softmin(x, x, eps))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_bits(compiled(0.03), gt.softmin(x, x, 0.03))


@pytest.mark.parametrize("name", ["softmin", "kernel_sum"])
def test_autocast_widens_every_operand(name):
    x1, x2 = randn(5, 3, dtype=torch.bfloat16), randn(4, 3, dtype=torch.float32)
    weights = randn(*((4,) if name == "softmin" else (4, 2)), dtype=torch.float16)
    with torch.autocast("cpu"):
        found = call(name, x1, x2, weights, torch.tensor(0.5, dtype=torch.bfloat16))
    assert_same_bits(found, call(name, x1.float(), x2, weights.float(), 0.5))


@pytest.mark.parametrize(
    ("eps", "error", "message"),
    [
        (0.0, ValueError, "eps is 0; expected a positive"),
        (torch.tensor(math.nan), ValueError, "eps is nan; expected a positive"),
        (torch.ones(1), ValueError, r"eps has shape \(1,\); expected a number or a 0-d array"),
        (torch.tensor(1), TypeError, "eps has dtype int64; expected float32 or float64"),
        ([1.0], TypeError, "eps is of type list"),
    ],
)
def test_a_bad_eps_is_named(eps, error, message):
    with pytest.raises(error, match=f"softmin: {message}"):
        gt.softmin(randn(2, 3), randn(2, 3), eps)


def test_forward_mode_ignores_the_step_of_a_dropped_column():
    x1, x2 = randn(3, 2), randn(4, 2, seed=1)
    masses = torch.tensor([0, 0.5, 0.25, 0.25], dtype=x1.dtype)
    # The step of log(0) is NaN. Every other bias moves by 1.
    _, change = torch.func.jvp(lambda m: gt.softmin(x1, x2, 0.5, m.log()), (masses,), (masses,))
    assert_close(change, torch.full_like(change, -0.5))


def test_a_row_with_no_column_has_no_derivative():
    x1, x2 = randn(3, 2), randn(4, 2, seed=1)
    x1[0] = math.nan

    def unmatched(x1, x2):
        return gt.softmin(x1, x2, 0.5, torch.full((4,), -math.inf, dtype=x1.dtype))

    assert not torch.func.jacfwd(unmatched)(x1, x2).any()
    assert not torch.func.hessian(lambda x2: unmatched(x1, x2).square().sum())(x2).any()


@pytest.mark.parametrize("eps", [0.1, 10.0])
def test_the_lowest_finite_bias_masks_a_column_from_second_derivatives(eps):
    x1, x2, bias = randn(3, 2), randn(4, 2, seed=1), randn(4, seed=2)
    bias[0] = torch.finfo(bias.dtype).min

    def curvature(x2, bias):
        hessian = torch.func.hessian(lambda eps: gt.softmin(x1, x2, eps, bias).sum())
        return hessian(torch.tensor(eps, dtype=x1.dtype))

    assert_close(curvature(x2, bias), curvature(x2[1:], bias[1:]))


def test_forward_mode_takes_an_eps_below_the_range_of_float32():
    x1, x2 = randn(3, 2, dtype=torch.float32), randn(4, 2, seed=1, dtype=torch.float32)

    def change(function):
        return torch.func.jvp(function, (x1,), (100 * x1,))[1]

    nearest = change(lambda x: gt.knn(x, x2).distances[:, 0])
    assert_close(change(lambda x: gt.softmin(x, x2, 1e-50)), nearest)
    assert_close(change(lambda x: gt.kernel_sum(x, x, x, 1e-50)), 100 * x1)


def test_eps_may_follow_a_dynamic_size():
    def step(x):
        return gt.softmin(x, x, x.shape[0]) + gt.softmin(x, x, 1 / x.shape[0])

    free = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(Calling(step), (randn(5, 3),), dynamic_shapes=(free,)).module()
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="eager")
    for function in (exported, compiled):
        assert_same_bits(function(randn(8, 3)), step(randn(8, 3)))


def test_a_compiled_function_takes_eps_from_a_numpy_schedule():
    x = randn(5, 3)
    compiled = torch.compile(lambda eps: gt.softmin(x, x, eps), fullgraph=True, backend="eager")
    for eps in np.geomspace(1, 0.01, 3):
        assert_same_bits(compiled(eps), gt.softmin(x, x, eps))
