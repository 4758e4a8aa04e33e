"""Chooses rows, and runs them in processes with the allocators that they need."""

import importlib.metadata
import json
import os
import pickle
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import gradkit
from gradkit import _native
from gradkit._bench.rows import AnyRow, Measurement, Process, Result, Settings, verdict
from gradkit._bench.workloads import SUITES

# A row and the name of its suite.
Entry: TypeAlias = tuple[str, AnyRow]

# glibc reads these only at start-up. They make it keep and reuse what is freed.
_RECYCLING = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MALLOC_ARENA_MAX": "1",
}
_RETURNING = {"MALLOC_MMAP_THRESHOLD_": str(32 << 10), "MALLOC_TRIM_THRESHOLD_": "0"}
_ALLOCATORS = {"recycling": _RECYCLING, "returning": _RETURNING}
_QUIET_NEIGHBOURS = {
    # Idle OpenBLAS threads otherwise spin for longer than a turn's lead-in.
    "OPENBLAS_THREAD_TIMEOUT": "22",
    # Otherwise a pool of compiler processes starts up during the first rows' timing.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
}


def label(row: AnyRow) -> str:
    return f"{row.name}, {row.problem.dtype}"


def is_picked(name: str, filters: Sequence[str]) -> bool:
    """Whether there is no filter, or a row's label holds every word of one."""

    def matches(words: str) -> bool:
        # "p=1" finds "p = 1", but not "p = 1.7"; "float16" does not find "bfloat16".
        text = name.lower().replace(" = ", "=")
        terms = words.lower().replace(" = ", "=").replace(",", " ").split()
        ending = {term: r"(?![.\d])" if "=" in term else "" for term in terms}
        return all(re.search(rf"\b{re.escape(term)}{ending[term]}", text) for term in terms)

    return not filters or any(map(matches, filters))


def select(suites: Sequence[str], filters: Sequence[str], scale: float) -> list[Entry]:
    entries = [
        (suite, row if scale == 1 else _scaled(row, scale))
        for suite, (_, rows) in SUITES.items()
        for row in rows
        if suite in suites and is_picked(label(row), filters)
    ]
    if not entries:
        others = ",".join(
            suite
            for suite, (_, rows) in SUITES.items()
            if any(is_picked(label(row), filters) for row in rows)
        )
        hint = (
            f"try --suite {others}" if others else "`gradkit bench --suite all --list` names them"
        )
        raise ValueError(
            f"no row of {', '.join(suites)} matches {' or '.join(map(repr, filters))}; {hint}"
        )
    return entries


def _scaled(row: AnyRow, scale: float) -> AnyRow:
    """The targets are for the listed shapes only."""
    series = {point: problem.scaled(scale) for point, problem in row.series.items()}
    problem = row.problem.scaled(scale)
    return replace(
        row, problem=problem, series=series, at_least=None, at_most=None, least_share=None
    )


def can_recycle() -> bool:
    return platform.libc_ver()[0] == "glibc"


def setup(settings: Settings, allocator: str) -> dict[str, str]:
    facts = {
        "CPU": _cpu_name(),
        "threads": str(gradkit.get_num_threads()),
        "instruction set": _native.active_isa(),
        "allocator": "default" if allocator == "default" else "recycling",
        "rounds": str(settings.rounds),
        "gradkit": gradkit.__version__,
    }
    for package in ("numpy", "torch", "jax"):
        try:
            facts[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            facts[package] = "missing"
    return facts


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def _in_worker(process: Process, rows: list[AnyRow], settings: Settings) -> Iterator[Measurement]:
    """The rows' measurements, up to and including a row that kills the worker."""
    ours = _RECYCLING | _RETURNING
    environment = {key: value for key, value in os.environ.items() if key not in ours}
    environment |= _QUIET_NEIGHBOURS | _ALLOCATORS.get(process, {})
    environment["OMP_NUM_THREADS"] = str(gradkit.get_num_threads())
    command = [sys.executable, "-m", "gradkit._bench.worker"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as worker:
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            with worker.stdin:
                pickle.dump((process, rows, settings), worker.stdin)
            for _ in rows:
                if not (line := worker.stdout.readline()):
                    yield {"failure": f"the process ended with status {worker.wait()}"}
                    return
                yield json.loads(line)
        except BaseException:
            worker.kill()
            raise


def _measure(process: Process, rows: list[AnyRow], settings: Settings) -> Iterator[Measurement]:
    done = 0
    while done < len(rows):
        batch = rows[done : done + 1] if process == "fresh" else rows[done:]
        for measured in _in_worker(process, batch, settings):
            done += 1
            yield measured


def run(
    entries: list[Entry],
    settings: Settings,
    allocator: str,
    progress: Callable[[str, Measurement], None],
) -> list[Result]:
    """`allocator` is "recycling", "default", or "both" for the second column as well."""

    def processes(row: AnyRow) -> tuple[Process, ...]:
        if allocator == "default" and row.processes[0] == "recycling":
            return ("default",)
        return row.processes if allocator == "both" else row.processes[:1]

    found: list[list[Measurement]] = [[] for _ in entries]
    total = sum(len(processes(row)) for _, row in entries)
    for process in ("recycling", "default", "fresh"):
        jobs = [
            (replace(row, earlier=seen[0].get("peer_seconds", {})) if seen else row, seen)
            for (_, row), seen in zip(entries, found, strict=True)
            if process in processes(row)
        ]
        measurements = _measure(process, [row for row, _ in jobs], settings)
        for (row, seen), measured in zip(jobs, measurements, strict=True):
            note = ", default allocator" if seen else ""
            seen.append(measured)
            progress(f"[{sum(map(len, found))}/{total}] {label(row)}{note}", measured)
    if can_recycle():
        _add_memory([row for _, row in entries], [seen[0] for seen in found], settings, progress)
    return [result(suite, row, seen) for (suite, row), seen in zip(entries, found, strict=True)]


def _add_memory(
    rows: list[AnyRow],
    timings: list[Measurement],
    settings: Settings,
    progress: Callable[[str, Measurement], None],
) -> None:
    jobs = [
        (replace(row, method=row.memory_method, earlier=timed["peer_seconds"]), timed)
        for row, timed in zip(rows, timings, strict=True)
        if row.memory_method and "peer_seconds" in timed
    ]
    measurements = _measure("returning", [row for row, _ in jobs], settings)
    for (row, timed), measured in zip(jobs, measurements, strict=True):
        if "skipped" not in measured:
            timed.update(measured)
        progress(f"{label(row)}, peak memory", measured)


def result(suite: str, row: AnyRow, seen: list[Measurement]) -> Result:
    """`seen` holds the row's measurement, and perhaps a second under the default allocator."""
    return {
        "suite": suite,
        "name": row.name,
        "shape": "" if len(row.series) > 2 else row.problem.describe(),
        "dtype": row.problem.dtype,
        "at_least": row.at_least,
        "at_most": row.at_most,
        "least_share": row.least_share,
        "measured": seen[0],
        "default_allocator": seen[1] if len(seen) > 1 else None,
        "verdict": "FAILED" if "failure" in seen[-1] else verdict(row, seen[0]),
    }
