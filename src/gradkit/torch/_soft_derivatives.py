"""Forward mode and higher derivatives of softmin and kernel_sum, in PyTorch operations.

They take a block of x1's rows at a time, and hold a value for each of its pairs and coordinates.
Operands and their steps come as (x1, x2, weights, eps), where the weights are the bias or v.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gradkit.torch._cdist import unrounded_distances
from gradkit.torch._norm import Norm, differences
from gradkit.torch._tensors import compute_type

# The differences that a block may hold.
_BLOCK_VALUES = 2**22


class Block(ABC):
    """Some rows' pairs, and how they change along a step."""

    # Of the result, counted from the end.
    row_dim: int

    def __init__(
        self, operands: Sequence[Tensor], steps: Sequence[Tensor], p: float, squared: bool
    ) -> None:
        x1, x2, self.weights, eps = operands
        self.weights_step = steps[2]
        self.eps, self.eps_step = (x.unsqueeze(-1).unsqueeze(-1) for x in (eps, steps[3]))
        self.distances = unrounded_distances(x1, x2, p, squared)
        self._norm = Norm(differences(x1, x2), None if squared else self.distances, p)
        self._step = differences(*steps[:2])
        self.distance_steps = self._norm.tangent(self._step)

    @abstractmethod
    def tangent(self) -> Tensor:
        """The change in the result."""

    @abstractmethod
    def curvature(self, grad: Tensor) -> Sequence[Tensor]:
        """The change in the four gradients, with `grad` held still."""

    def through_points(self, distance_grad: Tensor, its_step: Tensor) -> tuple[Tensor, Tensor]:
        terms = self._norm.curvature(distance_grad, self._step) + self._norm.gradient(its_step)
        return terms.sum(-2), -terms.sum(-3)


class SoftminBlock(Block):
    row_dim = -1

    def __init__(
        self, operands: Sequence[Tensor], steps: Sequence[Tensor], p: float, squared: bool
    ) -> None:
        x1, x2, bias, eps = operands
        kept = bias * eps.unsqueeze(-1) != -math.inf
        # A dropped column, and a row with no column, must reach no arithmetic, even by a step.
        masks = kept.any(-1, keepdim=True).unsqueeze(-1), kept.unsqueeze(-1), kept
        (x1, x2, bias), own_steps = (
            [torch.where(mask, x, 0) for mask, x in zip(masks, four[:3], strict=True)]
            for four in (operands, steps)
        )
        super().__init__((x1, x2, bias.unsqueeze(-2), eps), (*own_steps, steps[3]), p, squared)
        kept = kept.unsqueeze(-2)
        costs = self.distances - self.eps * self.weights
        offered = torch.where(kept, costs.detach(), math.inf)
        least = offered.amin(-1, keepdim=True) if costs.shape[-1] else offered
        # Where a power is 0 its exponent may be huge, and would make NaN of the zeros around it.
        live = kept & ~(((least - offered) / self.eps.detach()).exp() == 0)
        exponents = torch.where(live, least - costs, 0) / self.eps
        powers = torch.where(live, exponents.exp(), 0)
        total = powers.sum(-1, keepdim=True)
        self._has_column = total != 0
        total = torch.where(self._has_column, total, 1)
        self._shares = powers / total
        self._eps_slopes = torch.where(live, exponents - total.log() - self.weights, 0)
        self._bias_step = self.weights_step.unsqueeze(-2)

    def tangent(self) -> Tensor:
        steps = self.distance_steps - self.eps * self._bias_step + self.eps_step * self._eps_slopes
        return (self._shares * steps).sum(-1)

    def curvature(self, grad: Tensor) -> Sequence[Tensor]:
        exponent_steps = (
            self._bias_step - (self.distance_steps + self.eps_step * self._eps_slopes) / self.eps
        )
        mean = (self._shares * exponent_steps).sum(-1, keepdim=True)
        weighted = torch.where(self._has_column, grad.unsqueeze(-1), 0) * self._shares
        step = weighted * (exponent_steps - mean)
        return (
            *self.through_points(weighted, step),
            -(self.eps_step * weighted + self.eps * step).sum(-2),
            (step * self._eps_slopes - weighted * self._bias_step).sum((-2, -1)),
        )


class KernelSumBlock(Block):
    row_dim = -2

    def __init__(
        self, operands: Sequence[Tensor], steps: Sequence[Tensor], p: float, squared: bool
    ) -> None:
        super().__init__(operands, steps, p, squared)
        # Where a power is 0 its exponent may be huge, and would make NaN of the zeros around it.
        live = ~((-self.distances / self.eps).detach().exp() == 0)
        self._exponents = torch.where(live, -self.distances, 0) / self.eps
        self._powers = torch.where(live, self._exponents.exp(), 0)
        distance_steps = torch.where(live, self.distance_steps, 0)
        self._exponent_steps = -(distance_steps + self.eps_step * self._exponents) / self.eps
        self._power_steps = self._powers * self._exponent_steps

    def tangent(self) -> Tensor:
        return _product(self._power_steps, self.weights) + _product(self._powers, self.weights_step)

    def curvature(self, grad: Tensor) -> Sequence[Tensor]:
        dots, dot_steps = (
            _product(grad, x.transpose(-1, -2)) for x in (self.weights, self.weights_step)
        )
        weighted = -self._powers * dots / self.eps
        step = (
            -(self._power_steps * dots + self._powers * dot_steps + weighted * self.eps_step)
            / self.eps
        )
        return (
            *self.through_points(weighted, step),
            _product(self._power_steps.transpose(-1, -2), grad),
            (step * self._exponents + weighted * self._exponent_steps).sum((-2, -1)),
        )


def _product(left: Tensor, right: Tensor) -> Tensor:
    """A matmul that autocast and TF32 leave alone."""
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)


def _blocks(
    kind: type[Block], operands: Sequence[Tensor], steps: Sequence[Tensor], p: float, squared: bool
) -> Iterator[tuple[tuple[int, int], Block]]:
    """Each block, with the start and the count of its rows."""
    device, dtype = operands[0].device, compute_type(operands[0])
    (x1, x2, weights, eps), (x1_step, *other_steps) = (
        [x.to(device, dtype) for x in four] for four in (operands, steps)
    )
    eps = eps.clamp(torch.finfo(dtype).tiny, torch.finfo(dtype).max)
    batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2], weights.shape[: kind.row_dim])
    channels = weights.shape[-1] if kind.row_dim == -2 else 1
    rows, per_row = x1.shape[-2], math.prod(batch) * x2.shape[-2] * (x2.shape[-1] + channels)
    stretches = [(0, rows)]
    if isinstance(rows, int) and isinstance(per_row, int) and rows * per_row > _BLOCK_VALUES:
        height = max(1, _BLOCK_VALUES // per_row)
        stretches = [(start, min(height, rows - start)) for start in range(0, rows, height)]
    for stretch in stretches:
        own, own_step = x1.narrow(-2, *stretch), x1_step.narrow(-2, *stretch)
        yield stretch, kind((own, x2, weights, eps), (own_step, *other_steps), p, squared)


def tangent(
    kind: type[Block], operands: Sequence[Tensor], steps: Sequence[Tensor], p: float, squared: bool
) -> Tensor:
    return torch.cat(
        [block.tangent() for _, block in _blocks(kind, operands, steps, p, squared)], kind.row_dim
    )


def second_order(
    kind: type[Block],
    operands: Sequence[Tensor],
    steps: Sequence[Tensor],
    grad: Tensor,
    p: float,
    squared: bool,
) -> tuple[Tensor, list[Tensor]]:
    """The changes in the result and in its gradients. Every operand has all of the batch."""
    grad = grad.to(compute_type(grad))
    tangents, x1_parts = [], []
    sums: list[Tensor] = []
    for stretch, block in _blocks(kind, operands, steps, p, squared):
        x1_part, *others = block.curvature(grad.narrow(kind.row_dim, *stretch))
        tangents.append(block.tangent())
        x1_parts.append(x1_part)
        sums = [a + b for a, b in zip(sums, others, strict=True)] if sums else others
    return torch.cat(tangents, kind.row_dim), [torch.cat(x1_parts, -2), *sums]
