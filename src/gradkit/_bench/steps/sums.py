"""Steps that sum an exponential of every squared distance."""

import abc
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gradkit._bench.steps.clouds import Clouds
from gradkit._bench.steps.step import Arrays, Peer, Run, compiled_step, jax_step, torch_step

# The part of the matrix that the float64 check holds at once.
_CHECKED_PAIRS = 1 << 20


def _by_differences(x1: Any, x2: Any) -> Any:
    differences = x1[:, None, :] - x2[None, :, :]
    return (differences * differences).sum(-1)


def _by_matmul(x1: Any, x2: Any) -> Any:
    return (x1 * x1).sum(1)[:, None] + (x2 * x2).sum(1) - (2 * x1) @ x2.T


def _lazily(x1: Any, x2: Any) -> Any:
    from pykeops.torch import LazyTensor

    return LazyTensor(x1[:, None]).sqdist(LazyTensor(x2[None]))


def _torch_softmin(matrix: Any, eps: float, bias: Any) -> Any:
    return -eps * (bias - matrix / eps).logsumexp(1)


def _gradkit_softmin(x1: Any, x2: Any, eps: float, bias: Any) -> Any:
    import gradkit.torch

    return gradkit.torch.softmin(x1, x2, eps, bias, squared=True)


@dataclass(frozen=True)
class _RowSums(Clouds):
    """The inputs are x1, x2, what x2's points carry, and the result's gradient."""

    @property
    def eps(self) -> float:
        """An eighth of the mean squared distance."""
        return self.width / 4

    @abc.abstractmethod
    def _in_torch(self, matrix: Any, carried: Any) -> Any: ...

    @abc.abstractmethod
    def _in_jax(self, matrix: Any, carried: Any) -> Any: ...

    @abc.abstractmethod
    def _in_keops(self, matrix: Any, carried: Any) -> Any: ...

    def peers(self, inputs: Arrays) -> list[Peer]:
        def step(make: Callable[..., Run], reduce: Any, matrix: Any) -> Callable[[], Run]:
            return lambda: make(lambda a, b, c: reduce(matrix(a, b), c), inputs[:3], inputs[3])

        direct, matrices = self.pairs * (self.width + 8) * 1.5e-9, 20 * self.pairs
        compiled = step(compiled_step, self._in_torch, _by_matmul)
        return [
            Peer("PyTorch", "eager", step(torch_step, self._in_torch, _by_matmul), 0, matrices),
            Peer("torch.compile", "compiled", compiled, 0, matrices),
            Peer("JAX matmul form", "jax", step(jax_step, self._in_jax, _by_matmul), 0, matrices),
            Peer(
                "JAX",
                "jax",
                step(jax_step, self._in_jax, _by_differences),
                direct,
                matrices + 4 * self.width * self.pairs,
            ),
            Peer("KeOps", "keops", step(torch_step, self._in_keops, _lazily), direct),
        ]

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        x1, x2, carried, grad = (array.astype(np.float64) for array in inputs)

        def forward(x1: Any, x2: Any, carried: Any) -> Any:
            return self._in_torch(_by_matmul(x1, x2), carried)

        parts = (np.array_split(a, math.ceil(self.pairs / _CHECKED_PAIRS)) for a in (x1, grad))
        found = [torch_step(forward, (a, x2, carried), g)() for a, g in zip(*parts, strict=True)]
        values, x1_grads, x2_grads, carried_grads = zip(*found, strict=True)
        return np.concatenate(values), np.concatenate(x1_grads), sum(x2_grads), sum(carried_grads)


@dataclass(frozen=True)
class Softmin(_RowSums):
    def inputs(self) -> Arrays:
        return *self.points(), self.normal(3, self.columns), self.normal(0, self.rows)

    def ours(self, inputs: Arrays) -> Run:
        def forward(x1: Any, x2: Any, bias: Any) -> Any:
            return _gradkit_softmin(x1, x2, self.eps, bias)

        return torch_step(forward, inputs[:3], inputs[3])

    def _in_torch(self, matrix: Any, carried: Any) -> Any:
        return _torch_softmin(matrix, self.eps, carried)

    def _in_jax(self, matrix: Any, carried: Any) -> Any:
        import jax

        return -self.eps * jax.nn.logsumexp(carried - matrix / self.eps, 1)

    def _in_keops(self, matrix: Any, carried: Any) -> Any:
        from pykeops.torch import LazyTensor

        exponents = LazyTensor(carried[None, :, None]) - matrix * (1 / self.eps)
        return -self.eps * exponents.logsumexp(1)[:, 0]


@dataclass(frozen=True)
class KernelSum(_RowSums):
    channels: int = 1

    def inputs(self) -> Arrays:
        v, grad = (
            self.normal(3, self.columns, self.channels),
            self.normal(0, self.rows, self.channels),
        )
        return *self.points(), v, grad

    def ours(self, inputs: Arrays) -> Run:
        import gradkit.torch

        forward = partial(gradkit.torch.kernel_sum, eps=self.eps, squared=True)
        return torch_step(forward, inputs[:3], inputs[3])

    def _in_torch(self, matrix: Any, carried: Any) -> Any:
        return (matrix * (-1 / self.eps)).exp() @ carried

    _in_keops = _in_torch

    def _in_jax(self, matrix: Any, carried: Any) -> Any:
        import jax.numpy as jnp

        return jnp.exp(matrix * (-1 / self.eps)) @ carried


@dataclass(frozen=True)
class Sinkhorn(Clouds):
    """The debiased divergence of two clouds, by as many updates as geomloss makes by default."""

    blur: float
    # The weights' exponents are differences of numbers some thousand times their size.
    tolerance: float = field(default=1e-3, kw_only=True)

    def inputs(self) -> Arrays:
        x1, x2 = self.points()
        return x1 / 4, x2 / 6 + 0.5

    def _divergence(self, softmin: Callable[..., Any], x: Any, y: Any) -> Any:
        extent = np.ptp(np.concatenate([x.detach().cpu(), y.detach().cpu()]), axis=0)
        diameter = float(np.linalg.norm(extent))
        halved = [diameter / 2**n for n in range(math.ceil(math.log2(diameter / self.blur)))]
        schedule = [2 * blur**2 for blur in (diameter, *halved, self.blur)]
        # Each potential's points, the points opposite, and the place of the latter's potential.
        sides = [(x, y.detach(), 1), (y, x.detach(), 0), (x, x.detach(), 2), (y, y.detach(), 3)]

        def updated(potentials: list[Any], eps: float, last: bool = False) -> list[Any]:
            return [
                softmin(
                    a if last else a.detach(), b, eps, potentials[other] / eps - math.log(len(b))
                )
                for a, b, other in sides
            ]

        potentials = updated([a.new_zeros(len(a)) for a, _, _ in sides], schedule[0])
        for eps in schedule:
            pairs = zip(potentials, updated(potentials, eps), strict=True)
            potentials = [(old + new) / 2 for old, new in pairs]
        x_to_y, y_to_x, x_to_x, y_to_y = updated(potentials, schedule[-1], last=True)
        # geomloss's cost is half the squared distance.
        return ((x_to_y - x_to_x).mean() + (y_to_x - y_to_y).mean()) / 2

    def _with_matrices(self, x: Any, y: Any) -> Any:
        return self._divergence(lambda a, b, *rest: _torch_softmin(_by_matmul(a, b), *rest), x, y)

    def ours(self, inputs: Arrays) -> Run:
        return torch_step(partial(self._divergence, _gradkit_softmin), inputs)

    def peers(self, inputs: Arrays) -> list[Peer]:
        def geomloss(backend: str) -> Run:
            from geomloss import SamplesLoss

            return torch_step(SamplesLoss("sinkhorn", blur=self.blur, backend=backend), inputs)

        seconds, matrices = self.pairs * 5e-7, 80 * self.pairs
        eager = partial(torch_step, self._with_matrices, inputs)
        return [
            Peer("PyTorch", "eager", eager, seconds, matrices),
            Peer("geomloss", "geomloss", partial(geomloss, "tensorized"), seconds, matrices),
            Peer("geomloss with KeOps", "keops", partial(geomloss, "online"), seconds),
        ]

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        return torch_step(self._with_matrices, tuple(x.astype(np.float64) for x in inputs))()
