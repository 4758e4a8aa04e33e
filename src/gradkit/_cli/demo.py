"""Run the four backward operators, with their errors and their times beside NumPy's."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

import gradkit
from gradkit import _native
from gradkit._bench import formulas, tables, timing
from gradkit._bench.checking import Checker
from gradkit._bench.data import Array
from gradkit._bench.problems import Cdist, Grouped, Problem, SwiGlu, Unfold

_ROUNDS = 3


def _grouped_bias_add_grad(grad_y: Array, ends: Array) -> Array:
    return np.stack([rows.sum(0) for rows in np.split(grad_y, ends[:-1])])


def _swiglu_grad(y_grad: Array, x: Array, dim: int) -> Array:
    return np.concatenate(formulas.swiglu_halves_grad(np, y_grad, x), dim)


def _unfold_grad(grad: Array, shape: tuple[int, ...], dim: int, size: int, step: int) -> Array:
    """Along the last dimension. No two windows overlap within one step's worth of columns."""
    result = np.zeros(shape, grad.dtype)
    windows = np.lib.stride_tricks.sliding_window_view(result, size, dim, writeable=True)
    for start in range(0, size, step):
        windows[..., ::step, start : start + step] += grad[..., start : start + step]
    return result


_CASES: list[tuple[Problem, Callable[..., Array]]] = [
    (Grouped((8192, 512), 32), _grouped_bias_add_grad),
    (SwiGlu(512, 4096), _swiglu_grad),
    (Unfold((16, 48_000), size=400, step=160), _unfold_grad),
    (Cdist(256, 256, 64, p=1), partial(formulas.cdist_backward, np)),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(args: argparse.Namespace) -> int:
    isa, threads = _native.active_isa(), gradkit.get_num_threads()
    print(f"gradkit {gradkit.__version__}: {isa}, {threads} thread{'s' * (threads > 1)}, float32\n")
    rows, worst = [], 0.0
    for problem, numpy_version in _CASES:
        call = problem.call()
        with_numpy = partial(numpy_version, *call.arrays, *call.attributes)
        checker, result = Checker(call), call()
        checker.require_near(with_numpy())
        share = checker.share_of_bound(result)
        worst = max(worst, share)
        ours, theirs = timing.medians({"gradkit": call, "NumPy": with_numpy}, _ROUNDS).values()
        rows.append(
            {
                "operator": call.function,
                "shape": problem.describe(),
                "error": f"{checker.relative_error(result):.1e}",
                "of bound": f"{share:.1%}",
                "gradkit": tables.duration(ours),
                "NumPy": tables.duration(theirs),
                "speed-up": f"{tables.figure(theirs / ours)}x",
            }
        )
    print(tables.plain(rows))
    print(
        "\nerror: the largest difference from the float64 reference, over its largest value."
        "\nof bound: the worst element's share of the error that gradkit promises to stay within."
        "\n`gradkit bench` times larger inputs against PyTorch and JAX."
    )
    return int(worst > 1)
