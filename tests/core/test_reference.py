"""The reference against PyTorch's float64 autograd, and against values worked out by hand."""

import inspect
import math
import tracemalloc

import numpy as np
import pytest
import torch

import gradkit
from gradkit import reference
from gradkit._sliding import image_shape, sliding
from support import OPERATORS, cases, normal, to_torch
from support.gates import torch_gated, torch_gated_mul


def torch_grouped_bias_add(x, bias, group_idx=None, *, group_idx_type="ends", padded=False):
    if group_idx is None:
        return x + bias[:, None]
    counts = group_idx
    if group_idx_type == "ends":
        counts = torch.diff(group_idx, prepend=group_idx.new_zeros(1))
    rows = bias.repeat_interleave(counts, 0)
    return x + torch.cat([rows, rows.new_zeros(len(x) - len(rows), x.shape[1])])


def torch_silu_mul(gate, up):
    return torch.nn.functional.silu(gate) * up


def torch_swiglu(x, dim):
    return torch_silu_mul(*x.tensor_split(2, dim))


def torch_cdist(x1, x2, p, squared=False):
    d = x1[..., :, None, :] - x2[..., None, :, :]
    if squared:
        return d.square().sum(-1)
    # torch.cdist's own gradient is NaN at a zero difference when p < 1.
    if p < 1:
        powers = torch.where(d == 0, 0, torch.where(d == 0, 1, d).abs() ** p).sum(-1)
        return powers if p == 0 else powers ** (1 / p)
    return torch.cdist(x1, x2, p, "donot_use_mm_for_euclid_dist")


def torch_im2col(x, *window):
    """PyTorch's own has two dimensions only, so this takes windows along one at a time."""
    kernel_size, dilation, padding, stride = sliding("im2col", *window)
    rank, first = x.ndim, x.ndim - len(kernel_size)
    x = torch.nn.functional.pad(x, [width for width in padding[::-1] for _ in range(2)])
    for dim, size, gap, step in zip(range(first, rank), kernel_size, dilation, stride, strict=True):
        x = x.unfold(dim, gap * (size - 1) + 1, step)[..., ::gap]
    x = x.permute(*range(first), *range(rank, x.ndim), *range(first, rank))
    return x.flatten(rank).flatten(first - 1, rank - 1)


FORWARDS = {
    "grouped_bias_add": torch_grouped_bias_add,
    "gated": torch_gated,
    "gated_mul": torch_gated_mul,
    "swiglu": torch_swiglu,
    "silu_mul": torch_silu_mul,
    "unfold": torch.Tensor.unfold,
    "im2col": torch_im2col,
    "cdist": torch_cdist,
}


def autograd(forward, grad, *inputs):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    return torch.autograd.grad(forward(*leaves), leaves, grad)


def by_autograd(name, args, kwargs):
    grad, *rest = args
    if name == "grouped_bias_add_grad":
        bias = grad.new_zeros(len(rest[0] if rest else grad), grad.shape[-1])
        return autograd(lambda b: torch_grouped_bias_add(grad, b, *rest, **kwargs), grad, bias)
    if name == "swiglu_grad":
        return autograd(lambda x: torch_swiglu(x, rest[1]), grad, rest[0])
    if name == "silu_mul_grad":
        return autograd(torch_silu_mul, grad, *rest)
    if name == "gated_grad":
        return autograd(lambda x: torch_gated(x, rest[1], **kwargs), grad, rest[0])
    if name == "gated_mul_grad":
        return autograd(lambda *halves: torch_gated_mul(*halves, **kwargs), grad, *rest)
    if name == "unfold_grad":
        return autograd(lambda x: x.unfold(*rest[1:]), grad, grad.new_zeros(rest[0]))
    if name == "col2im":
        image = grad.new_zeros(image_shape(grad.shape, *sliding(name, *rest)[:2]))
        return autograd(lambda x: torch_im2col(x, *rest[1:]), grad, image)
    x1, x2, _, p = rest
    return autograd(lambda x: torch_cdist(x, x2, p, **kwargs), grad, x1)


@pytest.mark.parametrize("case", cases(), ids=str)
def test_agrees_with_pytorch(case):
    tensors = case.args("float64", to_torch)
    if case.name in FORWARDS:
        expected = (FORWARDS[case.name](*tensors, **case.kwargs),)
    else:
        expected = by_autograd(case.name, tensors, case.kwargs)
    actual = getattr(reference, case.name)(*case.args("float64"), **case.kwargs)
    for ours, theirs in zip(actual if len(expected) > 1 else [actual], expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-11, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", OPERATORS)
def test_takes_the_same_arguments_less_out(name):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters if p.name != "out"]

    assert described(getattr(reference, name)) == described(getattr(gradkit, name))


def test_swiglu_gradient_at_two():
    assert reference.swiglu_grad([1], [2, 1]) == pytest.approx([1.0907842488, 1.7615941560])


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize(("p", "distance"), [(2, 5), (1000, 4), (0.5, (3**0.5 + 2) ** 2)])
def test_cdist_keeps_its_range(p, distance, scale):
    result = reference.cdist([[3 * scale, -4 * scale]], [[0, 0]], p)
    assert result / scale == pytest.approx(np.array([[distance]]), rel=1e-14)


def test_cdist_backward_survives_a_weight_out_of_range():
    result = reference.cdist_backward([[1e300]], [[1e-4]], [[0]], [[1]], 101)
    assert result * 1e100 == pytest.approx(np.ones((1, 1)), rel=1e-12)
    assert reference.cdist_backward([[0]], [[1e4]], [[0]], [[1]], 1000) == 0


def test_p_is_rounded_to_the_compute_type():
    points = np.array([[3, 4]], np.float32), np.zeros((1, 2), np.float32)
    assert reference.cdist(*points, 1e-60) == 2
    assert reference.cdist(*points, 0.1) == reference.cdist(*points, float(np.float32(0.1)))
    assert reference.cdist(*points, 0.1) != reference.cdist([[3, 4]], [[0, 0]], 0.1)


@pytest.mark.parametrize(("dtype", "expected"), [("float32", [[1, 1]]), ("float64", [[1, 0]])])
def test_ties_at_infinity_are_decided_in_the_compute_type(dtype, expected):
    one, x1, x2 = (np.array([row], dtype) for row in ([1], [1, 1], [0, 1e-9]))
    assert reference.cdist_backward(one, x1, x2, one, math.inf).tolist() == expected


def test_cdist_holds_no_array_of_every_difference():
    x, pairs = normal((160, 128)), np.ones((160, 160), np.float32)
    tracemalloc.start()
    try:
        reference.cdist(x, x)
        reference.cdist_backward(pairs, x, x, pairs)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < pairs.size * 128 * 8 / 5


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("grouped_bias_add_grad", (np.ones((3, 2)), [2, 1, 3]), r"group_idx\[1\] is 1"),
        ("grouped_bias_add_grad", (np.ones((3, 2)), [2]), "group_idx covers 2 rows"),
        ("swiglu", (np.ones(3),), "x has shape"),
        ("silu_mul", (np.ones(3), np.ones(1)), "up has shape"),
        ("unfold_grad", (np.ones((2, 2)), [4], 0, 2, 1), "grad_out has shape"),
        ("cdist", (np.ones((2, 2)), np.ones((2, 2)), -1), "p is -1"),
    ],
)
def test_refuses_what_has_no_definition(name, args, words):
    with pytest.raises(ValueError, match=f"^{name}: {words}"):
        getattr(reference, name)(*args)
