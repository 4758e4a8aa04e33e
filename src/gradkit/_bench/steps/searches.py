"""Steps that search for neighbours. At p = 2 their distances are squared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

import gradkit
from gradkit import _accuracy
from gradkit._bench.checking import WrongResultError
from gradkit._bench.data import Array, spread
from gradkit._bench.steps.clouds import Clouds
from gradkit._bench.steps.step import Arrays, Peer, Run, torch_step
from gradkit._neighbours import Neighbours


@dataclass(frozen=True)
class Search(Clouds):
    p: float = field(default=2.0, kw_only=True)

    @property
    def squared(self) -> bool:
        return self.p == 2

    def measure(self, differences: Any) -> Any:
        """The distances, from the differences in any framework."""
        return (differences * differences if self.squared else abs(differences)).sum(-1)

    def checked_neighbours(self, x1: Array, x2: Array, k: int) -> Neighbours[Array]:
        """gradkit's choice, after a sample of its rows has passed against the reference.

        Near ties may go either way, so the expected gradients have to follow this choice.
        """
        queries, points = self.placed((x1, x2))
        chosen = gradkit.knn(queries, points, k, self.p, squared=self.squared)
        found = Neighbours(*map(_accuracy.to_numpy, chosen))
        rows = ..., spread(x1.shape[-2], x2.size, 1 << 22), slice(None)
        share = _accuracy.error_ratio(
            "knn", found.distances[rows], x1[rows], x2, k, self.p, squared=self.squared
        )
        if share > 1:
            raise WrongResultError(f"the error is {share:.3g} times the promised bound")
        return found


@dataclass(frozen=True)
class Knn(Search):
    k: int = 1

    def inputs(self) -> Arrays:
        return *self.points(), self.normal(0, self.rows, self.k)

    def search(self, x1: Array, x2: Array) -> Neighbours[Array]:
        return gradkit.knn(x1, x2, self.k, self.p, squared=self.squared)

    def ours(self, inputs: Arrays) -> Run:
        import gradkit.torch

        knn = partial(gradkit.torch.knn, k=self.k, p=self.p, squared=self.squared)
        return torch_step(lambda x1, x2: knn(x1, x2).distances, inputs[:2], inputs[2])

    def peers(self, inputs: Arrays) -> list[Peer]:
        from gradkit._bench.steps import search_peers

        def forward(nearest: search_peers.Nearest, x1: Any, x2: Any) -> Any:
            return nearest(x1, x2, self.k)

        return search_peers.peers(self, self.pairs, forward, inputs[:2], inputs[2])

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        from gradkit._bench.steps.search_peers import distances_to

        indices = self.checked_neighbours(inputs[0], inputs[1], self.k).indices
        x1, x2, grad = (array.astype(np.float64) for array in inputs)
        return torch_step(partial(distances_to, self, indices), (x1, x2), grad)()

    def scaled(self, factor: float) -> Self:
        scaled = super().scaled(factor)
        return replace(scaled, columns=max(scaled.columns, self.k))


@dataclass(frozen=True)
class Chamfer(Search):
    def inputs(self) -> Arrays:
        return self.points()

    def ours(self, inputs: Arrays) -> Run:
        import gradkit.torch

        chamfer = partial(gradkit.torch.chamfer, p=self.p, squared=self.squared)
        return torch_step(lambda x1, x2: chamfer(x1, x2).mean(), inputs)

    def peers(self, inputs: Arrays) -> list[Peer]:
        from gradkit._bench.steps import search_peers

        def forward(nearest: search_peers.Nearest, x1: Any, x2: Any) -> Any:
            return nearest(x1, x2, 1).mean() + nearest(x2, x1, 1).mean()

        return search_peers.peers(self, 2 * self.pairs, forward, inputs)

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        from gradkit._bench.steps.search_peers import distances_to

        x1, x2 = inputs
        forth, back = (self.checked_neighbours(*pair, 1).indices for pair in ((x1, x2), (x2, x1)))

        def loss(x1: Any, x2: Any) -> Any:
            return (
                distances_to(self, forth, x1, x2).mean() + distances_to(self, back, x2, x1).mean()
            )

        return torch_step(loss, (x1.astype(np.float64), x2.astype(np.float64)))()
