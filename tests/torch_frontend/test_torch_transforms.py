"""torch.func, alone and nested."""

import itertools

import pytest
import torch
from torch import func
from torch.testing import assert_close
from torch_cases import OperatorLog, each_case, each_function, plain_grouped, randn

import gradkit
import gradkit.torch as gt
from support import assert_same_bits


def loss_of(function):
    return lambda *inputs: function(*inputs).sin().sum()


def assert_same_under(transform, case, inputs=None):
    inputs = case.inputs() if inputs is None else inputs
    assert_close(transform(case.ours)(*inputs), transform(case.plain)(*inputs))


def every_argument(case):
    return tuple(range(len(case.shapes)))


@each_case
def test_grad_and_jvp(case):
    assert_same_under(lambda f: func.grad(loss_of(f), every_argument(case)), case)
    assert_same_under(lambda f: lambda *x: func.jvp(f, x, case.inputs(seed=5)), case)


@each_case
@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_jacobians(case, jacobian):
    assert_same_under(lambda f: jacobian(f, every_argument(case)), case)


@each_function
@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
def test_hessians_in_every_order(case, outer, inner):
    arguments = every_argument(case)
    assert_same_under(lambda f: outer(inner(loss_of(f), arguments), arguments), case)


@each_function
def test_third_derivatives(case):
    assert_same_under(lambda f: func.jacrev(func.jacfwd(func.grad(loss_of(f)))), case)


@each_case
def test_vmap_over_any_choice_of_arguments(case):
    for in_dims in itertools.product([0, -1, None], repeat=len(case.shapes)):
        if in_dims.count(None) == len(in_dims):
            continue
        inputs = [
            x[0] if dim is None else x.movedim(0, dim)
            for x, dim in zip(case.inputs(batch=(3,)), in_dims, strict=True)
        ]

        def per_sample(f, in_dims=in_dims):
            return func.vmap(func.grad_and_value(loss_of(f), every_argument(case)), in_dims)

        assert_same_under(per_sample, case, inputs)


@each_case
def test_autograd_through_nested_vmap(case):
    def through(f):
        def gradients(*inputs):
            return torch.autograd.grad(func.vmap(func.vmap(f))(*inputs).sin().sum(), inputs)

        return gradients

    assert_same_under(through, case, case.inputs(batch=(2, 3), grad=True))


@each_case
def test_vmap_gives_the_bits_of_a_loop(case):
    inputs = case.inputs(torch.float32, batch=(3,))
    gradient = func.grad(lambda *x: case.ours(*x).square().sum(), len(inputs) - 1)
    looped = torch.stack([gradient(*sample) for sample in zip(*inputs, strict=True)])
    assert_same_bits(func.vmap(gradient)(*inputs), looped)


@each_function
def test_vmap_over_an_empty_batch(case):
    inputs = case.inputs(batch=(0,))
    gradients = func.vmap(func.grad(loss_of(case.ours), every_argument(case)))(*inputs)
    assert [x.shape for x in gradients] == [x.shape for x in inputs]


@each_function
def test_jacrev_runs_the_kernel_once(case):
    with OperatorLog() as log:
        func.jacrev(case.ours, every_argument(case))(*case.inputs())
    assert log.names.count(f"gradkit::{case.backward}") == case.launches


@each_function
def test_functionalize(case):
    assert_same_under(func.functionalize, case)


@each_function
def test_no_grad_inside_a_transform_stops_the_gradient(case):
    def stopped(f):
        def loss(*inputs):
            with torch.no_grad():
                constant = f(*inputs)
            return (constant * f(*inputs)).sum()

        return func.grad(loss)

    assert_same_under(stopped, case)


def test_vmap_over_the_group_index():
    x, bias, ends = randn(4, 2), randn(2, 2, seed=1), torch.tensor([[1, 4], [0, 3], [2, 2]])

    def per_index(add):
        def loss(bias, index):
            return add(x, bias, index, padded=True).sin().sum()

        return func.vmap(func.grad_and_value(loss), (None, 0))(bias, ends)

    assert_close(per_index(gt.grouped_bias_add), per_index(plain_grouped))


def test_vmap_leaves_padding_alone():
    x = torch.tensor([[[1.0], [-0.0], [torch.nan]]]).repeat(2, 1, 1)
    bias = torch.ones(1, 1)
    result, pull_back = func.vjp(
        lambda b: func.vmap(lambda rows: gt.grouped_bias_add(rows, b, [1], padded=True))(x), bias
    )
    assert_same_bits(result[1], gradkit.grouped_bias_add(x[1], bias, [1], padded=True))
    assert pull_back(x)[0].item() == 2


@pytest.mark.parametrize("size", [0, 1])
def test_vmap_over_0_d_unfold(size):
    def loss(x):
        return gt.unfold(x, 0, size, 1).square().sum()

    x = randn(3)
    assert_close(func.vmap(func.grad_and_value(loss))(x), (2 * x * size, x * x * size))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: gt.swiglu(x, -2), "dim is -2"),
        (lambda x: gt.unfold(x, 1, 1, 1), "dim is 1"),
        (lambda x: gt.cdist(x, x), r"x1 has shape \(4,\)"),
        (lambda x: gt.grouped_bias_add(x[:, None], x[:1, None], [3]), r"\b3\b.*\b4\b"),
    ],
)
def test_errors_under_vmap_speak_of_one_sample(function, message):
    with pytest.raises(ValueError, match=message):
        func.vmap(function)(randn(2, 4))
