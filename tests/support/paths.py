"""Which paths calls take, and planning them for another machine.

with using_machine(Machine(cache_bytes=1)), taking_paths("streamed"):
    gradkit.unfold_grad(grad_out, sizes, dim, size, step)
"""

import contextlib
import dataclasses
from unittest import mock

from gradkit import _native

# In the order of `Streams` in csrc/core/memory.h.
_STREAMS = ("one", "abreast", "distant")


@dataclasses.dataclass(frozen=True)
class Machine:
    """What a plan knows of the CPU: its cache, and the order in which it reads memory fastest."""

    cache_bytes: int = 8 << 20
    streams: str = "distant"


# A tiny cache sends small calls down the paths of large ones.
MACHINES = (Machine(), Machine(1), Machine(streams="one"), Machine(4096, "abreast"))


@contextlib.contextmanager
def using_machine(machine):
    _native.pretend_machine(machine.cache_bytes, _STREAMS.index(machine.streams))
    try:
        yield
    finally:
        _native.pretend_machine(0, 0)


@contextlib.contextmanager
def recording_paths():
    """Gives a list, which gets the set of paths of each native call on NumPy arrays."""
    calls, run = [], _native.Operator.run

    def recorded(operator, inputs, attributes, outputs, allocate, export, threads):
        results = run(operator, inputs, attributes, outputs, allocate, export, threads)
        names = operator.describe(inputs, attributes, results, None, export, threads)
        calls.append(set(names.split()))
        return results

    with mock.patch.object(_native.Operator, "run", recorded):
        yield calls


@contextlib.contextmanager
def taking_paths(names, *, avoiding=""):
    """Every native call inside takes all of these paths, and none of those in `avoiding`."""
    __tracebackhide__ = True
    with recording_paths() as calls:
        yield
    assert calls, "there was no native call"
    for taken in calls:
        assert taken >= set(names.split()), f"took {sorted(taken)}; expected {names}"
        assert taken.isdisjoint(avoiding.split()), f"took {sorted(taken)}; expected no {avoiding}"
