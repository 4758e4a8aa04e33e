"""Seeded inputs."""

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from gradkit._frameworks.numpy import allocate_aligned, dtype_named

Array: TypeAlias = npt.NDArray[Any]

# Drawing every value would take longer than the benchmark, so large arrays repeat. The period is
# prime so that rows still differ.
_PERIOD = 1_000_003


def normal(seed: int, shape: tuple[int, ...], dtype: str) -> Array:
    """Standard normal values, aligned so that every framework can read them in place."""
    array = allocate_aligned(shape, dtype)
    flat = array.reshape(-1)
    draws = np.random.default_rng(seed).standard_normal(min(flat.size, _PERIOD), np.float32)
    values = draws.astype(dtype_named(dtype))
    for start in range(0, flat.size, _PERIOD):
        flat[start : start + _PERIOD] = values[: flat.size - start]
    return array


def skewed_ends(rows: int, groups: int) -> Array:
    """The ends of groups whose sizes follow Zipf's law, in shuffled order."""
    rng = np.random.default_rng(0)
    weights = rng.permutation(1 / np.arange(1, groups + 1))
    return np.cumsum(rng.multinomial(rows, weights / weights.sum()))


def transposed(array: Array) -> Array:
    """The same values, stored with the last two dimensions swapped."""
    if array.ndim < 2:
        return array
    return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)


def spread(length: int, elements_each: int, budget: int = 1 << 18) -> Array:
    """Evenly spaced indices below `length`, the last included, covering about `budget` elements."""
    count = min(length, max(2, math.ceil(budget / max(elements_each, 1))))
    return np.linspace(0, length - 1, count).round().astype(np.intp)
