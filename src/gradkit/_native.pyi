"""The native core. csrc/ops/*/operators.cpp describes each operator."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, final

from numpy.typing import NDArray

_Shape: TypeAlias = tuple[int, ...]
_Allocate: TypeAlias = Callable[[_Shape, str], Any]
_Kind: TypeAlias = Literal["flag", "integer", "real", "integers"]

@final
class TorchTensors:
    """What the extension needs of PyTorch, which it does not link."""

    def __init__(
        self,
        tensor_type: type,
        export_capsule: Callable[[Any], Any],
        empty_strided: Callable[[_Shape, _Shape, Any], Any],
        dtypes: dict[str, Any],
        /,
    ) -> None: ...

class Operator:
    """An operator's description, and its entrances.

    Methods take the attributes' values in their order; flags at the end may be left out, and are
    then false. They raise TypeError, ValueError or MemoryError before anything is written.
    """

    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def outputs(self) -> tuple[str, ...]: ...
    @property
    def attributes(self) -> tuple[tuple[str, _Kind], ...]: ...
    @property
    def optional(self) -> tuple[str, ...]:
        """The inputs that may be None."""

    @property
    def indices(self) -> tuple[str, ...]:
        """The inputs and outputs that hold integers. Either width is accepted."""

    @property
    def host_inputs(self) -> tuple[str, ...]:
        """The inputs that may stay on the host, to be checked there, when the rest do not."""

    @property
    def shaped_like(self) -> tuple[int | None, ...]:
        """For each output, the position of the input whose shape it has, if any."""

    @property
    def summed_dims(self) -> tuple[int, ...]:
        """For each output, how many last dimensions it lacks of that shape, or of the own one."""

    @property
    def is_view(self) -> bool:
        """Whether the result is a view of the first input, and there is no kernel."""

    @property
    def paths(self) -> str:
        """Every name that `describe` can give, with spaces between them."""

    def infer(
        self, specs: tuple[tuple[Sequence[int], str] | None, ...], attributes: tuple[Any, ...], /
    ) -> list[tuple[_Shape, str]]:
        """Check the inputs' (shape, dtype name) pairs, and return those of the results."""

    def result_dtypes(self, first_dtype: str, attributes: tuple[Any, ...], /) -> list[str]:
        """The part of `infer` that needs no sizes."""

    def prepare(
        self,
        inputs: tuple[Any, ...],
        attributes: tuple[Any, ...],
        outputs: tuple[Any, ...] | None,
        allocate: _Allocate | None,
        export_capsule: Callable[[Any], Any] | None,
        /,
    ) -> tuple[Any, ...]:
        """Do all of `run` that reads no element, on any device, and return the outputs."""

    def run(
        self,
        inputs: tuple[Any, ...],
        attributes: tuple[Any, ...],
        outputs: tuple[Any, ...] | None,
        allocate: _Allocate | None,
        export_capsule: Callable[[Any], Any] | None,
        threads: int,
        /,
    ) -> tuple[Any, ...]:
        """Run on the CPU with the GIL released, and return the outputs.

        A tensor is a NumPy array, a DLPack capsule, or something that `export_capsule` turns into
        one. An absent input is None. Without `outputs`, each result comes from
        `allocate(shape, dtype name)`, or without that is a NumPy array. Zero `threads` means
        `thread_count()`.
        """

    def run_on_tensors(
        self,
        inputs: tuple[Any, ...],
        attributes: tuple[Any, ...],
        tensors: TorchTensors,
        threads: int,
        /,
    ) -> tuple[Any, ...]:
        """`run` on PyTorch's tensors alone. It refuses one that outgrows its storage."""

    def describe(
        self,
        inputs: tuple[Any, ...],
        attributes: tuple[Any, ...],
        outputs: tuple[Any, ...] | None,
        allocate: _Allocate | None,
        export_capsule: Callable[[Any], Any] | None,
        threads: int,
        /,
    ) -> str:
        """The names of the paths that `run` would take, with spaces between them."""

operators: dict[str, Operator]
MAX_THREADS: int
# A capsule of the XLA FFI handler that runs every operator.
xla_handler: object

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
    """Zero goes back to the default."""

def pretend_machine(cache_bytes: int, streams: int, /) -> None:
    """For tests: plan for this cache and these `Streams` (csrc/core/memory.h). Size 0 ends it."""

def active_isa() -> str: ...
def available_isas() -> list[str]: ...
def select_isa(name: str, /) -> None: ...
