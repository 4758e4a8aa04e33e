"""Timing in interleaved rounds."""

import gc
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from time import perf_counter
from typing import Any, TypeAlias

Runs: TypeAlias = Mapping[str, Callable[[], Any]]
# Gives one contender's seconds in one round.
Turn: TypeAlias = Callable[[Callable[[], Any]], float]

# A turn starts with untimed calls. They outlast the spinning of the previous contender's idle
# threads (some 10 ms in OpenMP), wake this one's, and leave the caches as it would leave them.
_LEAD_IN = 0.02
_TURN = 0.03
# A call this long loses too little to a cold start to be worth making twice.
_LONG_CALL = 0.1
# After each of the first rounds, how many times slower than its best rival a contender may be and
# still go on.
_STILL_IN_RACE = (3.0, 1.6, 1.3)


def seconds(run: Callable[[], Any]) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start


def _turn(run: Callable[[], Any]) -> float:
    start = perf_counter()
    if (first := seconds(run)) > _LONG_CALL:
        return first
    while perf_counter() - start < _LEAD_IN:
        run()
    start, times = perf_counter(), [seconds(run)]
    while perf_counter() - start < _TURN:
        times.append(seconds(run))
    return statistics.median(times)


def medians(
    runs: Runs, rounds: int, rivals: Sequence[Collection[str]] = (), turn: Turn | None = None
) -> dict[str, float]:
    """Each warmed-up contender's median seconds.

    Only the fastest of each collection in `rivals` matters, so the clearly slower ones stop early.
    """
    times: dict[str, list[float]] = {name: [] for name in runs}
    racing = list(runs)
    gc.disable()
    try:
        for index in range(rounds):
            for name in racing[::-1] if index % 2 else racing:
                times[name].append((turn or _turn)(runs[name]))
            slack = _STILL_IN_RACE[min(index, len(_STILL_IN_RACE) - 1)]
            for names in filter(None, rivals):
                cutoff = slack * min(statistics.median(times[name]) for name in names)
                racing = [n for n in racing if n not in names or min(times[n]) <= cutoff]
    finally:
        gc.enable()
    return {name: statistics.median(values) for name, values in times.items()}
