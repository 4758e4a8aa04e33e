"""The suites: every row's shape and target."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from gradkit._bench.ordinary.suites import ORDINARY
from gradkit._bench.problems import Cdist, Grouped, Problem, SwiGlu, Unfold
from gradkit._bench.rows import AnyRow, Row
from gradkit._bench.steps.suites import SEARCHES, STEPS

_EXPERTS = Grouped((16384, 2880), 32)
_MANY = Grouped((131072, 256), 2048, dtype="float16")
_NARROW = Grouped((1_000_000, 30), 3)
_DENSE = Grouped((64, 512, 1024))
_LARGE = SwiGlu(2048, 11264)
_IN_CACHE = SwiGlu(128, 3072)
_AUDIO = Unfold((32, 160_000), size=400, step=160)
_SLIDING = Unfold((4096, 1024), size=5, step=1)
_PATCHES = Unfold((32, 512, 512), size=16, step=8)
_TILES = Unfold((4096, 4096), size=16, step=16, dtype="float16")
_L1 = Cdist(1024, 1024, 128, p=1)
_L2 = Cdist(2048, 2048, 128, p=2)
_POINTS = Cdist(1024, 1024, 3, p=2, batch=(8,))
_L3 = Cdist(512, 512, 128, p=3)
_L_HALF = replace(_L3, p=0.5)
_L_ODD = replace(_L3, p=1.7)
_L_INF = replace(_L1, p=math.inf)
_ONE_TO_MILLION = Cdist(1, 1_000_000, 16, p=2)
_MILLION_TO_ONE = Cdist(1_000_000, 1, 16, p=2)

# The shapes in the examples of the aclnn operators' documentation.
_SMALL = {
    "grouped": Grouped((40, 10), 4),
    "SwiGLU": SwiGlu(2, 32),
    "unfold": Unfold((8, 2), size=3, step=2, dim=0),
    "cdist": Cdist(7, 9, 11, p=0.5, batch=(5,)),
}
_ONE_OF_EACH = {
    "grouped, experts": _EXPERTS,
    "SwiGLU, large": _LARGE,
    "unfold, audio frames": _AUDIO,
    "cdist, p = 1": _L1,
}


def _race(name: str, problem: Problem, target: float | None, share: float | None = None) -> Row:
    return Row(name, problem, target, processes=("recycling", "default"), least_share=share)


def _as(dtype: str, problem: Problem) -> Problem:
    return replace(problem, dtype=dtype)


def _forward(problem: Problem) -> Problem:
    return replace(problem, forward=True)


_STREAMING = 0.8

_MAIN = [
    _race("grouped, experts", _EXPERTS, 1.15, _STREAMING),
    _race("grouped, experts", _as("bfloat16", _EXPERTS), 1.4, _STREAMING),
    _race("grouped, many", _MANY, 1.5, _STREAMING),
    _race("grouped, narrow", _NARROW, 2, _STREAMING),
    _race("grouped, dense", _DENSE, 1, _STREAMING),
    _race("SwiGLU, large", _LARGE, 1.1, _STREAMING),
    _race("SwiGLU, large", _as("bfloat16", _LARGE), 1.5),
    _race("SwiGLU, large", _as("float16", _LARGE), 1.7),
    _race("SwiGLU, in cache", _IN_CACHE, 2),
    _race("unfold, audio frames", _AUDIO, 6, _STREAMING),
    _race("unfold, audio frames", _as("bfloat16", _AUDIO), 6, _STREAMING),
    _race("unfold, sliding", _SLIDING, 4, _STREAMING),
    _race("unfold, patches", _PATCHES, 3, _STREAMING),
    _race("unfold, tiles", _TILES, 1, _STREAMING),
    _race("cdist, p = 1", _L1, 2.5),
    _race("cdist, p = 2", _L2, 1.2),
    _race("cdist, points, p = 2", _POINTS, 3.5),
    _race("cdist, p = 3", _L3, 4),
    _race("cdist, p = 0.5", _L_HALF, 10),
    _race("cdist, p = 1.7", _L_ODD, 7),
    _race("cdist, p = inf", _L_INF, 2.5),
]

# Wide p = 2 may be slower than its peers, whose matmul form is inexact.
_WIDE_L2 = 0.8

_FORWARD = [
    _race("grouped, experts", _forward(_EXPERTS), 1),
    _race("grouped, experts", _forward(_as("bfloat16", _EXPERTS)), 1),
    _race("grouped, narrow", _forward(_NARROW), 1),
    _race("grouped, dense", _forward(_DENSE), 1),
    _race("SwiGLU, large", _forward(_LARGE), 1),
    _race("SwiGLU, large", _forward(_as("bfloat16", _LARGE)), 1),
    _race("SwiGLU, in cache", _forward(_IN_CACHE), 1),
    _race("cdist, p = 1", _forward(_L1), 1),
    _race("cdist, p = 2", _forward(_L2), _WIDE_L2),
    _race("cdist, points, p = 2", _forward(_POINTS), 1),
    _race("cdist, p = 3", _forward(_L3), 1),
    _race("cdist, p = 0.5", _forward(_L_HALF), 1),
    _race("cdist, p = 1.7", _forward(_L_ODD), 1),
    _race("cdist, p = inf", _forward(_L_INF), 1),
]

_CDIST = [
    _race("cdist, p = 1", _as("bfloat16", _L1), 1),
    _race("cdist, p = 1", _as("float64", _L1), 1),
    _race("cdist, p = 2", _as("bfloat16", replace(_L1, p=2)), _WIDE_L2),
    _race("cdist, p = 2", _as("float64", replace(_L1, p=2)), _WIDE_L2),
    _race("cdist, one to a million, p = 2", _ONE_TO_MILLION, 1),
    _race("cdist, a million to one, p = 2", _MILLION_TO_ONE, 1),
    _race("cdist forward, p = 1", _forward(_as("bfloat16", _L1)), 1),
    _race("cdist forward, p = 1", _forward(_as("float64", _L1)), 1),
    # Close pairs are measured twice, so these are the forward's worst data.
    *(
        _race(f"cdist forward, {name}, p = 2", _forward(replace(_L1, p=2, clusters=clusters)), None)
        for name, clusters in {"far from the origin": 1, "2 clusters": 2, "10 clusters": 10}.items()
    ),
    _race("cdist forward, one to a million, p = 2", _forward(_ONE_TO_MILLION), 1),
    _race("cdist forward, a million to one, p = 2", _forward(_MILLION_TO_ONE), 1),
]

_TORCH = [
    Row("cdist, p = 1", _L1, 6, method="torch_autograd"),
    Row("cdist, p = 2", _L2, 1.2, method="torch_autograd"),
    Row("cdist, points, p = 2", _POINTS, 6, method="torch_autograd"),
    Row("cdist, p = 3", _L3, 60, method="torch_autograd"),
    *(
        Row(f"{name}, small call with grad", _forward(problem), at_most=35, method="torch_overhead")
        for name, problem in _SMALL.items()
    ),
]

_JAX = [
    *(Row(name, problem, method="jax_autodiff") for name, problem in _ONE_OF_EACH.items()),
    Row("cdist, points, p = 2", _POINTS, method="jax_autodiff"),
    Row("cdist, p = 3", _L3, method="jax_autodiff"),
    *(
        Row(f"{name}, {label}", _forward(_SMALL[name]), at_most=target, method=method)
        for label, target, method in (
            ("small jitted call", 1.2, "jax_latency"),
            ("1000 small calls in a loop", 2, "jax_loop"),
        )
        for name in ("grouped", "SwiGLU", "cdist")
    ),
    Row("cdist, p = 1, peak memory", _L1, method="jax_memory", processes=("fresh",)),
]

_ACLNN = [
    Row(name, problem, at_most=1.1, method="two_phases") for name, problem in _ONE_OF_EACH.items()
]

_SMALL_CALLS = [Row(name, problem, 1, method="on_numpy") for name, problem in _SMALL.items()]

_MEMORY = [
    *(
        Row(f"{name}, fresh result", problem, None, 1.6, "fresh_result", ("default",))
        for name, problem in {
            "grouped forward": _forward(_EXPERTS),
            "SwiGLU": _LARGE,
            "unfold": _PATCHES,
        }.items()
    ),
    *(
        Row(f"{name}, extra memory", problem, None, 10, "extra_memory", ("fresh",))
        for name, problem in {
            "grouped": _EXPERTS,
            "grouped, narrow": _NARROW,
            "SwiGLU": _LARGE,
            "SwiGLU, transposed": replace(_LARGE, transposed=True),
            "unfold": _PATCHES,
            "cdist, p = 1": Cdist(4096, 4096, 128, p=1),
            "cdist, p = 2": Cdist(4096, 4096, 128, p=2),
            "cdist, one to a million": _ONE_TO_MILLION,
        }.items()
    ),
]

_SCALING = [
    *(
        Row(f"{name}, ten times the work", problem, at_most=12, method="tenfold_beyond_the_cache")
        for name, problem in {
            "grouped": _EXPERTS.scaled(0.75),
            "SwiGLU": _LARGE.scaled(0.5),
            "unfold": _AUDIO.scaled(2),
        }.items()
    ),
    Row("cdist, p = 1, ten times the work", _L1, at_most=12, method="tenfold"),
    *(
        Row(f"{name}, two threads", problem, 1.8, method="two_threads")
        for name, problem in {
            "cdist, p = 1": _L1,
            "cdist, p = 2": _L2,
            "cdist, p = 1.7": _L_ODD,
            "cdist forward, p = 1": _forward(_L1),
            "cdist, one to a million, p = 1.7": replace(_ONE_TO_MILLION, p=1.7),
            "cdist, a million to one, p = 1.7": replace(_MILLION_TO_ONE, p=1.7),
        }.items()
    ),
]

# Enough to leave the cache.
_ELEMENTS = 1 << 24
_WIDTHS = (1, 2, 3, 4, 7, 8, 15, 16, 17, 31, 33, 64, 100, 257, 1024, 4099)


def _sweep(name: str, points: Iterable[Any], problem_at: Callable[[Any], Problem]) -> Row:
    series = {str(point): problem_at(point) for point in points}
    return Row(name, next(iter(series.values())), at_most=2, method="sweep", series=series)


def _neighbours(name: str, plain: Problem, odd: Problem) -> list[Row]:
    def against_plain(label: str, variant: Problem, allowed: float) -> Row:
        series = {"plain": plain, label: variant}
        return Row(f"{name}, {label}", variant, at_most=allowed, method="variant", series=series)

    return [
        against_plain("odd sizes", odd, 2),
        against_plain("transposed", replace(plain, transposed=True), 4),
    ]


def _windows(size: int, step: int, inner: tuple[int, ...] = ()) -> Unfold:
    length = 16384 // math.prod(inner) + size
    rows = _ELEMENTS // (16384 * (1 + math.ceil(size / step)))
    return Unfold((rows, length, *inner), size, step)


_SWEEP = [
    _sweep("grouped, by width", _WIDTHS, lambda h: Grouped((_ELEMENTS // h, h), 16)),
    _sweep(
        "grouped, by group count",
        (1, 2, 16, 128, 1024, 8192, 32768, 131072),
        lambda groups: Grouped((_ELEMENTS // 128, 128), groups),
    ),
    _sweep(
        "grouped, dense, by group size",
        (1, 2, 3, 8, 33, 512, 65536),
        lambda rows: Grouped((_ELEMENTS // 256 // rows, rows, 256)),
    ),
    *_neighbours("grouped", _EXPERTS, Grouped((16381, 2879), 31)),
    *_neighbours("grouped, many", _MANY, Grouped((131071, 255), 2047, dtype="float16")),
    _sweep("SwiGLU, by half width", _WIDTHS, lambda h: SwiGlu(_ELEMENTS // 4 // h, 2 * h)),
    *_neighbours("SwiGLU", _LARGE, SwiGlu(2047, 11262)),
    _sweep("unfold, step 1, by size", (1, 2, 3, 5, 8, 9, 16, 33, 100), lambda n: _windows(n, 1)),
    _sweep(
        "unfold, size 64, by step",
        (1, 2, 3, 4, 7, 8, 16, 31, 32, 63, 64, 65, 128),
        lambda step: _windows(64, step),
    ),
    _sweep(
        "unfold, half overlap, by step", (1, 2, 3, 4, 7, 16, 50, 256), lambda n: _windows(2 * n, n)
    ),
    _sweep(
        "unfold, size 4, step 2, by inner width",
        (1, 2, 3, 4, 7, 8, 17, 64, 257),
        lambda width: _windows(4, 2, (width,)),
    ),
    *_neighbours("unfold, audio frames", _AUDIO, Unfold((31, 160_001), size=399, step=161)),
    *_neighbours("unfold, patches", _PATCHES, Unfold((31, 511, 509), size=15, step=7)),
    _sweep("cdist, p = 1, by width", _WIDTHS[:-1], lambda m: Cdist(512, 512, m, p=1)),
    _sweep("cdist, p = 2, by width", _WIDTHS[:-1], lambda m: Cdist(512, 512, m, p=2)),
    _sweep(
        "cdist forward, p = 2, by width",
        _WIDTHS[:-1],
        lambda m: Cdist(512, 512, m, p=2, forward=True),
    ),
    _sweep(
        "cdist, p = 2, by points in a batch",
        (2, 4, 7, 16, 33, 128, 512),
        lambda n: Cdist(n, n, 32, p=2, batch=((1 << 18) // (n * n),)),
    ),
    *_neighbours("cdist, p = 1", _L1, Cdist(1023, 1021, 127, p=1)),
    *_neighbours("cdist, points, p = 2", _POINTS, Cdist(1023, 1021, 3, p=2, batch=(7,))),
    *_neighbours("cdist forward, p = 1", _forward(_L1), _forward(Cdist(1023, 1021, 127, p=1))),
]

# Each suite's title and rows. The last two may run kernels from threads of their own, after which
# OpenMP's idle threads no longer spin; so they stay last.
SUITES: dict[str, tuple[str, list[AnyRow]]] = {
    "main": ("The backward operators", _MAIN),
    "forward": ("The forward operators", _FORWARD),
    "cdist": ("cdist in other types and shapes", _CDIST),
    "small": ("Small backward calls on NumPy arrays", _SMALL_CALLS),
    "torch": ("Forward and both gradients through gradkit.torch", _TORCH),
    "memory": ("Allocation and peak memory", _MEMORY),
    "scaling": ("Scaling with work and threads", _SCALING),
    "sweep": ("Cliffs: the worst step in time per element between neighbours", _SWEEP),
    "searches": ("knn on data that defeats its shortcuts, and on two threads", SEARCHES),
    "steps": ("Whole steps: forward and every gradient through gradkit.torch", STEPS),
    "ordinary": ("Ordinary calls, forward and backward: stock PyTorch's time over ours", ORDINARY),
    "aclnn": ("Both aclnn phases and a synchronisation, against the Python call", _ACLNN),
    "jax": ("Forward and gradients through gradkit.jax", _JAX),
}
