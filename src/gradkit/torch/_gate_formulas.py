"""A gate's forward mode and second derivatives, in PyTorch's own operations."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gradkit._gate import (
    DENSITY_AT_ZERO,
    GELU,
    GELU_CUBIC,
    GELU_LINEAR,
    GELU_SATURATES,
    SILU,
    Gate,
)
from gradkit.torch._tensors import widened


def tangent(kind: Gate, gate: Tensor, up: Tensor, gate_step: Tensor, up_step: Tensor) -> Tensor:
    """The change in the gate's result along a step."""
    at = _Point.of(kind, gate, up, gate_step, up_step)
    weight, slope, _ = _activation(kind, at.a)
    return (slope * at.b * at.a_step + at.a * weight * at.b_step).to(gate.dtype)


def curvature(
    kind: Gate, y_grad: Tensor, gate: Tensor, up: Tensor, gate_step: Tensor, up_step: Tensor
) -> tuple[Tensor, Tensor]:
    """The change in both gradients along a step, with `y_grad` held still.

    A Hessian is symmetric, so this serves forward and reverse mode alike.
    """
    (g,), at = widened(y_grad), _Point.of(kind, gate, up, gate_step, up_step)
    _, slope, bend = _activation(kind, at.a)
    changes = g * (bend * at.b * at.a_step + slope * at.b_step), g * slope * at.a_step
    gate_change, up_change = _unless_clamped(kind, gate, up, *changes)
    return gate_change.to(gate.dtype), up_change.to(gate.dtype)


def halves(x: Tensor, dim: int, interleaved: bool) -> tuple[Tensor, Tensor]:
    dim, half = dim % x.ndim, x.shape[dim] // 2
    if interleaved:
        pairs = x.reshape(*x.shape[:dim], half, 2, *x.shape[dim + 1 :])
        return pairs.select(dim + 1, 0), pairs.select(dim + 1, 1)
    return x.narrow(dim, 0, half), x.narrow(dim, half, half)


def packed(parts: tuple[Tensor, Tensor], dim: int, interleaved: bool) -> Tensor:
    """The inverse of `halves`."""
    if not interleaved:
        return torch.cat(parts, dim)
    shape = list(parts[0].shape)
    shape[dim] *= 2
    return torch.stack(parts, dim % len(shape) + 1).reshape(shape)


class _Point(NamedTuple):
    """The factors and their steps, past the limit and the offset, in the compute type."""

    a: Tensor
    b: Tensor
    a_step: Tensor
    b_step: Tensor

    @staticmethod
    def of(kind: Gate, gate: Tensor, up: Tensor, *steps: Tensor) -> "_Point":
        _, _, limit, offset = kind
        a, b = widened(gate, up)
        if limit < math.inf:
            a = torch.where(a > limit, limit, a)
            b = torch.where(b.abs() > limit, limit * b.sign(), b)
        return _Point(
            a, b + offset if offset else b, *_unless_clamped(kind, gate, up, *widened(*steps))
        )


def _unless_clamped(
    kind: Gate, gate: Tensor, up: Tensor, of_gate: Tensor, of_up: Tensor
) -> tuple[Tensor, Tensor]:
    limit = kind[2]
    if limit == math.inf:
        return of_gate, of_up
    a, b = widened(gate, up)
    return torch.where(a > limit, 0, of_gate), torch.where(b.abs() > limit, 0, of_up)


def _activation(kind: Gate, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For the activation `a * weight`: the weight, and the activation's first two derivatives."""
    activation, alpha, _, _ = kind
    if activation == SILU:
        z = a if alpha == 1 else alpha * a
        s, rest = torch.sigmoid(z), torch.sigmoid(-z)
        return s, s * (1 + z * rest), alpha * s * rest * (2 + z * (rest - s))
    a = a.clamp(-GELU_SATURATES, GELU_SATURATES)
    square = a * a
    if activation == GELU:
        weight, density = torch.erfc(a * -math.sqrt(0.5)) / 2, DENSITY_AT_ZERO * (square / -2).exp()
        return weight, weight + a * density, density * (2 - square)
    z, rate = a * (GELU_LINEAR + GELU_CUBIC * square), GELU_LINEAR + 3 * GELU_CUBIC * square
    s, rest = torch.sigmoid(z), torch.sigmoid(-z)
    bend = s * rest * (rate * (2 + a * rate * (rest - s)) + 6 * GELU_CUBIC * square)
    return s, s * (1 + a * rate * rest), bend
