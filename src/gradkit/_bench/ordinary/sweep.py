"""Times a seeded sweep of calls, and sums it up by how long stock PyTorch takes."""

import itertools
import statistics
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any

from gradkit._bench import packages, timing
from gradkit._bench.checking import WrongResultError
from gradkit._bench.data import normal
from gradkit._bench.ordinary.calls import Forward, OrdinaryCall, Route, Sweep, drawn
from gradkit._bench.rows import Measurement, RowOf, Settings, UnavailableError
from gradkit._bench.steps.step import Run
from gradkit._bench.tables import duration, figure

# Everyone uses PyTorch's threads, so a turn needs no long lead-in.
_TURN_SECONDS = 0.003
_WORST_SHOWN = 3
# In the 2-norm, against stock PyTorch in float64. A few roundings, for each type.
_TOLERANCES = {"float64": 1e-11, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}


@dataclass(frozen=True)
class Timed:
    call: OrdinaryCall
    # For "stock", and for each route that the call has.
    seconds: dict[str, float]

    def ratio(self, route: Route) -> float:
        return self.seconds["stock"] / self.seconds[route]


def _step(forward: Forward, leaves: Sequence[Any], trained: int | None, upstream: Any) -> Run:
    import torch

    wanted = [leaf.requires_grad_() for leaf in leaves[:trained]]

    def run() -> Sequence[Any]:
        value = forward(*leaves)
        return value, *torch.autograd.grad(value, wanted, upstream)

    return run


def _check(call: OrdinaryCall, route: str, results: Sequence[Any], exact: Sequence[Any]) -> None:
    for found, expected in zip(results, exact, strict=True):
        if found.shape != expected.shape:
            raise WrongResultError(f"{call.describe()}, {route}: a result has the wrong shape")
        error = float((found.detach() - expected.detach()).norm() / expected.detach().norm())
        if not error <= _TOLERANCES[call.dtype]:
            raise WrongResultError(f"{call.describe()}, {route}: a result is off by {error:.1e}")


def _turn(run: Run) -> float:
    start = perf_counter()
    if (first := timing.seconds(run)) > _TURN_SECONDS:
        return first
    times = [timing.seconds(run)]
    while perf_counter() - start < _TURN_SECONDS:
        times.append(timing.seconds(run))
    return statistics.median(times)


def time_call(call: OrdinaryCall, rounds: int) -> Timed:
    """Raises if gradkit's results are not stock PyTorch's in float64."""
    import gradkit.torch
    from gradkit._bench.torch_peers import to_torch

    stock, ours = call.forwards()
    leaves = [to_torch(leaf) for leaf in call.leaves()]
    upstream = to_torch(normal(0, tuple(ours(*leaves).shape), call.dtype))
    widened = [leaf.double().detach() for leaf in leaves]
    exact = _step(stock, widened, call.trained, upstream.double())()

    forwards = {"stock": stock, "direct": ours} | ({"patched": stock} if call.is_patched else {})
    runs = {name: _step(each, leaves, call.trained, upstream) for name, each in forwards.items()}

    def setting(run: Run) -> Any:
        return gradkit.torch.patch() if run is runs.get("patched") else nullcontext()

    def turn(run: Run) -> float:
        with setting(run):
            return _turn(run)

    for route, run in runs.items():
        with setting(run):
            results = run()
        if route != "stock":
            _check(call, route, results, exact)
    return Timed(call, timing.medians(runs, rounds, turn=turn))


@cache
def timed_calls(seed: int, count: int, rounds: int) -> tuple[Timed, ...]:
    """Every row of a process reads the same timings."""
    return tuple(time_call(call, rounds) for call in itertools.islice(drawn(seed), count))


def summed_up(sweep: Sweep, timings: Sequence[Timed]) -> Measurement:
    route = sweep.route
    members = [
        timed
        for timed in timings
        if route in timed.seconds and sweep.least <= timed.seconds["stock"] < sweep.most
    ]
    if not members:
        raise UnavailableError("no call is in this class")
    members.sort(key=lambda timed: timed.ratio(route))
    ratios = [timed.ratio(route) for timed in members]
    if sweep.statistic == "worst":
        cases = [
            f"{timed.call.describe()}: {figure(timed.ratio(route))}x, "
            f"{duration(timed.seconds[route])} against {duration(timed.seconds['stock'])}"
            for timed in members[:_WORST_SHOWN]
        ]
        return {"value": ratios[0], "unit": "x", "detail": "; ".join(cases)}
    low, lower, upper, high = (
        figure(ratios[round(k * (len(ratios) - 1) / 4)]) for k in (0, 1, 3, 4)
    )
    detail = (
        f"{len(ratios)} calls, {sum(ratio < 1 for ratio in ratios)} slower than stock; "
        f"from {low}x to {high}x, the middle half from {lower}x to {upper}x"
    )
    return {"value": statistics.median(ratios), "unit": "x", "detail": detail}


def ordinary_calls(row: RowOf[Sweep], settings: Settings) -> Measurement:
    """Stock PyTorch's time over gradkit's."""
    packages.require("torch")
    sweep = row.problem
    return summed_up(sweep, timed_calls(sweep.seed, sweep.count, settings.rounds))
