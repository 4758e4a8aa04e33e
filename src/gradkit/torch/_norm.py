"""The derivatives of the p-norm in PyTorch operations, for forward mode and higher derivatives.

These hold a value for each pair and coordinate, (..., P, Q, M). A term that the first-order formula
sets to zero is masked on the way in as well as on the way out, so that none of its own derivatives
is NaN.
"""

import ctypes
import math

import torch
from torch import Tensor

from gradkit.torch._tensors import widened


def differences(x1: Tensor, x2: Tensor) -> Tensor:
    x1, x2 = widened(x1, x2)
    return x1.unsqueeze(-2) - x2.unsqueeze(-3)


def summed_per_point(terms: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """The transpose of `differences`."""
    return (
        terms.sum(-2).sum_to_size(x1.shape).to(x1.dtype),
        -terms.sum(-3).sum_to_size(x2.shape).to(x2.dtype),
    )


class Norm:
    """The p-norm around some differences (..., M), in the compute type.

    `distances` are their norms, and are themselves differentiable. None asks for the squares.
    """

    def __init__(self, differences: Tensor, distances: Tensor | None, p: float) -> None:
        self._p = p if differences.dtype == torch.float64 else ctypes.c_float(p).value
        self._d = differences
        self._is_squared = distances is None
        if distances is None:
            self._slope = 2 * differences
        else:
            self._c = distances.unsqueeze(-1)
            self._slope = self._find_slope()

    def tangent(self, step: Tensor) -> Tensor:
        """The change in each distance when the differences move by `step`."""
        return (self._slope * step).sum(-1)

    def gradient(self, grad: Tensor) -> Tensor:
        """That of the differences, from the distances'."""
        return self._slope * grad.unsqueeze(-1)

    def curvature(self, grad: Tensor, step: Tensor) -> Tensor:
        """`grad` times the Hessian times `step`. It is symmetric, so it serves both modes."""
        if self._is_squared:
            return 2 * grad.unsqueeze(-1) * step
        if self._p in (0, 1, math.inf):
            return torch.zeros_like(self._d)
        apart = self._c != 0
        own = step if self._p == 2 else self._ratio_to(self._p - 2) * step
        shared = self._slope * self.tangent(step).unsqueeze(-1)
        change = (own - shared) / torch.where(apart, self._c, 1) * (self._p - 1)
        return torch.where(apart, change * grad.unsqueeze(-1), 0)

    def _find_slope(self) -> Tensor:
        d, c, p = self._d, self._c, self._p
        if p == 0:
            return torch.zeros_like(d)
        if p == 2:
            return torch.where(c != 0, d / torch.where(c != 0, c, 1), 0)
        sign = torch.where(d.isnan(), math.nan, d.sign())
        if p == 1:
            return sign
        if p == math.inf:
            return torch.where(c.isnan(), math.nan, torch.where(d.abs() == c, sign, 0))
        return sign * self._ratio_to(p - 1)

    def _ratio_to(self, power: float) -> Tensor:
        """`(abs(d) / c) ** power`, and 0 where either is 0."""
        live = (self._d != 0) & (self._c != 0)
        ratio = torch.where(live, self._d.abs(), 1) / torch.where(live, self._c, 1)
        return torch.where(live, ratio**power, 0)
