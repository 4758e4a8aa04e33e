"""A bar for each race: the fastest peer's time over gradkit's."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from gradkit._bench.rows import Report
from gradkit._bench.tables import figure

_WIN, _LOSS, _MUTED, _GRID = "#2a6fb0", "#c8502d", "#606770", "#e3e6ea"
_INCHES_A_ROW = 0.27


def draw(report: Report, path: Path) -> None:
    """Draw the first suite that has races, losses included."""
    races = [result for result in report["results"] if "fastest_peer" in result["measured"]]
    if not races:
        raise ValueError("there is nothing to plot: no row has a peer's time")
    races = [result for result in races if result["suite"] == races[0]["suite"]]
    ratios = [result["measured"]["value"] for result in races]

    chart = Figure(figsize=(9, 1.5 + _INCHES_A_ROW * len(races)), layout="constrained")
    axes = chart.subplots()
    # On a log scale from 1, a loss by some factor is as long as a win by it.
    axes.set_xscale("log")
    colors = [_WIN if ratio >= 1 else _LOSS for ratio in ratios]
    axes.barh(range(len(races)), [ratio - 1 for ratio in ratios], 0.68, left=1, color=colors)
    for position, (result, ratio) in enumerate(zip(races, ratios, strict=True)):
        axes.annotate(
            f"{figure(ratio)}\N{MULTIPLICATION SIGN}",
            (max(ratio, 1), position),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            fontsize=9,
            color=colors[position],
            weight="bold",
        )
        axes.annotate(
            result["measured"]["fastest_peer"],
            (1, position),
            xycoords=("axes fraction", "data"),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
            fontsize=8.5,
            color=_MUTED,
        )
    low, high = min(*ratios, 1) / 1.1, max(*ratios, 2) * 1.4
    ticks = [2.0**power for power in range(math.ceil(math.log2(low)), int(math.log2(high)) + 1)]
    axes.set_xticks(ticks, [f"{tick:g}\N{MULTIPLICATION SIGN}" for tick in ticks], fontsize=9)
    axes.set_yticks(range(len(races)), [f"{r['name']}, {r['dtype']}" for r in races], fontsize=9)
    axes.set(xlim=(low, high), ylim=(len(races) - 0.4, -0.6), axisbelow=True)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=_GRID)
    axes.axvline(1, color=_MUTED, linewidth=1)
    axes.set_title("gradkit's speed over the fastest peer's", loc="left", weight="bold")
    axes.annotate(
        "fastest peer",
        (1, 1),
        xycoords="axes fraction",
        xytext=(6, 6),
        textcoords="offset points",
        fontsize=9,
        color=_MUTED,
        weight="bold",
    )
    axes.set_xlabel(_caption(report["setup"]), fontsize=8.5, color=_MUTED)
    chart.savefig(path, dpi=150)


def _caption(setup: dict[str, str]) -> str:
    if "GPU" in setup:
        return f"{setup['GPU']}; torch {setup['torch']}, triton {setup['triton']}"
    return (
        f"{setup['CPU']}, {setup['threads']} threads, {setup['instruction set']}, "
        f"{setup['allocator']} allocator; torch {setup['torch']}, jax {setup['jax']}"
    )
