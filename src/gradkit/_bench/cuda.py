"""The races on a GPU: the Triton kernels against PyTorch and a copy, timed with CUDA events."""

import importlib.metadata
import statistics
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import torch

import gradkit
from gradkit._bench import runner, timing, torch_peers
from gradkit._bench.checking import Checker
from gradkit._bench.problems import Cdist
from gradkit._bench.races import WITH_OUT, Field
from gradkit._bench.rows import (
    PEER_PACKAGES,
    AnyRow,
    Measurement,
    Report,
    Row,
    RowOf,
    Settings,
    UnavailableError,
    summary,
)
from gradkit._bench.steps.methods import entered
from gradkit._bench.steps.step import Step

_SHARE_OF_COPY = 0.8
_CDIST_RATIO = 5

_TAKE_CUDA_TENSORS = frozenset({"eager", "compiled", "keops", "geomloss"})
_PEER_SHARE_OF_MEMORY = 0.5

_CALLS_A_TURN = 5
# Reading this much before each call empties the L2 cache. It also takes the GPU longer than the
# host takes to queue the call, so the events see the kernels and no Python.
_FLUSH_BYTES = 1 << 30

_HostSeconds: TypeAlias = defaultdict[Callable[[], Any], list[float]]
_Method: TypeAlias = Callable[[AnyRow, Settings, str, torch.Tensor], Measurement]


def run(
    entries: list[runner.Entry], settings: Settings, progress: Callable[[str, Measurement], None]
) -> Report:
    methods: dict[str, _Method] = {"peers": _race, "whole_step": _race_steps}
    races = [(suite, row) for suite, row in entries if row.method in methods]
    if not races:
        raise ValueError("--device cuda runs only the suites main, forward, cdist and steps")
    device, name = _gpu()
    flush = torch.zeros(_FLUSH_BYTES // 4, dtype=torch.float32, device=device)
    results = []
    for number, (suite, row) in enumerate(races, 1):
        try:
            measured = methods[row.method](row, settings, device, flush)
        except UnavailableError as reason:
            measured = {"skipped": str(reason)}
        except Exception as error:
            measured = {"failure": summary(error)}
        progress(f"[{number}/{len(races)}] {runner.label(row)}", measured)
        judged = suite == "main" and settings.scale == 1
        results.append(runner.result(suite, _with_targets(row, judged), [measured]))
    setup = {"GPU": name, "rounds": str(settings.rounds), "gradkit": gradkit.__version__}
    setup |= {"torch": str(torch.__version__), "triton": importlib.metadata.version("triton")}
    return {"setup": setup, "results": results}


def _gpu() -> tuple[str, str]:
    """The device and its name."""
    if not torch.cuda.is_available():
        raise ValueError(f"--device cuda needs a GPU, and PyTorch {torch.__version__} sees none")
    return "cuda", torch.cuda.get_device_name()


def _with_targets(row: AnyRow, judged: bool) -> AnyRow:
    """The GPU's targets in place of the CPU's. At p = 2 PyTorch has an inexact matmul form."""
    row = replace(row, at_least=None, least_share=None)
    if not judged:
        return row
    if not isinstance(row.problem, Cdist):
        return replace(row, least_share=_SHARE_OF_COPY)
    return row if row.problem.p == 2 else replace(row, at_least=_CDIST_RATIO)


def _race(row: Row, settings: Settings, device: str, flush: torch.Tensor) -> Measurement:
    call = row.problem.call()
    checker = Checker(call, row.problem)
    tensors = [torch_peers.to_torch(array).to(device) for array in call.arrays]
    ours = partial(getattr(gradkit, call.function), *tensors, *call.attributes)
    out = ours()
    checker.require_exact(out)

    ceilings: dict[str, Callable[[], Any]] = {}
    if not isinstance(row.problem, Cdist):
        # A copy reads and writes each of its bytes, so half as many make the same traffic.
        traffic = sum(tensor.nbytes for tensor in (*tensors, out))
        source = torch.randint(256, (traffic // 2,), dtype=torch.uint8, device=device)
        copy = partial(torch.empty_like(source).copy_, source)
        ceilings = {WITH_OUT: partial(ours, out=out), "device copy": copy}

    entrants = Field()
    for family in settings.peers:
        if PEER_PACKAGES[family] == "torch":
            peers = torch_peers.peers(call, compiled=family == "compiled", device=device)
            for name, peer in peers.items():
                entrants.enter(name, peer, checker.require_near)
    return _timed(ours, entrants, settings.rounds, flush, ceilings)


def _race_steps(
    row: RowOf[Step], settings: Settings, device: str, flush: torch.Tensor
) -> Measurement:
    step = replace(row.problem, device=device)
    most_bytes = torch.cuda.mem_get_info()[1] * _PEER_SHARE_OF_MEMORY
    ours, entrants, too_costly = entered(
        replace(row, problem=step),
        step.inputs(),
        _TAKE_CUDA_TENSORS.intersection(settings.peers),
        lambda peer: peer.bytes <= most_bytes,
    )
    measured = _timed(ours, entrants, settings.rounds, flush, {}, step.setting)
    measured["too_costly"] = too_costly
    with step.setting():
        measured["gradkit_bytes"] = _peak_bytes(ours)
    if "fastest_peer" in measured:
        measured["fastest_peer_bytes"] = _peak_bytes(entrants.runs[measured["fastest_peer"]])
    return measured


def _peak_bytes(run: Callable[[], Any]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return torch.cuda.max_memory_allocated() - before


def _timed(
    ours: Callable[[], Any],
    entrants: Field,
    rounds: int,
    flush: torch.Tensor,
    ceilings: timing.Runs,
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Measurement:
    """`setting` is in force for `ours` alone."""
    on_host: _HostSeconds = defaultdict(list)

    def turn(contender: Callable[[], Any]) -> float:
        with setting() if contender is ours else nullcontext():
            return _turn(flush, on_host, contender)

    measured = entrants.race(ours, rounds, ceilings, turn)
    measured["gradkit_host_seconds"] = statistics.median(on_host[ours])
    measured["peer_host_seconds"] = {
        name: statistics.median(on_host[peer]) for name, peer in entrants.runs.items()
    }
    return measured


def _turn(flush: torch.Tensor, on_host: _HostSeconds, contender: Callable[[], Any]) -> float:
    """The GPU's seconds for a call. The host's, for the same calls, go to `on_host`."""
    spans = []
    for _ in range(_CALLS_A_TURN):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flush.sum()
        start.record()
        on_host[contender].append(timing.seconds(contender))
        end.record()
        spans.append((start, end))
    torch.cuda.synchronize()
    milliseconds: list[float] = [start.elapsed_time(end) for start, end in spans]
    return statistics.median(milliseconds) / 1000
