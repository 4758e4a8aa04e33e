"""The native core. csrc/ops/*/operators.h lists each operator's tensors and attributes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

from numpy.typing import NDArray

_Shape: TypeAlias = tuple[int, ...]
_Allocate: TypeAlias = Callable[[_Shape, str], Any]

@final
class Operator:
    """Every method raises TypeError, ValueError or MemoryError before anything is written."""

    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def outputs(self) -> tuple[str, ...]: ...
    def infer(
        self,
        specs: tuple[tuple[Sequence[int], str] | None, ...],
        integers: tuple[int, ...],
        real: float,
        /,
    ) -> list[_Shape]:
        """Check (shape, dtype name) pairs, and return the shapes of the results."""

    def prepare(
        self,
        inputs: tuple[Any, ...],
        integers: tuple[int, ...],
        real: float,
        outputs: tuple[Any, ...] | None,
        allocate: _Allocate | None,
        export_capsule: Callable[[Any], Any] | None,
        /,
    ) -> tuple[Any, ...]:
        """Do all of `run` that reads no element, on any device, and return the outputs."""

    def run(
        self,
        inputs: tuple[Any, ...],
        integers: tuple[int, ...],
        real: float,
        outputs: tuple[Any, ...] | None,
        allocate: _Allocate | None,
        export_capsule: Callable[[Any], Any] | None,
        threads: int,
        /,
    ) -> tuple[Any, ...]:
        """Run on the CPU with the GIL released, and return the outputs.

        A tensor is a NumPy array, a DLPack capsule, or something that `export_capsule` turns into
        one. An absent input is None. Without `outputs`, each result comes from
        `allocate(shape, dtype name)`. Zero `threads` means `thread_count()`.
        """

operators: dict[str, Operator]
MAX_THREADS: int

def view_capsule(capsule: Any, function: str, name: str, /) -> NDArray[Any]:
    """A read-only array over a DLPack capsule's floating tensor. The names are for errors."""

def address_of(array: NDArray[Any], /) -> int:
    """`array.ctypes.data`, many times faster."""

def describe_capsule(
    capsule: Any, function: str, name: str, /
) -> tuple[int, str, int, list[int], list[int] | None, bool]:
    """A CPU tensor's address, dtype name, item size, shape, element strides and writability."""

def thread_count() -> int: ...
def set_thread_count(count: int, /) -> None:
    """Zero goes back to OpenMP's default."""

def active_isa() -> str: ...
def available_isas() -> list[str]: ...
def select_isa(name: str, /) -> None: ...
