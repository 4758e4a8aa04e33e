"""Euclidean distances between embeddings, where stock PyTorch is three matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, Literal, Self

import numpy as np

from gradkit._bench.data import normal
from gradkit._bench.steps.step import Arrays, Peer, Run, Step, torch_step

# In units of the points' own spread. Much further, and PyTorch's float32 results mean nothing.
_FAR = 30
_CLUSTERS = 8


@dataclass(frozen=True)
class Embeddings(Step):
    """`cdist` at p = 2 of two sets of `rows` points, with both gradients."""

    rows: int
    width: int
    arrangement: Literal["normal", "clustered", "far from the origin"] = "normal"

    def inputs(self) -> Arrays:
        x1, x2 = (normal(seed, (self.rows, self.width), self.dtype) for seed in (1, 2))
        if self.arrangement != "normal":
            count = _CLUSTERS if self.arrangement == "clustered" else 1
            centres, rng = normal(3, (count, self.width), self.dtype), np.random.default_rng(0)
            for points in (x1, x2):
                points += _FAR * centres[rng.integers(count, size=self.rows)]
        return x1, x2, normal(0, (self.rows, self.rows), self.dtype)

    def ours(self, inputs: Arrays) -> Run:
        import gradkit.torch

        return torch_step(gradkit.torch.cdist, inputs[:2], inputs[2])

    def peers(self, inputs: Arrays) -> list[Peer]:
        import torch

        return [
            Peer("torch.cdist", "eager", lambda: torch_step(torch.cdist, inputs[:2], inputs[2]))
        ]

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        """By matrix products, which lose at most four of float64's digits on these points."""
        x1, x2, grad = (array.astype(np.float64) for array in inputs)
        distances = np.sqrt((x1 * x1).sum(1)[:, None] + (x2 * x2).sum(1) - 2 * x1 @ x2.T)
        weights = grad / distances
        return (
            distances,
            weights.sum(1)[:, None] * x1 - weights @ x2,
            weights.sum(0)[:, None] * x2 - weights.T @ x1,
        )

    def scaled(self, factor: float) -> Self:
        return replace(self, rows=max(1, round(self.rows * sqrt(factor))))

    def describe(self) -> str:
        return f"P=Q={self.rows}, M={self.width}"
