"""Seeded random calls, of the sizes, types, layouts and p that people use."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from gradkit._bench.data import Array, normal, skewed_ends, transposed
from gradkit._bench.problems import Workload

Layout: TypeAlias = Literal["contiguous", "transposed", "sliced"]
Route: TypeAlias = Literal["direct", "patched"]
Shape: TypeAlias = tuple[int, ...]
Forward: TypeAlias = Callable[..., Any]

_LAYOUTS: tuple[Layout, ...] = ("contiguous",) * 4 + ("transposed", "sliced")
_DTYPES = ("float32",) * 5 + ("float64", "bfloat16", "float16")
# PyTorch has no cdist in 16 bits on the CPU.
_CDIST_DTYPES = ("float32",) * 4 + ("float64",)
_ORDERS = (2.0,) * 6 + (1.0,) * 3 + (math.inf, 3.0, 1.5, 0.5)
_POINT_WIDTHS = (2, 3, 3, 8, 16, 32, 50, 64, 128, 256)
_FEATURES = (32, 64, 100, 128, 256, 512, 768, 1024, 1408, 2880)
_WINDOWS = ((2, 1), (2, 2), (3, 1), (4, 2), (5, 1), (8, 8), (16, 8), (16, 16), (64, 16), (400, 160))
# The range of a call's work, in elements or in terms of distances.
_LEAST_WORK, _MOST_WORK = 1e3, 3e6
# PyTorch finds Euclidean distances by a matrix product, so people ask for more of them.
_EUCLIDEAN_FACTOR = 60


@dataclass(frozen=True)
class OrdinaryCall:
    """`gradkit.torch.<function>(*leaves, *attributes)`, and the leaves' gradients."""

    function: str
    shapes: tuple[Shape, ...]
    attributes: tuple[Any, ...] = ()
    dtype: str = "float32"
    layout: Layout = "contiguous"
    # How many of the first leaves need a gradient. None is all of them.
    trained: int | None = None

    @property
    def is_patched(self) -> bool:
        """Whether `patch()` takes over the stock spelling."""
        return self.function in ("cdist", "unfold")

    def leaves(self) -> list[Array]:
        return [self._laid_out(seed, shape) for seed, shape in enumerate(self.shapes, 1)]

    def _laid_out(self, seed: int, shape: Shape) -> Array:
        if self.layout == "sliced":
            return normal(seed, (*shape[:-1], shape[-1] + 5), self.dtype)[..., 2:-3]
        array = normal(seed, shape, self.dtype)
        return transposed(array) if self.layout == "transposed" else array

    def forwards(self) -> tuple[Forward, Forward]:
        """Stock PyTorch's usual spelling and gradkit's, as functions of the leaves."""
        import torch
        from torch.nn.functional import silu

        import gradkit.torch

        def swiglu(x: torch.Tensor) -> torch.Tensor:
            gate, up = x.chunk(2, -1)
            return silu(gate) * up

        ours, attributes = getattr(gradkit.torch, self.function), self.attributes
        if self.function == "grouped_bias_add":
            ends = skewed_ends(self.shapes[0][0], self.shapes[1][0])
            groups = torch.from_numpy(np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0)))
            return (
                lambda x, bias: x + bias.index_select(0, groups),
                partial(ours, group_idx=torch.from_numpy(ends)),
            )
        spellings: dict[str, Forward] = {
            "cdist": torch.cdist,
            "unfold": torch.Tensor.unfold,
            "swiglu": swiglu,
            "silu_mul": lambda gate, up: silu(gate) * up,
        }
        stock = spellings[self.function]
        return (
            lambda *leaves: stock(*leaves, *attributes),
            lambda *leaves: ours(*leaves, *attributes),
        )

    def describe(self) -> str:
        arguments = ["x".join(map(str, shape)) for shape in self.shapes]
        arguments += [f"{attribute:g}" for attribute in self.attributes]
        words = [
            f"{self.function}({', '.join(arguments)})",
            self.dtype if self.dtype != "float32" else "",
            self.layout if self.layout != "contiguous" else "",
            "one gradient" if self.trained == 1 else "",
        ]
        return " ".join(filter(None, words))


@dataclass(frozen=True, kw_only=True)
class Sweep(Workload):
    """One figure of the calls that take stock PyTorch from `least` to `most` seconds."""

    route: Route
    statistic: Literal["median", "worst"]
    least: float = 0
    most: float = math.inf
    count: int = 160
    seed: int = 0
    dtype: str = "all types"

    def scaled(self, factor: float) -> Self:
        """The calls keep their sizes, by which they are classed."""
        return replace(self, count=max(1, round(self.count * factor)))

    def describe(self) -> str:
        return ""


def _count(amount: float) -> int:
    return max(1, round(amount))


def _fitting(rng: random.Random, sizes: Sequence[int], most: float) -> int:
    return rng.choice([size for size in sizes if size <= most] or sizes[:1])


def _cdist(rng: random.Random, work: float, layout: Layout) -> OrdinaryCall:
    p = rng.choice(_ORDERS)
    width = _fitting(rng, _POINT_WIDTHS, work / 16)
    terms = work * (_EUCLIDEAN_FACTOR ** rng.random() if p == 2 else 1)
    # A narrow pair costs PyTorch as much as some eight terms.
    pairs = terms / max(width, 8)
    batch = () if rng.random() < 0.6 else (_fitting(rng, (2, 4, 8, 32), pairs / 16),)
    side, skew = math.sqrt(pairs / math.prod(batch)), rng.choice((1, 1, 1.3, 2, 0.5, 6))
    shapes = (*batch, _count(side * skew), width), (*batch, _count(side / skew), width)
    dtype, trained = rng.choice(_CDIST_DTYPES), rng.choice((None, None, 1))
    return OrdinaryCall("cdist", shapes, (p,), dtype, layout, trained)


def _unfold(rng: random.Random, work: float, layout: Layout) -> OrdinaryCall:
    size, step = rng.choice([window for window in _WINDOWS if 4 * window[0] <= work])
    inner = rng.choice(((), (), (3,), (32,)))
    windows = work / size / math.prod(inner)
    rows = _fitting(rng, (1, 4, 16, 64, 256), windows / 4)
    length = size + step * _count(windows / rows) + rng.randrange(step)
    shape = (rows, length, *inner)
    return OrdinaryCall("unfold", (shape,), (1, size, step), rng.choice(_DTYPES), layout)


def _gate(rng: random.Random, work: float, layout: Layout) -> OrdinaryCall:
    width = _fitting(rng, _FEATURES, work / 2)
    rows, dtype = _count(work / width / 2), rng.choice(_DTYPES)
    if rng.random() < 0.5:
        return OrdinaryCall("swiglu", ((rows, 2 * width),), (), dtype, layout)
    return OrdinaryCall("silu_mul", ((rows, width),) * 2, (), dtype, layout)


def _grouped(rng: random.Random, work: float, layout: Layout) -> OrdinaryCall:
    width = _fitting(rng, _FEATURES, work / 8)
    rows = _count(work / width)
    shapes = (rows, width), (_fitting(rng, (2, 8, 32, 128), rows / 2), width)
    return OrdinaryCall("grouped_bias_add", shapes, (), rng.choice(_DTYPES), layout)


def drawn(seed: int) -> Iterator[OrdinaryCall]:
    """An endless series. The logarithm of the work is spread evenly."""
    rng = random.Random(seed)
    for draw in itertools.cycle((_cdist, _unfold, _gate, _cdist, _grouped)):
        work = _LEAST_WORK * (_MOST_WORK / _LEAST_WORK) ** rng.random()
        yield draw(rng, work, rng.choice(_LAYOUTS))
