"""Small inputs that other libraries get wrong, through autograd."""

import math

import pytest
import torch
from torch import func, tensor
from torch.testing import assert_close
from torch_cases import plain_cdist, randn

import gradkit.torch as gt

ORDERS = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, math.inf]


@pytest.mark.parametrize(
    ("difference", "p", "dtype", "distance", "slope"),
    [
        ((300, 400), 2, torch.float16, 500, (0.6, 0.8)),
        ((6, 7, 1), 50, torch.float32, 7.000063, (5.241e-4, 0.99956, 0)),
        ((3e19, 4e19), 2, torch.float32, 5e19, (0.6, 0.8)),
        ((3e-24, 4e-24), 2, torch.float32, 5e-24, (0.6, 0.8)),
        ((0, 3, -4), 0.5, torch.float32, 13.928203, (0, 2.1547, -1.8660)),
        ((2, -2, 1), math.inf, torch.float32, 2, (1, -1, 0)),
        ((2, -2, 1), 1e39, torch.float32, 2, (1, -1, 0)),
        ((math.nan, 1, 2), math.inf, torch.float32, math.nan, (math.nan,) * 3),
    ],
)
def test_one_pair_in_both_modes(difference, p, dtype, distance, slope):
    x1 = tensor([difference], dtype=dtype, requires_grad=True)
    x2 = torch.zeros_like(x1, requires_grad=True)
    result = gt.cdist(x1, x2, p)
    result.backward()
    assert_close(result, tensor([[distance]], dtype=dtype), rtol=1e-6, atol=0, equal_nan=True)
    forward = func.jacfwd(gt.cdist)(x1, x2, p)[0, 0]
    for found in (x1.grad, -x2.grad, forward):
        assert_close(found, tensor([slope], dtype=dtype), rtol=1e-4, atol=1e-30, equal_nan=True)


def test_near_points_far_from_the_origin():
    x1 = torch.full((26, 2), 4096.0, requires_grad=True)
    distances = gt.cdist(x1, tensor([[4096.75, 4097.0]]))
    distances.sum().backward()
    assert (distances == 1.25).all()
    assert_close(x1.grad, tensor([-0.6, -0.8]).expand(26, 2))


@pytest.mark.parametrize("p", ORDERS)
def test_a_point_set_against_itself_is_finite_to_third_order(p):
    x = randn(32, 64, dtype=torch.float32)
    x[1, :8] = x[0, :8]
    value = gt.cdist(x.requires_grad_(), x, p)
    assert not value.diagonal().any()
    for _ in range(3):
        (value,) = torch.autograd.grad(value.sin().sum(), x, create_graph=True)
        assert value.isfinite().all()
    assert func.jvp(lambda y: gt.cdist(y, y, p), (x,), (x.flip(0),))[1].isfinite().all()


def test_p_2_keeps_its_curvature_where_one_coordinate_agrees():
    hessian = func.hessian(lambda x: gt.cdist(x[None], torch.zeros(1, 2)).sum())(tensor([0.0, 4.0]))
    assert hessian.tolist() == [[0.25, 0], [0, 0]]


def test_jacrev_gives_each_row_its_own_gradient():
    jacobian = func.jacrev(gt.cdist)(torch.zeros(1, 2), tensor([[3.0, 4.0], [-4.0, 3.0]]))
    assert_close(jacobian.view(2, 2), tensor([[-0.6, -0.8], [0.8, -0.6]]))


def test_a_gradient_penalty():
    def penalty_gradients(cdist):
        x1, x2 = randn(30, 3, grad=True), randn(28, 3, seed=1, grad=True)
        (slope,) = torch.autograd.grad(cdist(x1, x2).sum(), x1, create_graph=True)
        return torch.autograd.grad((slope.norm(dim=1) - 1).square().mean(), (x1, x2))

    assert_close(penalty_gradients(gt.cdist), penalty_gradients(plain_cdist))


def bias_gradient(rows, ends, **options):
    bias = torch.zeros(len(ends), 1, dtype=rows.dtype, requires_grad=True)
    gt.grouped_bias_add(
        torch.zeros(len(rows), 1, dtype=rows.dtype), bias, ends, **options
    ).backward(rows.unsqueeze(1))
    return bias.grad.flatten().tolist()


def test_long_padded_and_empty_groups():
    assert bias_gradient(torch.ones(1000, dtype=torch.bfloat16), [1000]) == [1000]
    assert bias_gradient(torch.full((100000,), 0.1), [100000]) == [pytest.approx(10000, rel=4e-6)]
    assert bias_gradient(tensor([1, 2, 3, math.nan]), [1, 3], padded=True) == [1, 5]
    assert bias_gradient(torch.arange(1.0, 6), [2, 2, 5, 5]) == [3, 0, 12, 0]


def test_many_bfloat16_windows():
    x = torch.zeros(1000, dtype=torch.bfloat16, requires_grad=True)
    gt.unfold(x, 0, 300, 1).sum().backward()
    assert x.grad.max() == 300


def test_float16_swiglu_does_not_overflow_on_the_way():
    x = tensor([-8, 300], dtype=torch.float16, requires_grad=True)
    gt.swiglu(x).backward(tensor([300], dtype=torch.float16))
    assert x.grad[0] == -211.25


def test_a_second_backward_finds_the_saved_inputs_intact():
    x = tensor(0.5, requires_grad=True)
    grown = x.exp()
    result = gt.silu_mul(grown, grown)
    for _ in range(2):
        assert_close(torch.autograd.grad(result, x, retain_graph=True)[0], tensor(5.165983))
