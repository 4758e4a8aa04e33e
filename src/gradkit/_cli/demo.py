"""Run a call of each family of functions, with its error and its time beside NumPy's."""

import argparse
from functools import partial
from typing import Any

import gradkit
from gradkit import _accuracy, _native
from gradkit._bench import tables, timing
from gradkit._bench.checking import WrongResultError
from gradkit._cli.demo_cases import Case, cases

# NumPy's versions round more often, and their distances cancel.
_NUMPY_TOLERANCE = 1e-4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rounds", type=int, default=7, help="interleaved rounds (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> int:
    if args.rounds < 1:
        raise ValueError(f"--rounds is {args.rounds}; expected at least 1")
    isa, threads = _native.active_isa(), gradkit.get_num_threads()
    print(
        f"gradkit {gradkit.__version__}: {isa}, {threads} thread{'s' * (threads > 1)}, float32\n",
        flush=True,
    )
    rows, shares = zip(*(_measured(case, args.rounds) for case in cases()), strict=True)
    print(tables.plain(rows))
    print(
        "\nerror: the largest difference from the float64 reference, over its largest value."
        "\nof bound: the worst element's share of the error that gradkit promises to stay within."
        f"\ntimes: medians of repeated calls, in {args.rounds} interleaved "
        f"round{'s' * (args.rounds > 1)}."
        "\n`gradkit bench` times larger inputs against PyTorch and JAX."
    )
    return int(max(shares) > 1)


def _measured(case: Case, rounds: int) -> tuple[tables.Cells, float]:
    """The case's row, and its share of the bound."""
    runs = {
        "gradkit": partial(getattr(gradkit, case.function), *case.arguments, **case.keywords),
        "NumPy": partial(case.with_numpy, *case.arguments),
    }
    (bound,) = _accuracy.bounds(case.function, *case.arguments, **case.keywords)
    result, numpy_result = (_values(run()) for run in runs.values())
    if not (error := _relative_error(numpy_result, bound)) < _NUMPY_TOLERANCE:
        raise WrongResultError(f"NumPy's {case.function} is off by {error:.1e}")
    share = float(bound.ratios(result).max())
    ours, theirs = timing.medians(runs, rounds).values()
    row = {
        "function": case.function,
        "shape": case.shape,
        "error": f"{_relative_error(result, bound):.1e}",
        "of bound": f"{share:.1%}",
        "gradkit": tables.duration(ours),
        "NumPy": tables.duration(theirs),
        "speed-up": f"{tables.figure(theirs / ours)}x",
    }
    return row, share


def _values(result: Any) -> Any:
    """Of neighbours, the distances."""
    return result[0] if isinstance(result, tuple) else result


def _relative_error(result: Any, bound: _accuracy.Bound) -> float:
    return float(abs(result - bound.exact).max() / abs(bound.exact).max())
