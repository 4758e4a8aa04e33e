"""The rows of ordinary calls, with their targets."""

import math
from dataclasses import replace
from typing import Literal

from gradkit._bench.ordinary.calls import Route, Sweep
from gradkit._bench.ordinary.wide import Embeddings
from gradkit._bench.rows import AnyRow, RowOf

_ROUTES: tuple[Route, ...] = ("direct", "patched")
# Each class's range of stock seconds, and the targets of its figures.
_CLASSES: dict[str, tuple[float, float, dict[Literal["median", "worst"], float | None]]] = {
    "any time": (0, math.inf, {"median": None}),
    "over 1 ms": (1e-3, math.inf, {"median": None, "worst": 0.9}),
    "0.2 to 1 ms": (2e-4, 1e-3, {"median": 1.4, "worst": 0.8}),
    "under 0.2 ms": (0, 2e-4, {"median": 0.75, "worst": None}),
}

_WIDEST = Embeddings(1024, 768)
_WIDE = [
    ("M=128", Embeddings(1024, 128), 1),
    ("M=256", Embeddings(1024, 256), 1),
    ("M=768", _WIDEST, 0.85),
    ("M=128", Embeddings(1024, 128, dtype="float64", tolerance=1e-12), 0.85),
    ("M=768", replace(_WIDEST, dtype="float64", tolerance=1e-12), 0.85),
    ("M=768, clustered", replace(_WIDEST, arrangement="clustered"), 0.7),
    ("M=768, far from the origin", replace(_WIDEST, arrangement="far from the origin"), 0.7),
]

ORDINARY: list[AnyRow] = [
    *(
        RowOf(
            f"stock takes {name}, {route}, {statistic}",
            Sweep(route=route, statistic=statistic, least=least, most=most),
            target,
            method="ordinary_calls",
        )
        for name, (least, most, targets) in _CLASSES.items()
        for route in _ROUTES
        for statistic, target in targets.items()
    ),
    *(
        RowOf(f"wide cdist, p = 2, {name}", step, target, method="whole_step")
        for name, step, target in _WIDE
    ),
]
