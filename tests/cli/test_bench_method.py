"""The benchmark's parts: its checks, peers, rounds and verdicts."""

import math
from dataclasses import replace

import numpy as np
import pytest

from gradkit._bench import figures, jax_peers, limits, machine, timing, torch_peers, worker
from gradkit._bench.checking import Checker, WrongResultError
from gradkit._bench.problems import Cdist, Grouped, SwiGlu, Unfold
from gradkit._bench.rows import Row, Settings, verdict
from gradkit._bench.workloads import SUITES
from support import using_threads

BACKWARD = [
    Grouped((50, 7), 4),
    Grouped((3, 5, 7)),
    SwiGlu(3, 10),
    Unfold((2, 23, 3), size=5, step=2),
    Unfold((2, 23), size=2, step=3),
    *(Cdist(4, 30, 3, p, batch=(2,)) for p in (0.5, 1, 2, 3, math.inf)),
]
PROBLEMS = BACKWARD + [replace(p, forward=True) for p in BACKWARD if not isinstance(p, Unfold)]


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_every_peer_computes_the_operator(problem, monkeypatch):
    monkeypatch.setattr("torch.compile", lambda function, **options: function)
    monkeypatch.setattr("torch.compiler.reset", lambda: None)
    call = problem.call()
    eager, compiled = (torch_peers.peers(call, compiled=flag) for flag in (False, True))
    checker = Checker(call)
    for family in (eager, compiled, jax_peers.peers(call)):
        assert family
        for name, run in family.items():
            assert checker.relative_error(run()) < 1e-5, name


@pytest.mark.parametrize(
    "problem",
    [
        Grouped((3000, 100), 4),
        SwiGlu(300, 1000),
        Unfold((300, 500), size=4, step=2),
        Cdist(100, 100, 30, p=1),
    ],
    ids=str,
)
def test_a_sampled_check_sees_a_wrong_last_element(problem):
    call = problem.call()
    checker, result = Checker(call, problem), call()
    assert problem.sample(call)[0]().size < result.size
    assert checker.require_near(result)
    result[-1, -1] += 0.1
    assert not checker.require_near(result)
    with pytest.raises(WrongResultError, match="times the promised bound"):
        checker.require_exact(result)
    with pytest.raises(WrongResultError, match="off by 100%"):
        checker.require_near(np.zeros_like(result))


def test_the_limit_moves_each_byte_once():
    inputs = np.arange(3000, dtype=np.float32), np.arange(3000, 8000, dtype=np.float32)
    out = np.empty(6000, np.float32)
    _, (rest,) = limits._split(inputs, out)
    for run in limits.streams(inputs, out, with_torch=True).values():
        out.fill(-1)
        run()
        assert sorted([*out, *rest.view(np.float32)]) == list(range(8000))


def test_rounds_interleave_and_drop_only_clear_losers(monkeypatch):
    costs = {"gradkit": 50.0, "best": 1.0, "close": 1.2, "behind": 2.0, "far": 9.0}
    clock, calls = [0.0], []

    def contender(name):
        def run():
            clock[0] += costs[name]
            calls.append(name)

        return run

    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    runs = {name: contender(name) for name in costs}
    assert timing.medians(runs, 5, [["best", "close", "behind", "far"]]) == pytest.approx(costs)
    assert calls[:9] == [*costs, "behind", "close", "best", "gradkit"]
    assert [calls.count(name) for name in costs] == [5, 5, 5, 2, 1]


def race(ratios, share=1.0):
    return {
        "value": min(ratios.values()),
        "gradkit_seconds": 1.0,
        "peer_seconds": ratios,
        "limit": {"share": share},
    }


@pytest.mark.parametrize(
    ("options", "measured", "expected"),
    [
        ({"at_least": 2}, race({"eager": 2.0}), "met"),
        ({"at_least": 2}, race({"eager": 3.0, "JAX": 1.9}), "MISSED"),
        (
            {"at_least": 2, "least_share": 0.8},
            race({"eager": 3.0}, share=0.7),
            "met, but under 80% of the limit",
        ),
        ({"at_least": 2}, {"gradkit_seconds": 1.0}, ""),
        ({"at_most": 2}, {"value": 2.1}, "MISSED"),
        ({"at_most": 2, "series": {"plain": SwiGlu(1, 2)}}, {"value": 2.1}, "CLIFF"),
    ],
)
def test_verdicts(options, measured, expected):
    assert verdict(Row("row", SwiGlu(1, 2), **options), measured) == expected


def test_a_sweep_reports_its_worst_step_once_confirmed(monkeypatch):
    """Every call takes as long, except that the first timing of b is disturbed."""
    series = {"a": SwiGlu(1, 2), "b": SwiGlu(1, 4), "c": SwiGlu(1, 20)}

    def medians(runs, rounds):
        return dict.fromkeys(runs, 1e-7 if list(runs) == ["b"] else 1e-9)

    monkeypatch.setattr(timing, "medians", medians)
    row, settings = Row("row", SwiGlu(1, 2), at_most=2, series=series), Settings(1, (), 1)
    measured = figures.sweep(row, settings)
    assert measured["value"] == pytest.approx(5)
    assert measured["detail"].startswith("from b to c; 10.0x over all")
    pair = replace(row, series={"plain": series["c"], "odd": series["b"]})
    assert figures.variant(pair, settings)["value"] == pytest.approx(5)


FIRST_OF_EACH_METHOD = {row.method: row for _, rows in SUITES.values() for row in rows[::-1]}


@pytest.mark.parametrize("method", sorted(FIRST_OF_EACH_METHOD.keys() - {"sweep", "variant"}))
def test_every_method_gives_a_figure(method, monkeypatch):
    monkeypatch.setattr(timing, "_turn", timing.seconds)
    row = FIRST_OF_EACH_METHOD[method]
    measure = worker.method_of(row)
    with using_threads(2):
        measured = measure(
            replace(row, problem=row.problem.scaled(0.01)), Settings(1, ("eager",), 0.01)
        )
    assert math.isfinite(measured["value"])
    assert not measured.get("absent")


@pytest.mark.parametrize(
    ("cache", "memory", "expected"), [(0, 1000, 1), (2, 1000, 4), (2, 120, 3), (2, 1, 1)]
)
def test_the_smaller_of_two_calls_outgrows_the_cache_if_memory_allows(
    cache, memory, expected, monkeypatch
):
    monkeypatch.setattr(machine, "largest_cache_bytes", lambda: cache << 20)
    monkeypatch.setattr(machine, "memory_bytes", lambda: memory << 20)
    problems = []
    monkeypatch.setattr(
        figures, "tenfold", lambda row, _: problems.append(row.problem) or {"detail": ""}
    )
    one_mebibyte = Grouped((256, 3, 256))
    figures.tenfold_beyond_the_cache(Row("grouped", one_mebibyte), Settings(1, (), 1))
    assert problems == [one_mebibyte.scaled(expected)]
