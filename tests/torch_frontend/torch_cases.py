"""Calls of gradkit.torch, each beside the same formula in plain PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gradkit.torch as gt
from gradkit import reference
from support.gates import torch_gated, torch_gated_mul


def randn(*shape, dtype=torch.float64, seed=0, grad=False):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return values.to(dtype).requires_grad_(grad)


def plain_cdist(x1, x2, p=2.0, squared=False):
    if squared:
        return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).square().sum(-1)
    sizes = (x1.unsqueeze(-2) - x2.unsqueeze(-3)).abs()
    if p == 0:
        return sizes.sign().sum(-1)
    return sizes.amax(-1) if p == math.inf else (sizes**p).sum(-1) ** (1 / p)


def filled_slots(x1, x2, **options):
    """knn's distances, with 0 for an empty slot."""
    distances, indices = gt.knn(x1, x2, **options)
    return torch.where(indices < 0, 0, distances)


def plain_knn(x1, x2, k=1, lengths1=None, lengths2=None, exclude_self=False, **options):
    rows, columns = torch.arange(x1.shape[-2]).unsqueeze(-1), torch.arange(x2.shape[-2])
    real = (rows != columns) | (not exclude_self)
    for places, lengths in ((rows, lengths1), (columns, lengths2)):
        if lengths is not None:
            real = real & (places < torch.as_tensor(lengths)[..., None, None])
    distances = torch.where(real, plain_cdist(x1, x2, **options), math.inf)
    nearest = distances.sort(stable=True).values.narrow(-1, 0, k)
    return torch.where(nearest == math.inf, 0, nearest)


def plain_chamfer(x1, x2, lengths1=None, lengths2=None, **options):
    return sum(
        plain_knn(a, b, 1, own, other, **options).sum((-2, -1))
        / (a.shape[-2] if own is None else torch.as_tensor(own).clamp(min=1))
        for a, b, own, other in ((x1, x2, lengths1, lengths2), (x2, x1, lengths2, lengths1))
    )


def plain_softmin(x1, x2, eps, bias=None, **options):
    exponents = -plain_cdist(x1, x2, **options) / eps
    return -eps * (exponents if bias is None else exponents + bias.unsqueeze(-2)).logsumexp(-1)


def plain_kernel_sum(x1, x2, v, eps, **options):
    return (-plain_cdist(x1, x2, **options) / eps).exp() @ v


def _soft_forms(softmin, kernel_sum):
    """Of normal inputs: with the points alone, and with every operand."""
    return {
        "softmin": softmin,
        "kernel_sum": lambda x1, x2, **options: kernel_sum(x1, x2, x2, **options),
        "full_softmin": lambda x1, x2, bias, e, **options: softmin(
            x1, x2, e.exp(), bias, **options
        ),
        "full_kernel_sum": lambda x1, x2, v, e, **options: kernel_sum(
            x1, x2, v, e.exp(), **options
        ),
    }


def plain_silu_mul(gate, up):
    return gate * gate.sigmoid() * up


def plain_swiglu(x, dim=-1):
    return plain_silu_mul(*x.chunk(2, dim))


def plain_unfold(x, dim, size, step):
    starts = range(0, x.shape[dim] - size + 1, step)
    dim %= x.ndim
    return torch.stack([x.narrow(dim, start, size).movedim(dim, -1) for start in starts], dim)


def selection(size, *window):
    """For each element of a window and each window, a row that is 1 at its position."""
    one_hot = np.eye(math.prod(size)).reshape(-1, 1, *size)
    return torch.from_numpy(reference.im2col(one_hot, *window)).permute(1, 2, 0)


def plain_im2col(x, kernel_size, dilation=1, padding=0, stride=1):
    rank = len(kernel_size)
    picks = selection(x.shape[-rank:], kernel_size, dilation, padding, stride).to(x.dtype)
    return (x.flatten(-rank)[..., None, None, :] * picks).sum(-1).flatten(-3, -2)


def plain_col2im(columns, output_size, kernel_size, dilation=1, padding=0, stride=1):
    picks = selection(output_size, kernel_size, dilation, padding, stride).to(columns.dtype)
    terms = columns.unflatten(-2, (-1, len(picks))).unsqueeze(-1) * picks
    return terms.sum((-3, -2)).unflatten(-1, output_size)


def plain_grouped(x, bias, group_idx=None, group_idx_type="ends", padded=False):
    if group_idx is None:
        return x + bias.unsqueeze(1)
    index = torch.as_tensor(group_idx)
    ends = index.cumsum(0) if group_idx_type == "counts" else index
    group = (torch.arange(len(x)).unsqueeze(1) >= ends).sum(1)
    return x + torch.cat([bias, torch.zeros_like(bias[:1])])[group]


class Case(NamedTuple):
    name: str
    ours: Callable
    plain: Callable
    shapes: tuple
    backward: str

    @property
    def launches(self):
        """Of the backward's kernel, for all the gradients."""
        return {"knn": 2, "chamfer": 4}.get(self.name.split("-")[0], 1)

    def inputs(self, dtype=torch.float64, *, seed=0, grad=False, batch=()):
        return tuple(
            randn(*batch, *shape, dtype=dtype, seed=seed + position, grad=grad)
            for position, shape in enumerate(self.shapes)
        )


_FUNCTIONS = {
    "cdist": (gt.cdist, plain_cdist, "cdist_backward_both"),
    "chamfer": (gt.chamfer, plain_chamfer, "knn_backward"),
    "col2im": (gt.col2im, plain_col2im, "im2col"),
    "im2col": (gt.im2col, plain_im2col, "col2im"),
    "knn": (filled_slots, plain_knn, "knn_backward"),
    "gated": (gt.gated, torch_gated, "gated_grad"),
    "gated_mul": (gt.gated_mul, torch_gated_mul, "gated_mul_grad"),
    "grouped": (gt.grouped_bias_add, plain_grouped, "grouped_bias_add_grad"),
    "silu_mul": (gt.silu_mul, plain_silu_mul, "silu_mul_grad"),
    "swiglu": (gt.swiglu, plain_swiglu, "swiglu_grad"),
    "unfold": (gt.unfold, plain_unfold, "unfold_grad"),
}
for _name, _plain in _soft_forms(plain_softmin, plain_kernel_sum).items():
    _ours = _soft_forms(gt.softmin, gt.kernel_sum)[_name]
    _FUNCTIONS[_name] = (_ours, _plain, f"{_name.removeprefix('full_')}_backward")


def _case(name, *shapes, **options):
    ours, plain, backward = _FUNCTIONS[name.split("-")[0]]
    return Case(name, partial(ours, **options), partial(plain, **options), shapes, backward)


ONE_OF_EACH = [
    _case("cdist", (3, 2), (4, 2), p=1.7),
    _case("grouped", (5, 2), (3, 2), group_idx=torch.tensor([2, 2, 5], dtype=torch.int32)),
    _case("silu_mul", (2, 3), (2, 3)),
    _case("swiglu", (3, 4)),
    _case("unfold", (2, 7), dim=1, size=3, step=2),
    _case("knn", (3, 2), (5, 2), k=2, p=1.7),
    _case("chamfer", (3, 2), (5, 2)),
    _case("im2col", (2, 2, 2, 3), kernel_size=(2, 2), padding=(0, 1), stride=(1, 2)),
    _case("col2im", (2, 4, 3), output_size=(5,), kernel_size=(2,), dilation=2),
    _case("softmin", (3, 2), (4, 2), eps=0.7, squared=True),
    _case("kernel_sum", (3, 2), (4, 2), eps=1.5, p=1.7),
    _case("gated", (3, 4), alpha=1.702, limit=0.7, offset=1.0, interleaved=True),
    _case("gated_mul", (2, 3), (2, 3), activation="gelu_tanh"),
]
CASES = [
    *ONE_OF_EACH,
    *[_case(f"cdist-{p}", (2, 3), (3, 3), p=p) for p in (0.0, 0.5, 1.0, 2.0, 3.0, math.inf)],
    _case("cdist-broadcast", (2, 1, 2, 2), (2, 1, 2)),
    _case("cdist-squared", (2, 3), (3, 3), squared=True),
    _case("knn-ragged", (2, 3, 2), (4, 2), k=3, lengths1=[3, 1], lengths2=torch.tensor([2, 4])),
    _case("knn-graph", (4, 2), (4, 2), k=2, squared=True, exclude_self=True),
    _case("chamfer-ragged", (2, 2), (3, 3, 2), p=3.0, lengths2=[3, 0, 2]),
    _case("full_softmin", (2, 2, 2), (3, 2), (3,), (), p=3.0),
    _case("full_kernel_sum", (2, 2), (3, 2), (2, 3, 1), (), squared=True),
    _case("gated-first", (4, 2), dim=0, activation="gelu", interleaved=True),
    _case("gated_mul-limited", (2, 3), (2, 3), activation="gelu", limit=0.5, offset=-1),
    _case("grouped-dense", (2, 3, 2), (2, 2)),
    _case("grouped-padded", (5, 2), (2, 2), group_idx=[1, 2], group_idx_type="counts", padded=True),
    _case("swiglu-first", (4, 2), dim=0),
    _case("unfold-gaps", (8, 2), dim=-2, size=2, step=3),
    _case("im2col-volume", (1, 2, 3, 2), kernel_size=(2, 2, 1)),
    _case("col2im-unbatched", (4, 2), output_size=(2, 3), kernel_size=(2, 2)),
]

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
each_function = pytest.mark.parametrize("case", ONE_OF_EACH, ids=lambda case: case.name)


def value_and_gradients(function, inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    weights = randn(*result.shape, dtype=result.dtype, seed=99)
    return result.detach(), *torch.autograd.grad(result, leaves, weights)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class OperatorLog(TorchDispatchMode):
    """The names of the operators that run, views aside."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.names.append(operator.name())
        return operator(*args, **(kwargs or {}))
