"""A row to measure, the settings of a run, and the results, which are saved as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar

from gradkit._bench.problems import Problem, Workload

# How a row's process allocates memory. A fresh process is a default one that runs no other row.
# A returning one gives freed memory straight back, so its resident size is what it really holds.
Process: TypeAlias = Literal["recycling", "default", "fresh", "returning"]

# Each family of peers, and the package that it needs.
FRAMEWORK_PEERS = {"eager": "torch", "compiled": "torch", "jax": "jax"}
PEER_PACKAGES = FRAMEWORK_PEERS | {
    "pykdtree": "pykdtree",
    "scipy": "scipy",
    "faiss": "faiss",
    "sklearn": "sklearn",
    "keops": "pykeops",
    "geomloss": "geomloss",
}

_W = TypeVar("_W", bound=Workload)


@dataclass(frozen=True)
class RowOf(Generic[_W]):
    name: str
    problem: _W
    at_least: float | None = None
    at_most: float | None = None
    # The function in `races`, `figures` or `steps.methods` that measures the row.
    method: str = "peers"
    # A second process is the default allocator's column.
    processes: tuple[Process, ...] = ("recycling",)
    # The share of its limit that the row should reach.
    least_share: float | None = None
    # A sweep's labelled points, in order.
    series: Mapping[str, _W] = field(default_factory=dict)
    # Each peer's seconds in an earlier process.
    earlier: Mapping[str, float] | None = None
    # The method, if any, that then adds peak memory to the measurement in a returning process.
    memory_method: str | None = None


Row: TypeAlias = RowOf[Problem]
AnyRow: TypeAlias = RowOf[Any]


@dataclass(frozen=True)
class Settings:
    rounds: int
    peers: tuple[str, ...]
    scale: float


class Limit(TypedDict):
    name: str
    seconds: float
    gradkit_out_seconds: float
    share: float


class Measurement(TypedDict, total=False):
    # The figure that the target applies to. In a race, the fastest peer's time over gradkit's.
    value: float
    unit: str
    detail: str
    # Races only.
    gradkit_seconds: float
    peer_seconds: dict[str, float]
    fastest_peer: str
    # On a GPU, the host's time to queue a call of gradkit, and of each peer.
    gradkit_host_seconds: float
    peer_host_seconds: dict[str, float]
    # Peers whose results are near the reference, but outside gradkit's error bound.
    inexact: list[str]
    # Why each peer that should have run did not.
    absent: dict[str, str]
    # Peers left out because they would need too much time or memory.
    too_costly: list[str]
    # A whole step's peak memory beyond its inputs, for gradkit and for the fastest peer.
    gradkit_bytes: int
    fastest_peer_bytes: int
    limit: Limit
    # Why there is no figure: a package is missing, or gradkit raised or was wrong.
    skipped: str
    failure: str


class Result(TypedDict):
    suite: str
    name: str
    shape: str
    dtype: str
    at_least: float | None
    at_most: float | None
    least_share: float | None
    measured: Measurement
    default_allocator: Measurement | None
    verdict: str


class Report(TypedDict):
    setup: dict[str, str]
    results: list[Result]


class UnavailableError(Exception):
    """This system cannot run the row."""


def verdict(row: AnyRow, measured: Measurement) -> str:
    if "failure" in measured:
        return "FAILED"
    if "skipped" in measured:
        return "skipped"
    if row.at_least is None and row.least_share and "limit" in measured:
        return "met" if measured["limit"]["share"] >= row.least_share else "MISSED"
    if "value" not in measured or (row.at_least is None and row.at_most is None):
        return ""
    value = measured["value"]
    if row.at_most is not None and value > row.at_most:
        return "CLIFF" if row.series else "MISSED"
    if row.at_least is not None and value < row.at_least:
        return "MISSED"
    if row.least_share and "limit" in measured and measured["limit"]["share"] < row.least_share:
        return f"met, but under {row.least_share:.0%} of the limit"
    return "met"


def summary(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
