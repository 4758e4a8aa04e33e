"""Rows that compare gradkit with itself: overheads, memory, scaling and cliffs."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gradkit
from gradkit._bench import machine, packages, timing
from gradkit._bench.checking import Checker
from gradkit._bench.data import Array
from gradkit._bench.problems import Call, Problem
from gradkit._bench.rows import Measurement, Row, Settings, UnavailableError
from gradkit._bench.tables import figure, listed_times

_MIB = 1 << 20
# A sweep has many points, and looks only for factors of two.
_SWEEP_ROUNDS = 3


def _checked(problem: Problem) -> tuple[Call, Array]:
    """The call, and a right result of it to use as `out`."""
    call = problem.call()
    result = call()
    Checker(call, problem).require_exact(result)
    return call, result


def _with_out(problem: Problem) -> Callable[[], Any]:
    call, out = _checked(problem)
    return partial(call, out)


def _quotient(runs: timing.Runs, settings: Settings) -> Measurement:
    """The first run's time over the second's."""
    times = timing.medians(runs, settings.rounds)
    first, second = times.values()
    return {"value": first / second, "unit": "x", "detail": listed_times(times)}


def fresh_result(row: Row, settings: Settings) -> Measurement:
    """On PyTorch tensors where it can, since NumPy asks for huge pages by itself."""
    call, out = _checked(row.problem)
    if not packages.absence("torch"):
        from gradkit._bench.torch_peers import to_torch

        tensors: Any = tuple(map(to_torch, call.arrays))
        call = replace(call, arrays=tensors)
    return _quotient({"allocating": call, "out=": partial(call, out)}, settings)


def tenfold(row: Row, settings: Settings) -> Measurement:
    large, small = _with_out(row.problem.scaled(10)), _with_out(row.problem)
    return _quotient({"tenfold": large, "once": small}, settings)


def tenfold_beyond_the_cache(row: Row, settings: Settings) -> Measurement:
    """The smaller call grows to twice the largest cache, as far as memory allows the larger."""
    call, out = _checked(row.problem)
    size = out.nbytes + sum(array.nbytes for array in call.arrays)
    wanted = min(2 * machine.largest_cache_bytes(), machine.memory_bytes() / 4 / 10)
    growth = max(1, settings.scale * wanted / size)
    measured = tenfold(replace(row, problem=row.problem.scaled(growth)), settings)
    measured["detail"] += f" for {size * growth / _MIB:.0f} MiB"
    return measured


def two_threads(row: Row, settings: Settings) -> Measurement:
    return one_thread_over_two(_with_out(row.problem), settings)


def one_thread_over_two(run: Callable[[], Any], settings: Settings) -> Measurement:
    """For a call on NumPy arrays."""
    threads = gradkit.get_num_threads()
    if threads < 2:
        raise UnavailableError("there is only one thread")

    def on(count: int) -> None:
        gradkit.set_num_threads(count)
        run()

    try:
        return _quotient({"one thread": partial(on, 1), "two": partial(on, 2)}, settings)
    finally:
        gradkit.set_num_threads(threads)


def _picoseconds_an_element(problems: Mapping[str, Problem], rounds: int) -> dict[str, float]:
    runs = {label: _with_out(problem) for label, problem in problems.items()}
    times = timing.medians(runs, rounds)
    return {label: times[label] * 1e12 / problem.elements() for label, problem in problems.items()}


def _points(picoseconds: dict[str, float]) -> str:
    points = ", ".join(f"{label}: {figure(time)}" for label, time in picoseconds.items())
    return f"ps an element at {points}"


def variant(row: Row, settings: Settings) -> Measurement:
    """The time per element of a series' second point over its first's, with `out=`."""
    picoseconds = _picoseconds_an_element(row.series, min(settings.rounds, _SWEEP_ROUNDS))
    plain, other = picoseconds.values()
    return {"value": other / plain, "unit": "x", "detail": _points(picoseconds)}


def sweep(row: Row, settings: Settings) -> Measurement:
    """The worst ratio of time per element between neighbouring points, with `out=`."""
    picoseconds: dict[str, float] = {}
    for label, problem in row.series.items():
        picoseconds |= _picoseconds_an_element({label: problem}, 1)

    def step(pair: Iterable[str]) -> float:
        times = [picoseconds[label] for label in pair]
        return max(times) / min(times)

    # A whole series would not fit in memory, so only a suspected cliff's two sides are interleaved.
    pairs = list(itertools.pairwise(picoseconds))
    for pair in pairs:
        if row.at_most is not None and step(pair) > row.at_most:
            sides = {label: row.series[label] for label in pair}
            picoseconds |= _picoseconds_an_element(sides, min(settings.rounds, _SWEEP_ROUNDS))
    worst = max(pairs, key=step)
    span = f"{figure(step(picoseconds))}x over all"
    detail = f"from {' to '.join(worst)}; {span}; {_points(picoseconds)}"
    return {"value": step(worst), "unit": "x", "detail": detail}


def _status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def peak_growth(run: Callable[[], Any]) -> int:
    """How far the resident size rises above its present value during the call."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    except OSError:
        raise UnavailableError("peak memory is read from Linux's /proc") from None
    before = _status_bytes("VmRSS")
    run()
    return max(_status_bytes("VmHWM") - before, 0)


def extra_memory(row: Row, settings: Settings) -> Measurement:
    """The first call of its size in the process, since later ones reuse its scratch."""
    call = row.problem.call()
    out = np.ones(row.problem.gradient_shape(), call.arrays[0].dtype)
    extra = peak_growth(partial(call, out))
    Checker(call, row.problem).require_exact(out)
    inputs = sum(array.nbytes for array in call.arrays)
    return {
        "value": 100 * extra / inputs,
        "unit": "%",
        "detail": f"{extra / _MIB:.1f} MiB beyond the result and {inputs / _MIB:.0f} MiB of inputs",
    }


def torch_overhead(row: Row, settings: Settings) -> Measurement:
    """What recording the graph adds to a forward call on tensors."""
    packages.require("torch")
    import torch

    import gradkit.torch
    from gradkit._bench.torch_peers import to_torch

    call = row.problem.call()
    plain = [to_torch(array) for array in call.arrays]
    tracked = [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in plain]
    leaves = [tensor for tensor in tracked if tensor.requires_grad]
    bare = partial(getattr(gradkit, call.function), *plain, *call.attributes)
    with_grad = partial(getattr(gradkit.torch, call.function), *tracked, *call.attributes)
    result = with_grad()
    Checker(call, row.problem).require_exact(result)
    grad = torch.ones_like(result)
    runs: timing.Runs = {
        "bare": bare,
        "with grad": with_grad,
        "with its backward": lambda: torch.autograd.grad(with_grad(), leaves, grad),
    }
    times = timing.medians(runs, settings.rounds)
    added = times["with grad"] - times["bare"]
    return {"value": added * 1e6, "unit": " us", "detail": listed_times(times)}


def jax_latency(row: Row, settings: Settings) -> Measurement:
    packages.require("jax")
    from gradkit._bench import jax_peers

    call = row.problem.call()
    ours, formula = jax_peers.jitted_calls(call)
    Checker(call, row.problem).require_exact(ours())
    formula()
    return _quotient({"gradkit.jax": ours, "jitted formula": formula}, settings)


def jax_loop(row: Row, settings: Settings) -> Measurement:
    packages.require("jax")
    from gradkit._bench import jax_peers

    call = row.problem.call()
    ours, formula = jax_peers.jitted_loops(call, 1000)
    Checker(call, row.problem).require_exact(ours()[-1])
    formula()
    return _quotient({"gradkit.jax": ours, "jitted formula": formula}, settings)


def jax_memory(row: Row, settings: Settings) -> Measurement:
    """Forward and both gradients, results included. Each step is compiled by an earlier call."""
    packages.require("jax")
    from gradkit._bench import jax_peers

    backward = row.problem.call()
    forward = replace(row.problem, forward=True).call()
    ours, others = jax_peers.training_steps(forward, backward.arrays[0])
    Checker(backward, row.problem).require_exact(ours()[0])
    peak = peak_growth(ours)
    others["JAX"]()
    detail = f"the jitted formula takes {peak_growth(others['JAX']) / _MIB:.0f} MiB"
    return {"value": peak / _MIB, "unit": " MiB", "detail": detail}
