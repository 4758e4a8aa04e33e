"""Time the operators against PyTorch and JAX, and whole steps against other libraries too.

Each result is checked against the reference first. The exit status is 1 if gradkit fails on a row
or is wrong, but not if it misses a target.
"""

import argparse
import importlib.util
import json
import math
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from gradkit._bench import runner, tables
from gradkit._bench.rows import PEER_PACKAGES, Measurement, Report, Settings
from gradkit._bench.workloads import SUITES

_STDOUT = Path("-")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to measure").add_argument
    add(
        "filters", nargs="*", metavar="filter", help='words in a row\'s name: "cdist p=2" or swiglu'
    )
    add(
        "--suite",
        default="main",
        help=f"comma-separated, from {', '.join(SUITES)}; or all (default: main)",
    )
    add("--list", action="store_true", help="name the rows and run nothing")
    add(
        "--peers",
        default=",".join(PEER_PACKAGES),
        help="comma-separated, or none to time gradkit and the limit on NumPy arrays "
        f"(default: {', '.join(PEER_PACKAGES)})",
    )
    add(
        "--allocator",
        choices=["both", "recycling", "default"],
        default="both",
        help="with both, the default allocator is a second column (default: both)",
    )
    add("--rounds", type=int, default=7, help="interleaved rounds (default: %(default)s)")
    add("--scale", type=float, default=1.0, help="multiply each row's work; drops the targets")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="cuda times the Triton kernels")

    add = parser.add_argument_group("what to show").add_argument
    add(
        "--json",
        nargs="?",
        const=_STDOUT,
        type=Path,
        metavar="FILE",
        help="save the results, or with no file print them in place of the tables",
    )
    add("--markdown", action="store_true", help="print the tables as Markdown")
    add("--details", action="store_true", help="show every peer's time")
    add(
        "--plot",
        nargs="?",
        const=Path("benchmark.png"),
        type=Path,
        metavar="FILE",
        help="chart the picked rows or the first suite, as PNG, SVG or PDF (default: %(const)s)",
    )
    add("--load", type=Path, metavar="FILE", help="show saved results and run nothing")


def run(args: argparse.Namespace) -> int:
    _check(args)
    suites = list(SUITES) if args.suite == "all" else _choices("--suite", args.suite, SUITES)
    if args.load:
        report = _load(args.load, args.filters)
    else:
        entries = runner.select(suites, args.filters, args.scale)
        if args.list:
            names = [
                {"suite": suite, "workload": runner.label(row), "shape": row.problem.describe()}
                for suite, row in entries
            ]
            print(tables.plain(names))
            return 0
        peers = [] if args.peers == "none" else _choices("--peers", args.peers, PEER_PACKAGES)
        settings = Settings(args.rounds, tuple(peers), args.scale)
        if args.device == "cuda":
            report = _on_cuda(entries, settings)
        else:
            report = _on_cpu(entries, settings, _allocator(args.allocator, with_peers=bool(peers)))
    _show(report, args)
    return int(any(result["verdict"] == "FAILED" for result in report["results"]))


def _check(args: argparse.Namespace) -> None:
    """Find now what would otherwise waste a long run."""
    if args.rounds < 1:
        raise ValueError(f"--rounds is {args.rounds}; expected at least 1")
    if not 0 < args.scale < math.inf:
        raise ValueError(f"--scale is {args.scale}; expected a positive number")
    if args.plot and args.plot.suffix not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot is {args.plot}; expected a name that ends in .png, .svg or .pdf")
    if args.plot and importlib.util.find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib: install gradkit[bench]")
    for path in (args.json, args.plot):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise ValueError(f"cannot write {path}; expected a file in an existing directory")


def _choices(option: str, text: str, known: Collection[str]) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in known:
            raise ValueError(f"{option} has {name!r}; expected some of {', '.join(known)}")
    return names


def _allocator(wanted: str, *, with_peers: bool) -> str:
    if not runner.can_recycle():
        if wanted == "recycling":
            raise ValueError("--allocator recycling needs glibc")
        return "default"
    # The second column is a ratio to a peer.
    return "recycling" if wanted == "both" and not with_peers else wanted


def _progress(label: str, measured: Measurement) -> None:
    print(f"{label}: {tables.brief(measured)}", file=sys.stderr, flush=True)


def _load(path: Path, filters: Sequence[str]) -> Report:
    try:
        report: Report = json.loads(path.read_text(encoding="utf-8"))
        tables.render(report, as_markdown=False, every_peer=True)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"{path} does not hold the results of `gradkit bench --json`") from None
    report["results"] = [
        result
        for result in report["results"]
        if runner.is_picked(f"{result['name']}, {result['dtype']}", filters)
    ]
    if filters and not report["results"]:
        raise ValueError(f"no row of {path} matches {' or '.join(map(repr, filters))}")
    return report


def _show(report: Report, args: argparse.Namespace) -> None:
    if args.json == _STDOUT:
        print(json.dumps(report, indent=1))
    else:
        if args.json:
            args.json.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        print(tables.render(report, as_markdown=args.markdown, every_peer=args.details))
    if args.plot:
        from gradkit._bench import chart

        chart.draw(report, args.plot, every_suite=bool(args.filters))


def _on_cpu(entries: list[runner.Entry], settings: Settings, allocator: str) -> Report:
    setup = runner.setup(settings, allocator)
    return {"setup": setup, "results": runner.run(entries, settings, allocator, _progress)}


def _on_cuda(entries: list[runner.Entry], settings: Settings) -> Report:
    for package in ("torch", "triton"):
        if importlib.util.find_spec(package) is None:
            raise ValueError(f"--device cuda needs {package}: install gradkit[triton]")
    from gradkit._bench import cuda

    return cuda.run(entries, settings, _progress)
