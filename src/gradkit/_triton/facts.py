"""What the compiler is told about a kernel's integers: nothing, unless a plan marks them here.

Triton's own launch compiles anew whenever any integer becomes 1 or a multiple of 16, even inside a
tuple that it was told to leave alone. Sizes that vary from step to step then take dozens of
kernels. A vector load needs only three facts: a stride of 1, and that the length along it and the
other strides are multiples of the vector.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from gradkit._triton.layout import Ints

VECTOR_BYTES = 16


@dataclass(slots=True)
class Multiple:
    value: int
    unit: int


class One:
    """A 1 that the kernel gets as a constant."""


ONE = One()

Marked: TypeAlias = int | Multiple | One


def common_unit(tensor: torch.Tensor, *counts: int) -> int:
    """The longest vector of the tensor's elements that divides all of these sizes and strides."""
    return math.gcd(VECTOR_BYTES // tensor.element_size(), *counts)


def whole_unit(tensor: torch.Tensor, *counts: int) -> int:
    """`common_unit` for sizes that vary: a whole vector or none, which makes two kernels."""
    unit = common_unit(tensor, *counts)
    return unit if unit * tensor.element_size() == VECTOR_BYTES else 1


def multiple(count: int, unit: int) -> Marked:
    """The count, marked as a multiple of `unit` if it is one."""
    return Multiple(count, unit) if unit > 1 and count % unit == 0 else count


def multiples(counts: Ints, unit: int) -> tuple[Marked, ...]:
    return tuple([multiple(count, unit) for count in counts])


def one_or_multiple(count: int, unit: int = 1) -> Marked:
    """For a stride, or for a count that follows from the width alone."""
    return ONE if count == 1 else multiple(count, unit)


def marked_strides(strides: Ints, unit: int) -> tuple[Marked, ...]:
    """Only the last 1 is a constant. An earlier one is an accident of an axis of one element."""
    marked = list(multiples(strides, unit))
    if 1 in strides:
        marked[-1 - strides[::-1].index(1)] = ONE
    return tuple(marked)


def separate(arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The plain values, and beside each its kind: `ONE`, or Triton's type and a divisor in a str.

    Both are nested as the arguments are.
    """
    values: list[Any] = []
    kinds: list[Any] = []
    for argument in arguments:
        value: Any
        kind: Any
        if type(argument) is tuple:
            value, kind = separate(argument)
        elif argument is ONE:
            value, kind = 1, ONE
        elif type(argument) is float:
            value, kind = argument, "fp64"
        elif type(argument) is Multiple:
            value, kind = argument.value, f"{_integer_type(argument.value)}:{argument.unit}"
        else:
            value, kind = argument, _integer_type(argument)
        values.append(value)
        kinds.append(kind)
    return tuple(values), tuple(kinds)


def _integer_type(value: int) -> str:
    return "i32" if -(2**31) <= value < 2**31 else "i64"
