"""The arguments of im2col and col2im, and the shapes that follow from them, for every front end."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradkit._arguments import integer

# One integer for all the spatial dimensions, or one for each.
Sizes: TypeAlias = int | Sequence[int]
Shape: TypeAlias = tuple[int, ...]

_NAMES = ("output_size", "kernel_size", "dilation", "padding", "stride")
_USUAL_RANK = 2
_MAX_RANK = 3


def sliding(
    function: str, *values: Any, is_symbolic: Callable[[Any], bool] = lambda size: False
) -> tuple[Shape, ...]:
    """The operator's attributes, each with an entry for each spatial dimension.

    `values` are the arguments from `output_size` or `kernel_size` on. The ranges of their entries
    are the native plan's to check.
    """
    names = _NAMES[-len(values) :]

    def checked(name: str, value: Any) -> Any:
        if type(value) is not int and name.startswith("output_size") and is_symbolic(value):
            return value
        return integer(function, name, value)

    rank, leader = _USUAL_RANK, None
    attributes = []
    for name, value in zip(names, values, strict=True):
        if not _is_sequence(value):
            attributes.append(checked(name, value))
            continue
        if leader is None and not 1 <= len(value) <= _MAX_RANK:
            raise ValueError(f"{function}: {name} has {len(value)} entries; expected 1, 2 or 3")
        if leader is None:
            rank, leader = len(value), name
        elif len(value) != rank:
            raise ValueError(
                f"{function}: {name} has {len(value)} entries; expected {rank}, as {leader} has"
            )
        attributes.append(tuple([checked(f"{name}[{i}]", size) for i, size in enumerate(value)]))
    return tuple([value if type(value) is tuple else (value,) * rank for value in attributes])


def _is_sequence(value: Any) -> bool:
    if isinstance(value, (tuple, list, range)):
        return True
    return not isinstance(value, int) and getattr(value, "ndim", 0) > 0


def window_counts(
    image: Sequence[int],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Shape:
    """Along each spatial dimension, which are the last of `image`. Sizes may be symbolic."""
    axes = zip(image[-len(kernel_size) :], kernel_size, dilation, padding, stride, strict=True)
    return tuple((size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, d, p, s in axes)


def columns_shape(image: Sequence[int], kernel_size: Sequence[int], *rest: Sequence[int]) -> Shape:
    *batch, channels = image[: -len(kernel_size)]
    windows = math.prod(window_counts(image, kernel_size, *rest))
    return *batch, channels * math.prod(kernel_size), windows


def image_shape(
    columns: Sequence[int], output_size: Sequence[int], kernel_size: Sequence[int]
) -> Shape:
    return *columns[:-2], columns[-2] // math.prod(kernel_size), *output_size
