"""Each operator's shapes as data, and the calls that they stand for."""

import abc
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

import gradkit
from gradkit._bench.data import Array, normal, skewed_ends, spread, transposed
from gradkit._frameworks.numpy import allocate_aligned


@dataclass(frozen=True)
class Call:
    """`gradkit.<function>(*arrays, *attributes)`."""

    function: str
    arrays: tuple[Array, ...]
    attributes: tuple[Any, ...] = ()

    def __call__(self, out: Array | None = None) -> Any:
        function = getattr(gradkit, self.function)
        return function(*self.arrays, *self.attributes, out=out)


@dataclass(frozen=True, kw_only=True)
class Workload(abc.ABC):
    """What a row measures."""

    dtype: str = "float32"

    @abc.abstractmethod
    def scaled(self, factor: float) -> Self:
        """The workload with about `factor` times the work."""

    @abc.abstractmethod
    def describe(self) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Problem(Workload):
    """One call of one operator."""

    forward: bool = False
    transposed: bool = False

    def call(self) -> Call:
        call = self._forward() if self.forward else self._backward()
        if self.transposed:
            return replace(call, arrays=tuple(map(transposed, call.arrays)))
        return call

    def _normal(self, seed: int, *shape: int) -> Array:
        return normal(seed, shape, self.dtype)

    @abc.abstractmethod
    def _forward(self) -> Call: ...

    @abc.abstractmethod
    def _backward(self) -> Call: ...

    @abc.abstractmethod
    def sample(self, call: Call) -> tuple[Call, Any]:
        """A call small enough for the reference, and the index of its result within `call`'s."""

    @abc.abstractmethod
    def elements(self) -> int:
        """The amount of work, by which neighbouring shapes are compared."""

    @abc.abstractmethod
    def gradient_shape(self) -> tuple[int, ...]: ...


def _times(count: int, factor: float) -> int:
    return max(1, round(count * factor))


def _dimensions(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Grouped(Problem):
    """Rows (N, H) in skewed groups, or (G, C, H) if `groups` is None."""

    shape: tuple[int, ...]
    groups: int | None = None

    def _ends(self) -> tuple[Array, ...]:
        return () if self.groups is None else (skewed_ends(self.shape[0], self.groups),)

    def _forward(self) -> Call:
        bias = self._normal(2, *self.gradient_shape())
        return Call("grouped_bias_add", (self._normal(1, *self.shape), bias, *self._ends()))

    def _backward(self) -> Call:
        return Call("grouped_bias_add_grad", (self._normal(0, *self.shape), *self._ends()))

    def sample(self, call: Call) -> tuple[Call, Any]:
        columns = (..., spread(self.shape[-1], math.prod(self.shape[:-1])))
        arrays = tuple(array[columns] if array.ndim > 1 else array for array in call.arrays)
        return replace(call, arrays=arrays), columns

    def scaled(self, factor: float) -> Self:
        return replace(self, shape=(_times(self.shape[0], factor), *self.shape[1:]))

    def elements(self) -> int:
        return math.prod(self.shape) + math.prod(self.gradient_shape())

    def gradient_shape(self) -> tuple[int, ...]:
        return (self.groups or self.shape[0], self.shape[-1])

    def describe(self) -> str:
        return _dimensions(self.shape) + ("" if self.groups is None else f", {self.groups} groups")


@dataclass(frozen=True)
class SwiGlu(Problem):
    """x is (rows, width), and is halved along its width."""

    rows: int
    width: int

    def _forward(self) -> Call:
        return Call("swiglu", (self._normal(1, self.rows, self.width),), (-1,))

    def _backward(self) -> Call:
        y_grad = self._normal(0, self.rows, self.width // 2)
        return Call("swiglu_grad", (y_grad, *self._forward().arrays), (-1,))

    def sample(self, call: Call) -> tuple[Call, Any]:
        rows = spread(self.rows, self.width)
        return replace(call, arrays=tuple(array[rows] for array in call.arrays)), rows

    def scaled(self, factor: float) -> Self:
        return replace(self, rows=_times(self.rows, factor))

    def elements(self) -> int:
        return self.rows * self.width

    def gradient_shape(self) -> tuple[int, ...]:
        return (self.rows, self.width)

    def describe(self) -> str:
        return _dimensions((self.rows, self.width))


@dataclass(frozen=True)
class Unfold(Problem):
    shape: tuple[int, ...]
    size: int
    step: int
    dim: int = 1

    @property
    def count(self) -> int:
        return (self.shape[self.dim] - self.size) // self.step + 1

    @property
    def windowed_shape(self) -> tuple[int, ...]:
        return (*self.shape[: self.dim], self.count, *self.shape[self.dim + 1 :], self.size)

    def _forward(self) -> Call:
        return Call("unfold", (self._normal(1, *self.shape),), (self.dim, self.size, self.step))

    def _backward(self) -> Call:
        attributes = (self.shape, self.dim, self.size, self.step)
        return Call("unfold_grad", (self._normal(0, *self.windowed_shape),), attributes)

    def sample(self, call: Call) -> tuple[Call, Any]:
        if self.dim == 0:
            return call, ...
        rows = spread(self.shape[0], math.prod(self.windowed_shape[1:]))
        attributes = ((len(rows), *self.shape[1:]), *call.attributes[1:])
        return Call(call.function, (call.arrays[0][rows],), attributes), rows

    def scaled(self, factor: float) -> Self:
        length = max(_times(self.shape[0], factor), self.size if self.dim == 0 else 1)
        return replace(self, shape=(length, *self.shape[1:]))

    def elements(self) -> int:
        return math.prod(self.windowed_shape) + math.prod(self.shape)

    def gradient_shape(self) -> tuple[int, ...]:
        return self.shape

    def describe(self) -> str:
        dim = "" if self.dim == len(self.shape) - 1 else f", dim {self.dim}"
        return f"{_dimensions(self.shape)}{dim}, size {self.size}, step {self.step}"


@dataclass(frozen=True)
class Cdist(Problem):
    """x1 is (*batch, rows, width) and x2 is (*batch, columns, width)."""

    rows: int
    columns: int
    width: int
    p: float
    batch: tuple[int, ...] = field(default=(), kw_only=True)
    # If any, the points lie in this many tight clusters, far from the origin and from each other.
    clusters: int = field(default=0, kw_only=True)

    def _points(self, seed: int, count: int) -> Array:
        points = self._normal(seed, *self.batch, count, self.width)
        if self.clusters:
            centres = 10 * self._normal(3, self.clusters, self.width)
            points += centres[np.random.default_rng(seed).integers(self.clusters, size=count)]
        return points

    def _forward(self) -> Call:
        x1, x2 = self._points(1, self.rows), self._points(2, self.columns)
        return Call("cdist", (x1, x2), (self.p,))

    def _backward(self) -> Call:
        pairs = (*self.batch, self.rows, self.columns)
        forward = self._forward()
        distances = forward(allocate_aligned(pairs, self.dtype))
        arrays = (self._normal(0, *pairs), *forward.arrays, distances)
        return Call("cdist_backward", arrays, (self.p,))

    def sample(self, call: Call) -> tuple[Call, Any]:
        rows = (..., spread(self.rows, self.elements() // self.rows), slice(None))
        x2 = 1 if self.forward else 2
        arrays = tuple(a if position == x2 else a[rows] for position, a in enumerate(call.arrays))
        return replace(call, arrays=arrays), rows

    def scaled(self, factor: float) -> Self:
        if self.columns > 2 * self.rows:
            return replace(self, columns=_times(self.columns, factor))
        return replace(self, rows=_times(self.rows, factor))

    def elements(self) -> int:
        return math.prod(self.batch) * self.rows * self.columns * self.width

    def gradient_shape(self) -> tuple[int, ...]:
        return (*self.batch, self.rows, self.width)

    def describe(self) -> str:
        batch = f"{_dimensions(self.batch)} batches, " if self.batch else ""
        if self.rows == self.columns:
            return f"{batch}P=Q={self.rows}, M={self.width}"
        return f"{batch}P={self.rows}, Q={self.columns}, M={self.width}"
