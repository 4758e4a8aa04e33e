"""Bars for each race: the fastest peer's time over gradkit's, and for whole steps its memory."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradkit._bench.rows import Report
from gradkit._bench.tables import figure, mebibytes

_WIN, _LOSS, _MUTED, _GRID = "#2a6fb0", "#c8502d", "#606770", "#e3e6ea"
_INCHES_A_ROW = 0.27
_TIMES = "\N{MULTIPLICATION SIGN}"
# A smaller peak is within the noise of measuring it.
_LEAST_BYTES = 1 << 20


def draw(report: Report, path: Path, *, every_suite: bool) -> None:
    """Draw the races, losses included: all of them, or those of the first suite that has any."""
    races = [result for result in report["results"] if "fastest_peer" in result["measured"]]
    if not races:
        raise ValueError("there is nothing to plot: no row has a peer's time")
    races = [result for result in races if every_suite or result["suite"] == races[0]["suite"]]
    measured = [result["measured"] for result in races]
    peaks = {
        row: (m["gradkit_bytes"], m["fastest_peer_bytes"])
        for row, m in enumerate(measured)
        if "gradkit_bytes" in m and "fastest_peer_bytes" in m
    }

    size = (12 if peaks else 9, 1.5 + _INCHES_A_ROW * len(races))
    chart = Figure(figsize=size, layout="constrained")
    speed, *memory = chart.subplots(1, 1 + bool(peaks), squeeze=False)[0]
    ratios = {row: m["value"] for row, m in enumerate(measured)}
    _bars(speed, "gradkit's speed over the fastest peer's", ratios, len(races))
    _notes(speed, "fastest peer", [m["fastest_peer"] for m in measured])
    speed.set_yticks(range(len(races)), [f"{r['name']}, {r['dtype']}" for r in races], fontsize=9)
    if peaks:
        savings = {
            row: max(theirs, _LEAST_BYTES) / max(ours, _LEAST_BYTES)
            for row, (ours, theirs) in peaks.items()
        }
        _bars(memory[0], "The peer's memory over gradkit's", savings, len(races))
        amounts = [" / ".join(map(mebibytes, peaks.get(row, ()))) for row in range(len(races))]
        _notes(memory[0], "gradkit / peer", amounts)
    chart.supxlabel(_caption(report["setup"]), fontsize=8.5, color=_MUTED)
    chart.savefig(path, dpi=150)


def _bars(axes: Axes, title: str, ratios: dict[int, float], rows: int) -> None:
    # On a log scale from 1, a loss by some factor is as long as a win by it.
    axes.set_xscale("log")
    for row, ratio in ratios.items():
        color = _WIN if ratio >= 1 else _LOSS
        axes.barh(row, ratio - 1, 0.68, left=1, color=color)
        axes.annotate(
            figure(ratio) + _TIMES,
            (max(ratio, 1), row),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            fontsize=9,
            color=color,
            weight="bold",
        )
    low, high = min(*ratios.values(), 1) / 1.1, max(*ratios.values(), 2)
    high *= (high / low) ** 0.2
    step = 2 if high / low < 100 else 4
    powers = range(math.ceil(math.log(low, step)), int(math.log(high, step)) + 1)
    ticks = [float(step) ** power for power in powers]
    axes.set_xticks(ticks, [f"{tick:g}{_TIMES}" for tick in ticks], fontsize=9)
    axes.set(xlim=(low, high), ylim=(rows - 0.4, -0.6), yticks=[], axisbelow=True)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=_GRID)
    axes.axvline(1, color=_MUTED, linewidth=1)
    axes.set_title(title, loc="left", weight="bold", fontsize=10)


def _notes(axes: Axes, heading: str, notes: Sequence[str]) -> None:
    """A column of text to the right of the bars."""
    for row, text in enumerate([heading, *notes], -1):
        axes.annotate(
            text,
            (1, row),
            xycoords=("axes fraction", "data"),
            xytext=(6, 0),
            textcoords="offset points",
            annotation_clip=False,
            va="center",
            fontsize=8.5,
            color=_MUTED,
            weight="bold" if row < 0 else "normal",
        )


def _caption(setup: dict[str, str]) -> str:
    if "GPU" in setup:
        return f"{setup['GPU']}; torch {setup['torch']}, triton {setup['triton']}"
    return (
        f"{setup['CPU']}, {setup['threads']} threads, {setup['instruction set']}, "
        f"{setup['allocator']} allocator; torch {setup['torch']}, jax {setup['jax']}"
    )
