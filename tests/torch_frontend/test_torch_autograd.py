"""Eager autograd: values, derivatives of each order, and what is saved."""

import inspect
import math
import pickle

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_cases import (
    OperatorLog,
    each_case,
    each_function,
    plain_cdist,
    randn,
    value_and_gradients,
)

import gradkit
import gradkit.torch as gt
from support import assert_same_bits, assert_within_bound

HALF_TYPES = [torch.float16, torch.bfloat16]


def saved_by(function, *inputs):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*inputs)
    return saved


@each_case
def test_values_and_gradients_match_the_formula(case):
    inputs = case.inputs()
    assert_close(value_and_gradients(case.ours, inputs), value_and_gradients(case.plain, inputs))


@each_case
def test_gradcheck_in_both_modes(case):
    inputs = case.inputs(grad=True)
    batched = {"check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(case.ours, inputs, check_forward_ad=True, **batched)


@each_case
def test_gradgradcheck_in_both_modes(case):
    inputs = case.inputs(grad=True)
    assert gradgradcheck(case.ours, inputs, check_fwd_over_rev=True, check_batched_grad=True)


@each_case
def test_the_first_order_backward_is_one_kernel(case):
    inputs = case.inputs(torch.float32, grad=True)
    result = case.ours(*inputs)
    weights = torch.ones_like(result)
    with OperatorLog() as log:
        torch.autograd.grad(result, inputs, weights)
    assert log.names.count(f"gradkit::{case.backward}") == case.launches
    # Around these, the case's own arithmetic and the sums over broadcasts have steps too.
    if case.backward not in ("knn_backward", "softmin_backward", "kernel_sum_backward"):
        assert len(log.names) == 1


@each_function
@pytest.mark.parametrize("dtype", [torch.float32, *HALF_TYPES])
def test_the_dispatcher_and_the_lean_route_give_the_same_bits(case, dtype):
    inputs = case.inputs(dtype)
    lean = value_and_gradients(case.ours, inputs)
    with OperatorLog():
        dispatched = value_and_gradients(case.ours, inputs)
    assert_same_bits(dispatched, lean)
    with torch.inference_mode():
        assert_same_bits(case.ours(*inputs), lean[0])


@each_function
def test_strided_negated_and_zero_tensors(case):
    inputs = case.inputs()
    expected = value_and_gradients(case.ours, inputs)
    for disguise in (lambda x: x.mT.contiguous().mT, lambda x: (-x)._neg_view()):
        assert_close(value_and_gradients(case.ours, map(disguise, inputs)), expected)
    zeros = torch._efficientzerotensor(inputs[0].shape, dtype=torch.float64)
    assert_close(case.ours(zeros, *inputs[1:]) + 0, case.plain(inputs[0] * 0, *inputs[1:]))


@each_function
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(case, reentrant):
    def layer(*inputs):
        return case.ours(*[x.sin() for x in inputs]).cos()

    ours, plain = case.inputs(grad=True), case.inputs(grad=True)
    checkpoint(layer, *ours, use_reentrant=reentrant).sum().backward()
    layer(*plain).sum().backward()
    assert_same_bits([x.grad for x in ours], [x.grad for x in plain])


@each_function
def test_a_tensor_subclass_keeps_its_type(case):
    class Tagged(torch.Tensor):
        pass

    assert type(case.ours(*[x.as_subclass(Tagged) for x in case.inputs()])) is Tagged


@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_of_cdist_needs_one_kernel_and_no_copy(wanted):
    points = [randn(2, 1, 3, 4), randn(5, 6, 4, seed=1)]
    expected = value_and_gradients(plain_cdist, points)[1 + wanted]
    result = gt.cdist(points[0].requires_grad_(wanted == 0), points[1].requires_grad_(wanted == 1))
    weights = randn(*result.shape, seed=99)
    with OperatorLog() as log:
        (gradient,) = torch.autograd.grad(result, points[wanted], weights)
    assert log.names == ["gradkit::cdist_backward"]
    assert_close(gradient, expected)

    def one_side(x):
        return gt.cdist(x, points[1][0]) if wanted == 0 else gt.cdist(points[0][0], x)

    assert gradgradcheck(one_side, randn(2, 4, seed=2, grad=True), check_fwd_over_rev=True)


@pytest.mark.parametrize("dtype", HALF_TYPES)
@pytest.mark.parametrize("p", [2.0, 9.0, math.inf])
def test_16_bit_points_keep_float32_distances(dtype, p):
    x1, x2 = randn(6, 5, dtype=dtype), randn(7, 5, dtype=dtype, seed=1)
    result, x1_grad, x2_grad = value_and_gradients(lambda a, b: gt.cdist(a, b, p), (x1, x2))
    wide = gradkit.cdist(x1, x2, p, out=torch.empty(6, 7))
    weights = randn(6, 7, dtype=dtype, seed=99)
    assert_same_bits(result, wide.to(dtype))
    assert_same_bits(x1_grad, gradkit.cdist_backward(weights, x1, x2, wide, p))
    assert_within_bound("cdist_backward", x2_grad, weights.T, x2, x1, wide.T, p)


@each_function
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_16_bit_higher_derivatives(case, dtype):
    def derivatives(inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        first = torch.autograd.grad(case.ours(*inputs).square().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(first[0].flatten()[0], inputs)
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(x, x.detach().flip(0)) for x in inputs]
            return *second, forward_ad.unpack_dual(case.ours(*duals)).tangent

    narrow = case.inputs(dtype)
    exact = derivatives([x.double() for x in narrow])
    tolerance = 8 * torch.finfo(dtype).eps
    assert_close(derivatives(narrow), [x.to(dtype) for x in exact], rtol=tolerance, atol=tolerance)


def test_only_what_the_backward_needs_is_saved():
    x, y = randn(4, 6, grad=True), randn(4, 6, seed=1, grad=True)
    ends = torch.tensor([1, 2, 2, 4], dtype=torch.int32)

    def identities(tensors):
        return [id(tensor) for tensor in tensors]

    assert saved_by(gt.unfold, x, 1, 2, 1) == []
    assert saved_by(gt.grouped_bias_add, x, y.detach(), ends) == []
    assert identities(saved_by(gt.grouped_bias_add, x, y, ends)) == [id(ends)]
    assert identities(saved_by(gt.swiglu, x)) == [id(x)]
    assert identities(saved_by(gt.silu_mul, x, y)) == [id(x), id(y)]
    assert identities(saved_by(gt.cdist, x, y, 1.0)) == [id(x), id(y)]
    assert [tensor.shape for tensor in saved_by(gt.cdist, x, y)] == [(4, 6), (4, 6), (4, 4)]


def test_a_change_to_a_saved_tensor_is_caught():
    gate = randn(3, grad=True) * 1
    result = gt.silu_mul(gate, gate)
    gate.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_unfold_is_a_view_that_may_be_written_through():
    def run(unfold, write):
        leaf = randn(2, 9, grad=True)
        base = leaf * 2
        windows = unfold(base[1], 0, 2, 3)
        assert windows._base is base
        (windows if write == "view" else base).mul_(3)
        (windows.square().sum() + base.sin().sum()).backward()
        return base.detach(), leaf.grad

    for write in ("view", "base"):
        assert_close(run(gt.unfold, write), run(torch.Tensor.unfold, write))
    with pytest.raises(RuntimeError, match="view of a leaf"):
        gt.unfold(randn(4, grad=True), 0, 2, 2).mul_(2)


def test_forward_mode_through_unfold_of_a_view():
    x, tangent = randn(2, 6), randn(2, 6, seed=1)
    with forward_ad.dual_level():
        windows = gt.unfold(forward_ad.make_dual(x, tangent)[1], 0, 3, 2)
        assert_close(forward_ad.unpack_dual(windows).tangent, tangent[1].unfold(0, 3, 2))


def test_unfold_takes_a_step_too_large_for_a_stride():
    x = randn(3, 2, grad=True)
    gt.unfold(x, 0, 2, 2**63 - 1).sum().backward()
    assert x.grad.tolist() == [[1, 1], [1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (gt.cdist, [(0, 3), (2, 3)]),
        (gt.cdist, [(2, 0), (3, 0)]),
        (gt.cdist, [(0, 2, 3), (2, 3)]),
        (gt.swiglu, [(3, 0)]),
        (gt.silu_mul, [(0,), (0,)]),
        (gt.grouped_bias_add, [(2, 0, 3), (2, 3)]),
        (lambda x, bias: gt.grouped_bias_add(x, bias, []), [(0, 3), (0, 3)]),
        (lambda x: gt.unfold(x, 0, 0, 1), [(3,)]),
    ],
)
def test_empty_shapes_give_zero_gradients(function, shapes):
    _, *gradients = value_and_gradients(function, [randn(*shape) for shape in shapes])
    assert_close(gradients, [torch.zeros(shape, dtype=torch.float64) for shape in shapes])


def test_cdist_has_the_signature_of_torch_cdist():
    def outline(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    squared = ("squared", inspect.Parameter.KEYWORD_ONLY, False)
    assert outline(gt.cdist) == [*outline(torch.cdist), squared]
    x = randn(30, 3)
    assert_same_bits(gt.cdist(x, x, 2, compute_mode="use_mm_for_euclid_dist"), gt.cdist(x, x))


def test_the_swiglu_module():
    module, x = gt.SwiGLU(dim=0), randn(4, 3)
    assert_same_bits(module(x), gradkit.swiglu(x, 0))
    assert repr(module) == "SwiGLU(dim=0)"
    assert not module.state_dict()


def test_the_gated_module():
    keywords = {"alpha": 1.702, "limit": 0.5, "offset": 1.0, "interleaved": True}
    module, x = gt.Gated(0, **keywords), randn(4, 3)
    for each in module, pickle.loads(pickle.dumps(module)):
        assert_same_bits(each(x), gradkit.gated(x, 0, **keywords))
    assert not module.state_dict()
    with pytest.raises(ValueError, match=r"^Gated: limit is -1; expected 0 or more"):
        gt.Gated(limit=-1)


def test_every_kind_of_group_idx():
    x, bias = randn(4, 2), randn(2, 2, seed=1)
    expected = x + bias[[0, 0, 1, 1]]
    ends = torch.tensor([2, 4])
    for index in ([2, 4], (2, 4), range(2, 5, 2), ends, ends.int(), ends.numpy(), list(ends)):
        assert_same_bits(gt.grouped_bias_add(x, bias, index), expected)


@each_function
def test_nothing_is_recorded_where_pytorch_skips_autograd(case):
    expected = case.ours(*case.inputs())
    leaves = case.inputs(grad=True)
    with torch.inference_mode(), torch.enable_grad():
        inside = case.ours(*leaves)
        frozen = case.inputs(grad=True)
    # An index or an `eps` is a normal tensor, and brings autograd back.
    has_others = case.name in ("grouped", "softmin", "kernel_sum")
    for result in [inside] if has_others else [inside, case.ours(*frozen)]:
        assert result.grad_fn is None
        assert_same_bits(result.detach(), expected)
