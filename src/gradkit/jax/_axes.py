"""Which dimensions of a call's arrays go together, and may be split between devices.

An operator says so as `einsum` would: `"...i_,...j_->...ij"`. A dimension marked `_` stays whole.
An axis that a result lacks is summed over.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from jax.sharding import PartitionSpec

from gradkit.jax._tracing import Shape

# For each dimension of an array, the number of its axis, or WHOLE.
Axes: TypeAlias = tuple[int, ...]
WHOLE = -1


def all_but(dim: int, rank: int) -> str:
    """The subscripts of an array that may be split anywhere but along `dim`."""
    return "..._" + "".join(chr(ord("a") + later) for later in range(dim % rank + 1, rank))


def numbered(subscripts: str, shapes: Sequence[Shape | None], batch_rank: int) -> list[Axes]:
    """The axes of the inputs that are not None, and then of the results."""
    numbers: dict[object, int] = {}
    found = []
    for term, shape in zip(subscripts.replace("->", ",").split(","), shapes, strict=True):
        if shape is None:
            continue
        letters = term.removeprefix("...")
        # Mapped dimensions line up from the left, and those of the ellipsis from the right.
        ellipsis = range(batch_rank + len(letters) - len(shape), 0)
        labels = (*range(batch_rank), *ellipsis, *letters)
        found.append(
            tuple(
                WHOLE if label == "_" or size == 1 else numbers.setdefault(label, len(numbers))
                for label, size in zip(labels, shape, strict=True)
            )
        )
    return found


def without_sums(axes: Sequence[Axes], operands: int) -> list[Axes]:
    """With every axis that some result is summed over kept whole."""
    free = set.intersection(*map(set, axes[operands:]))
    kept = {axis: number for number, axis in enumerate(sorted(free - {WHOLE}))}
    return [tuple(kept.get(axis, WHOLE) for axis in array) for array in axes]


def result_specs(axes: Sequence[Axes], specs: Sequence[PartitionSpec]) -> list[PartitionSpec]:
    """How the results are sharded, given the operands' specs. The earlier operand wins a clash."""
    placed: dict[int, Any] = {}
    taken: set[str] = set()
    for operand, spec in zip(axes, specs, strict=False):
        for axis, entry in zip(operand, spec, strict=False):
            names = {entry} if isinstance(entry, str) else set(entry or ())
            if names and axis != WHOLE and axis not in placed and not names & taken:
                placed[axis] = entry
                taken |= names
    return [PartitionSpec(*map(placed.get, result)) for result in axes[len(specs) :]]
