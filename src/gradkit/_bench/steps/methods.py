"""How the rows of `suites` are measured."""

import bisect
import ctypes
import gc
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

import gradkit
from gradkit import _accuracy, _native
from gradkit._bench import figures, packages, timing
from gradkit._bench.checking import WRONG, WrongResultError
from gradkit._bench.data import Array
from gradkit._bench.races import Field
from gradkit._bench.rows import PEER_PACKAGES, Measurement, RowOf, Settings, UnavailableError
from gradkit._bench.steps.gates import Experts
from gradkit._bench.steps.searches import Knn
from gradkit._bench.steps.step import Arrays, Peer, Run, Step
from gradkit._bench.tables import listed_times
from gradkit._frameworks.numpy import allocate

_MOST_PEER_SECONDS = 4
_MOST_PEER_BYTES = 3 << 30

_SHORTCUTS = {"boxes", "screened"}


def worst_error(results: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest error of any result, relative to the expected one in the 2-norm."""
    errors = []
    for pair in zip(results, expected, strict=True):
        found, exact = (_accuracy.to_numpy(array).astype(np.float64) for array in pair)
        if found.shape != exact.shape:
            raise WrongResultError(f"a result has shape {found.shape}; expected {exact.shape}")
        error = np.linalg.norm(found - exact)
        errors.append(float(error / np.linalg.norm(exact)) if error else 0.0)
    return float(np.max(errors))


def _prepared_on_first_use(peer: Peer) -> Run:
    prepare = cache(peer.prepare)
    return lambda: prepare()()


def entered(
    row: RowOf[Step], inputs: Arrays, families: Collection[str], fits: Callable[[Peer], bool]
) -> tuple[Run, Field, list[str]]:
    """gradkit's step and its peers', each checked, and the names of the peers that do not fit."""
    step, placed = row.problem, row.problem.placed(inputs)
    ours = step.ours(placed)
    with step.setting():
        results = ours()
    # In a second process, gradkit's results have already passed.
    expected = step.expected(inputs) if row.earlier is None else results
    if not (error := worst_error(results, expected)) <= step.tolerance:
        raise WrongResultError(f"a result is off by {error:.1e}; expected {step.tolerance:.0e}")

    def is_exact(results: Sequence[Any]) -> bool:
        if not (error := worst_error(results, expected)) < WRONG:
            raise WrongResultError(f"a result is off by {error:.0%}")
        # A near tie may rightly move a gradient from one point to another.
        return worst_error(results[:1], expected[:1]) <= step.tolerance

    entrants, runs, too_costly = Field(), {}, []
    for peer in step.peers(placed):
        if peer.family not in families:
            continue
        if row.earlier is not None and peer.name not in row.earlier:
            continue
        if not fits(peer):
            too_costly.append(peer.name)
        elif reason := packages.absence(PEER_PACKAGES[peer.family]):
            entrants.absent[peer.family] = reason
        else:
            runs[peer.name] = _prepared_on_first_use(peer)
    entrants.enter_all(runs, is_exact, row.earlier)
    return ours, entrants, too_costly


def _fits_the_host(peer: Peer) -> bool:
    return peer.seconds <= _MOST_PEER_SECONDS and peer.bytes <= _MOST_PEER_BYTES


def whole_step(row: RowOf[Step], settings: Settings) -> Measurement:
    packages.require("torch")
    step = row.problem
    inputs = step.inputs()
    ours, entrants, too_costly = entered(row, inputs, settings.peers, _fits_the_host)

    def turn(run: Run) -> float:
        with step.setting() if run is ours else nullcontext():
            return timing._turn(run)

    ceilings = step.ceilings(inputs) if row.earlier is None else {}
    measured = entrants.race(ours, settings.rounds, ceilings, turn)
    measured["too_costly"] = too_costly
    return measured


def peak_bytes(run: Run) -> int:
    """The first call loads and compiles. The second has a new thread, so it finds no scratch."""
    run()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Reusing a hole in the heap then counts too.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(figures.peak_growth, run).result()


def step_memory(row: RowOf[Step], settings: Settings) -> Measurement:
    """`row.earlier` names the fastest peer."""
    inputs = row.problem.inputs()
    with row.problem.setting():
        measured: Measurement = {"gradkit_bytes": peak_bytes(row.problem.ours(inputs))}
    if row.earlier:
        fastest = min(row.earlier, key=row.earlier.__getitem__)
        (peer,) = (peer for peer in row.problem.peers(inputs) if peer.name == fastest)
        measured["fastest_peer_bytes"] = peak_bytes(peer.prepare())
    return measured


def saved_memory(row: RowOf[Experts], settings: Settings) -> Measurement:
    """How much less is kept from the forward for the backward, parameters aside."""
    packages.require("torch")
    ours, stock = (row.problem.saved_bytes(patched) / 2**20 for patched in (True, False))
    detail = f"{ours:.0f} MiB; Transformers {stock:.0f} MiB"
    return {"value": 100 * (1 - ours / stock), "unit": "% less", "detail": detail}


def search_threads(row: RowOf[Knn], settings: Settings) -> Measurement:
    """The search alone, on one thread and on two."""
    x1, x2, _ = row.problem.inputs()
    row.problem.checked_neighbours(x1, x2, row.problem.k)
    return figures.one_thread_over_two(partial(row.problem.search, x1, x2), settings)


def _shortcuts(problem: Knn, x1: Array, x2: Array) -> set[str]:
    attributes = problem.k, problem.p, problem.squared
    paths = _native.operators["knn"].describe(
        (x1, x2, None, None), attributes, None, allocate, None, 0
    )
    return _SHORTCUTS & set(paths.split())


def against_plain(row: RowOf[Knn], settings: Settings) -> Measurement:
    """A search's time over that of the same queries in batches too small for a shortcut."""
    problem = row.problem
    x1, x2, _ = problem.inputs()
    counts = range(1, len(x1) + 1)
    most_plain = bisect.bisect(counts, False, key=lambda n: bool(_shortcuts(problem, x1[:n], x2)))
    # Each thread gets as many batches.
    threads = gradkit.get_num_threads()
    batches = threads * -(-len(x1) // (most_plain * threads))
    x1 = x1[: len(x1) // batches * batches]
    apart = x1.reshape(batches, -1, problem.width), np.broadcast_to(x2, (batches, *x2.shape))
    shortcuts = _shortcuts(problem, x1, x2)
    if not shortcuts or _shortcuts(problem, *apart):
        raise UnavailableError("at this size the search has only one path")

    found, plain = problem.checked_neighbours(x1, x2, problem.k), problem.search(*apart)
    if any(one.tobytes() != other.tobytes() for one, other in zip(found, plain, strict=True)):
        raise WrongResultError("the result differs from the plain search's")
    runs = {
        " ".join(shortcuts): partial(problem.search, x1, x2),
        f"plain, {len(x1) // batches} queries a batch": partial(problem.search, *apart),
    }
    if "screened" in shortcuts:
        # Such small batches slow the plain search. It does as much work at p = 1, with no screen.
        runs["plain at p = 1"] = partial(replace(problem, p=1).search, x1, x2)
    times = timing.medians(runs, settings.rounds)
    ours, *others = times.values()
    return {"value": ours / min(others), "unit": "x", "detail": listed_times(times)}
