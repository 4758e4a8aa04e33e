"""The native checks, for shapes that hold symbolic sizes."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import jax

from gradkit._native import Operator

_MOST_TRIES = 10_000


def is_symbolic(tree: Any) -> bool:
    return any(map(jax.export.is_symbolic_dim, jax.tree.leaves(tree)))


def check(
    operator: Operator, inputs: Sequence[Any], attributes: tuple[Any, ...], needed: Sequence[int]
) -> None:
    """Refuses a call that no value of its symbolic sizes would make valid.

    Sizes must equal one another, be even, or be what the attributes need. So if any values pass,
    some of these do. The rest is for the kernel to check when the program runs.
    """
    sizes = dict.fromkeys(size for x in inputs if x is not None for size in x.shape)
    unknown = [size for size in sizes if is_symbolic(size)]
    candidates = dict.fromkeys([*needed, *(size for size in sizes if not is_symbolic(size)), 2])
    refusals: dict[str, list[tuple[Exception, dict[Any, int]]]] = {}
    for tries, choice in enumerate(product(candidates, repeat=len(unknown))):
        if tries == _MOST_TRIES:
            return
        values = dict(zip(unknown, choice, strict=True))
        specs = tuple(
            None if x is None else (tuple(values.get(n, n) for n in x.shape), x.dtype.name)
            for x in inputs
        )
        try:
            operator.infer(specs, attributes)
        except (TypeError, ValueError, MemoryError) as error:
            refusals.setdefault(str(error), []).append((error, values))
        else:
            return
    # A fault that is not the sizes' gives the same message for many of them.
    refusal, values = max(refusals.values(), key=len)[0]
    if values:
        tried = ", ".join(f"{size} = {value}" for size, value in values.items())
        refusal.add_note(f"This is for {tried}. No other sizes are valid either.")
    raise refusal
