"""Results as plain or Markdown tables."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import TypeAlias

from gradkit._bench.rows import Measurement, Report, Result
from gradkit._bench.workloads import SUITES

# One row of a table: each column's heading and text. A column with no text is left out.
Cells: TypeAlias = dict[str, str]

_DETAIL = "detail"
_DETAIL_WIDTH = 60


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{min(max(decimals, 0), 3)}f}"


def duration(seconds: float) -> str:
    return f"{figure(seconds * 1e6)} us" if seconds < 1e-3 else f"{figure(seconds * 1e3)} ms"


def mebibytes(count: int | None) -> str:
    return "" if count is None else f"{count / (1 << 20):.{int(count < 100 << 20)}f} MiB"


def listed_times(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())


def plain(rows: Sequence[Cells]) -> str:
    columns = _columns(rows)
    lines = [columns]
    for row in rows:
        wrapped = [
            textwrap.wrap(row.get(name, ""), _DETAIL_WIDTH) if name == _DETAIL else [row.get(name)]
            for name in columns
        ]
        lines += [[cell or "" for cell in line] for line in itertools.zip_longest(*wrapped)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    numeric = [_is_numeric(rows, name) for name in columns]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in lines
    )


def markdown(rows: Sequence[Cells]) -> str:
    columns = _columns(rows)
    rule = ["---:" if _is_numeric(rows, name) else "---" for name in columns]
    lines = [columns, rule, *([row.get(name, "") for name in columns] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _columns(rows: Sequence[Cells]) -> list[str]:
    return [name for name in rows[0] if any(row.get(name) for row in rows)]


def _is_numeric(rows: Sequence[Cells], name: str) -> bool:
    return name not in ("shape", _DETAIL) and all(
        row[name][0].isdigit() for row in rows if row.get(name)
    )


def _value(measured: Measurement | None) -> str:
    if not measured or "value" not in measured:
        return ""
    return figure(measured["value"]) + measured.get("unit", "x")


def _target(result: Result) -> str:
    unit = result["measured"].get("unit", "x")
    if "skipped" in result["measured"] or "failure" in result["measured"]:
        return ""
    if result["at_most"] is not None:
        return f"{result['at_most']:g}{unit} or less"
    if result["at_least"] is None and result["least_share"]:
        return f"{result['least_share']:.0%} of limit"
    return "" if result["at_least"] is None else f"{result['at_least']:g}{unit}"


def _peer(measured: Measurement, name: str) -> str:
    return name + (" (inexact)" if name in measured["inexact"] else "")


def _over_aten(measured: Measurement) -> str:
    for name, seconds in measured.get("peer_seconds", {}).items():
        if name.startswith("aten::"):
            return figure(seconds / measured["gradkit_seconds"]) + "x"
    return ""


def _cells(result: Result, every_peer: bool) -> Cells:
    measured = result["measured"]
    cells = {"workload": result["name"], "shape": result["shape"], "type": result["dtype"]}
    judged = {"target": _target(result), "verdict": result["verdict"]}
    if "gradkit_seconds" not in measured or "failure" in measured:
        detail = measured.get("detail") or measured.get("skipped") or measured.get("failure", "")
        return cells | {"figure": _value(measured)} | judged | {_DETAIL: detail}
    fastest, limit = measured.get("fastest_peer"), measured.get("limit")
    on_host = "gradkit_host_seconds" in measured
    times = [f"{_peer(measured, n)} {duration(t)}" for n, t in measured["peer_seconds"].items()]
    if limit:
        times.append(f"gradkit with out= {duration(limit['gradkit_out_seconds'])}")
        times.append(f"{limit['name']} {duration(limit['seconds'])}")
    return cells | {
        "gradkit": duration(measured["gradkit_seconds"]),
        "gradkit on host": duration(measured["gradkit_host_seconds"]) if on_host else "",
        "peer": duration(measured["peer_seconds"][fastest]) if fastest else "",
        "peer on host": duration(measured["peer_host_seconds"][fastest])
        if on_host and fastest
        else "",
        "fastest peer": _peer(measured, fastest) if fastest else "",
        "ratio": _value(measured),
        "default malloc": _value(result["default_allocator"]),
        "gradkit's memory": mebibytes(measured.get("gradkit_bytes")),
        "peer's memory": mebibytes(measured.get("fastest_peer_bytes")),
        "over aten": _over_aten(measured),
        "limit": duration(limit["seconds"]) if limit else "",
        "of limit": f"{limit['share']:.0%}" if limit else "",
        **judged,
        _DETAIL: ", ".join(times) if every_peer else "",
    }


def _notes(results: Sequence[Result]) -> list[str]:
    """Each peer that was missing or failed, and each failure under the default allocator."""
    notes = []
    for result in results:
        row = f"{result['name']}, {result['dtype']}"
        second = result["default_allocator"] or {}
        if "failure" in second:
            notes.append(f"{row} failed under the default allocator: {second['failure']}")
        for peer, why in (second.get("absent", {}) | result["measured"].get("absent", {})).items():
            notes.append(
                f"Peer '{peer}' {why}" + ("" if why.startswith("missing") else f" ({row})")
            )
        if costly := result["measured"].get("too_costly"):
            notes.append(f"Too slow or too large to run: {'; '.join(costly)} ({row})")
    return list(dict.fromkeys(notes))


def brief(measured: Measurement) -> str:
    """For a line of progress."""
    parts = [_value(measured), measured.get("skipped", ""), measured.get("failure", "")]
    if "gradkit_seconds" in measured:
        parts.insert(0, duration(measured["gradkit_seconds"]))
    parts.append(mebibytes(measured.get("gradkit_bytes")))
    return ", ".join(filter(None, parts))


def render(report: Report, *, as_markdown: bool, every_peer: bool) -> str:
    results = report["results"]
    blocks = [", ".join(f"{name} {value}" for name, value in report["setup"].items()) + "."]
    for suite, members in itertools.groupby(results, lambda result: result["suite"]):
        title = SUITES[suite][0] if suite in SUITES else suite
        blocks.append(f"### {title}" if as_markdown else title)
        rows = [_cells(result, every_peer) for result in members]
        for is_race in (True, False):
            if table := [row for row in rows if ("ratio" in row) == is_race]:
                blocks.append(markdown(table) if as_markdown else plain(table))
    legend = []
    if any("fastest_peer" in result["measured"] for result in results):
        legend.append("ratio: the fastest peer's time over gradkit's.")
    if any("gradkit_host_seconds" in result["measured"] for result in results):
        legend.append(
            "on host: the time to queue a call, which the other figures leave out. A loop of calls "
            "runs at the slower of the two."
        )
    if any("gradkit_bytes" in result["measured"] for result in results):
        legend.append("memory: the peak during a step, with its results and without its inputs.")
    if any(_over_aten(result["measured"]) for result in results):
        legend.append("over aten: the same ratio to PyTorch's own kernel for the operator.")
    if any(result["measured"].get("inexact") for result in results):
        legend.append("inexact: the peer's result is outside gradkit's error bound.")
    if any("limit" in result["measured"] for result in results):
        legend.append(
            "limit: streaming the same bytes, or for cdist a float32 matmul of the same sizes; "
            "its share is against gradkit with out=."
        )
    if notes := legend + _notes(results):
        blocks.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(blocks)
