"""Rows whose figure is the fastest peer's time over gradkit's."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gradkit
from gradkit._bench import limits, packages, timing
from gradkit._bench.checking import Checker
from gradkit._bench.problems import Call, Cdist, Problem
from gradkit._bench.rows import FRAMEWORK_PEERS, PEER_PACKAGES, Measurement, Row, Settings, summary
from gradkit._frameworks.numpy import allocate_aligned

_GRADKIT = "gradkit"
WITH_OUT = "gradkit with out="


@dataclass
class Field:
    """The peers that gave a believable result, and what became of the others."""

    runs: dict[str, Callable[[], Any]] = field(default_factory=dict)
    inexact: list[str] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)

    def enter(self, name: str, run: Callable[[], Any], check: Callable[[Any], bool]) -> None:
        try:
            exact = check(run())
        except Exception as error:
            self.absent[name] = f"failed: {summary(error)}"
            return
        self.runs[name] = run
        if not exact:
            self.inexact.append(name)

    def enter_all(
        self, runs: timing.Runs, check: Callable[[Any], bool], earlier: Mapping[str, float] | None
    ) -> None:
        """With the peers' times under the recycling allocator, only those that can still win."""
        if earlier is None:
            for name, run in runs.items():
                self.enter(name, run, check)
            return
        # Page faults only add to a peer's earlier time.
        best = math.inf
        for name in sorted(runs.keys() & earlier.keys(), key=earlier.__getitem__):
            if earlier[name] < best:
                self.enter(name, runs[name], check)
            if name in self.runs:
                best = min(best, timing.seconds(runs[name]))

    def race(
        self,
        ours: Callable[[], Any],
        rounds: int,
        ceilings: timing.Runs | None = None,
        turn: timing.Turn | None = None,
    ) -> Measurement:
        """`ceilings` holds the limit's candidates, and gradkit with `out=`."""
        ceilings = ceilings or {}
        candidates = [name for name in ceilings if name != WITH_OUT]
        runs = {_GRADKIT: ours, **self.runs, **ceilings}
        times = timing.medians(runs, rounds, rivals=[self.runs, candidates], turn=turn)
        peer_times = {name: times[name] for name in sorted(self.runs, key=times.__getitem__)}
        measured: Measurement = {
            "gradkit_seconds": times[_GRADKIT],
            "peer_seconds": peer_times,
            "inexact": self.inexact,
            "absent": self.absent,
        }
        if peer_times:
            measured["fastest_peer"] = fastest = next(iter(peer_times))
            measured["value"] = times[fastest] / times[_GRADKIT]
        if candidates:
            best = min(candidates, key=times.__getitem__)
            measured["limit"] = {
                "name": best,
                "seconds": times[best],
                "gradkit_out_seconds": times[WITH_OUT],
                "share": times[best] / times[WITH_OUT],
            }
        return measured


def _family(name: str, call: Call) -> timing.Runs:
    if name == "jax":
        from gradkit._bench import jax_peers

        return jax_peers.peers(call)
    from gradkit._bench import torch_peers

    return torch_peers.peers(call, compiled=name == "compiled")


def _gather(
    call: Call, checker: Checker, families: tuple[str, ...], earlier: Mapping[str, float] | None
) -> Field:
    entrants = Field()
    runs: dict[str, Callable[[], Any]] = {}
    for family in filter(FRAMEWORK_PEERS.__contains__, families):
        if reason := packages.absence(PEER_PACKAGES[family]):
            entrants.absent[family] = reason
            continue
        try:
            runs |= _family(family, call)
        except Exception as error:
            entrants.absent[family] = f"failed: {summary(error)}"
    entrants.enter_all(runs, checker.require_near, earlier)
    return entrants


def peers(row: Row, settings: Settings) -> Measurement:
    """The public call on PyTorch tensors, or on NumPy arrays where PyTorch takes no part."""
    call = row.problem.call()
    checker = Checker(call, row.problem)
    wanted = {PEER_PACKAGES[family] for family in settings.peers}
    with_torch = "torch" in wanted and not packages.absence("torch")
    convert: Callable[[Any], Any] = lambda array: array  # noqa: E731
    if with_torch:
        from gradkit._bench.torch_peers import to_torch

        convert = to_torch
    function = getattr(gradkit, call.function)
    ours = partial(function, *map(convert, call.arrays), *call.attributes)
    result = ours()
    checker.require_exact(result)

    ceilings: dict[str, Callable[[], Any]] = {}
    if row.earlier is None:
        out = allocate_aligned(tuple(result.shape), row.problem.dtype)
        ceilings[WITH_OUT] = partial(ours, out=convert(out))
        checker.require_exact(ceilings[WITH_OUT]())
        if isinstance(row.problem, Cdist):
            ceilings |= limits.matmuls(row.problem, with_torch=with_torch)
        else:
            ceilings |= limits.streams(call.arrays, out, with_torch=with_torch)
    del result
    return _gather(call, checker, settings.peers, row.earlier).race(ours, settings.rounds, ceilings)


def on_numpy(row: Row, settings: Settings) -> Measurement:
    """gradkit on NumPy arrays against eager PyTorch, for calls too small to have a limit."""
    call = row.problem.call()
    checker = Checker(call, row.problem)
    ours = partial(getattr(gradkit, call.function), *call.arrays, *call.attributes)
    checker.require_exact(ours())
    return _gather(call, checker, ("eager",), None).race(ours, settings.rounds)


def _gradient_checkers(problem: Problem, backward: Call) -> dict[int, Checker]:
    """A checker for each gradient that a kernel makes, by its argument's place in the forward."""
    if not isinstance(problem, Cdist):
        return {-1: Checker(backward, problem)}
    grad, x1, x2, distances = backward.arrays
    swapped = replace(backward, arrays=(grad.swapaxes(-1, -2), x2, x1, distances.swapaxes(-1, -2)))
    mirror = replace(problem, rows=problem.columns, columns=problem.rows)
    return {0: Checker(backward, problem), 1: Checker(swapped, mirror)}


def _race_gradients(
    problem: Problem, backward: Call, ours: Callable[[], Any], others: timing.Runs, rounds: int
) -> Measurement:
    checkers = _gradient_checkers(problem, backward)
    gradients = ours()
    for place, checker in checkers.items():
        checker.require_exact(gradients[place])
    del gradients

    def check(gradients: Any) -> bool:
        exact = [checker.require_near(gradients[place]) for place, checker in checkers.items()]
        return all(exact)

    entrants = Field()
    for name, run in others.items():
        entrants.enter(name, run, check)
    return entrants.race(ours, rounds)


def torch_autograd(row: Row, settings: Settings) -> Measurement:
    packages.require("torch")
    import torch

    import gradkit.torch
    from gradkit._bench.torch_peers import to_torch

    backward = row.problem.call()
    grad, x1, x2, _ = map(to_torch, backward.arrays)
    points = x1.requires_grad_(), x2.requires_grad_()

    def step(cdist: Callable[..., torch.Tensor]) -> Callable[[], Any]:
        return lambda: torch.autograd.grad(cdist(*points, *backward.attributes), points, grad)

    ours, others = step(gradkit.torch.cdist), {"torch.cdist": step(torch.cdist)}
    return _race_gradients(row.problem, backward, ours, others, settings.rounds)


def jax_autodiff(row: Row, settings: Settings) -> Measurement:
    packages.require("jax")
    from gradkit._bench import jax_peers

    backward = row.problem.call()
    forward = replace(row.problem, forward=True).call()
    ours, others = jax_peers.training_steps(forward, backward.arrays[0])
    return _race_gradients(row.problem, backward, ours, others, settings.rounds)
