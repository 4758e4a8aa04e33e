"""The models behind the saved files, and their formulas in plain PyTorch.

The pickles name this module and its classes, so those names must stay.
"""

import torch
from torch import nn

import gradkit.torch as gt


def _leaves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes)


class TwoProjections(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(4, 6), nn.Linear(4, 6)
        self.down_proj, self.act_fn = nn.Linear(6, 4), nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class OneProjection(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_up_proj, self.down_proj = nn.Linear(4, 12), nn.Linear(6, 4)
        self.activation_fn = nn.SiLU()

    def forward(self, x):
        gate, up = self.gate_up_proj(x).chunk(2, dim=-1)
        return self.down_proj(up * self.activation_fn(gate))


def model(last):
    torch.manual_seed(0)
    return nn.Sequential(TwoProjections(), OneProjection(), last).double()


def gelu_model(last):
    layers = model(last)
    layers[0].act_fn, layers[1].activation_fn = nn.GELU(), nn.GELU("tanh")
    return layers


class Forwards(nn.Module):
    """The functions of 0.1.0. `functions` is `gradkit.torch`, or anything with the same names."""

    def __init__(self, functions=gt):
        super().__init__()
        self.functions = functions

    @staticmethod
    def inputs():
        return _leaves((6, 4), (2, 4), (3, 4))

    def forward(self, x, bias, points):
        f = self.functions
        return (
            f.cdist(x, points, 3.0),
            f.grouped_bias_add(x, bias, [2, 3], group_idx_type="counts", padded=True),
            f.grouped_bias_add(x, bias, [2, 6]),
            f.grouped_bias_add(x.view(2, 3, 4), bias),
            f.silu_mul(x[:3], points),
            f.swiglu(x, 0),
            f.unfold(x, 0, 3, 2),
        )


class FusedForwards(Forwards):
    """The functions that came with 0.2.0."""

    def forward(self, x, bias, points):
        f, image = self.functions, x.view(2, 3, 4)
        return (
            f.cdist(x, points, squared=True),
            f.knn(x, points, 2, p=1.0)[0],
            f.chamfer(x, points, squared=True),
            f.softmin(x, points, 0.5, bias[0, :3]),
            f.kernel_sum(x, points, points, bias[0, 0].exp(), squared=True),
            f.gated(x, alpha=1.702, limit=1.0, offset=1.0, interleaved=True),
            f.gated_mul(x[:3], points, activation="gelu"),
            f.im2col(image, (2, 2), padding=1, stride=2),
            f.col2im(x, (3, 4), (2, 3)),
        )


class Backwards(nn.Module):
    """The operators that a program holds if it was traced through a backward pass."""

    @staticmethod
    def inputs():
        return _leaves((6, 4), (3, 4), (6, 3))

    def forward(self, x, points, weights):
        ops = torch.ops.gradkit
        distances = ops.cdist(x, points, 3.0, True)
        return (
            ops.cdist_backward(weights, x, points, None, 1.0),
            *ops.cdist_backward_both(weights, x, points, distances, 3.0),
            ops.grouped_bias_add_grad(x, torch.tensor([2, 3]), True, True),
            *ops.silu_mul_grad(x[3:], x[:3], points),
            ops.swiglu_grad(points, x, 0),
            ops.unfold_grad(weights, [13], 0, 3, 2),
        )
