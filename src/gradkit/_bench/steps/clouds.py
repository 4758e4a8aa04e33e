"""Two seeded clouds of points, for the steps on distances."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import numpy as np

from gradkit._bench.data import Array, normal
from gradkit._bench.steps.step import Step

Arrangement: TypeAlias = Literal[
    "normal", "one cloud", "far clusters", "all equal", "blob in a sphere", "one outlier"
]


@dataclass(frozen=True)
class Clouds(Step):
    """x1 is (*batch, rows, width) and x2 is (*batch, columns, width)."""

    rows: int
    columns: int
    width: int
    batch: tuple[int, ...] = field(default=(), kw_only=True)
    arrangement: Arrangement = field(default="normal", kw_only=True)

    def normal(self, seed: int, *shape: int) -> Array:
        return normal(seed, (*self.batch, *shape), self.dtype)

    def points(self) -> tuple[Array, Array]:
        x1, x2 = self.normal(1, self.rows, self.width), self.normal(2, self.columns, self.width)
        match self.arrangement:
            case "one cloud":
                x1[:] = x2[..., : self.rows, :]
            case "far clusters":
                centres, rng = (
                    1e4 * normal(3, (4, self.width), self.dtype),
                    np.random.default_rng(0),
                )
                for cloud in (x1, x2):
                    cloud += centres[rng.integers(len(centres), size=cloud.shape[:-1])]
            case "all equal":
                x2[:] = x2[..., :1, :]
            case "blob in a sphere":
                x1 *= 1e-5
                x2 /= np.linalg.norm(x2, axis=-1, keepdims=True)
            case "one outlier":
                x2[..., 0, :] *= 1e8
        return x1, x2

    @property
    def pairs(self) -> int:
        return math.prod(self.batch) * self.rows * self.columns

    def scaled(self, factor: float) -> Self:
        rows, columns = (max(1, round(n * math.sqrt(factor))) for n in (self.rows, self.columns))
        return replace(self, rows=rows, columns=columns)

    def describe(self) -> str:
        batch = f"{math.prod(self.batch)} batches, " if self.batch else ""
        if self.rows == self.columns:
            return f"{batch}P=Q={self.rows}, M={self.width}"
        return f"{batch}P={self.rows}, Q={self.columns}, M={self.width}"
