"""From shapes and strides to tiles and offsets."""

from collections.abc import Sequence
from typing import TypeAlias

import triton
import triton.language as tl

Ints: TypeAlias = tuple[int, ...]

WARP = 32
# About two for each scheduler of the largest GPUs. Tiles shrink until a call has this many.
ENOUGH_WARPS = 1024
# The padding that is not worth a kernel of its own, in cdist's plainest terms. By their count of
# instructions a large GPU does as many in some 10 us, well below the host's time for a call.
FREE_PADDING = 2**26
# What a padded load or store counts as, in a kernel that memory limits.
ACCESS_COST = 32
# A size that fills any tile.
LONG = 2**40


def fold(shape: Ints, *strides: Ints) -> tuple[Ints, ...]:
    """The same elements in the fewest axes, at least one, and the innermost first.

    Returns the sizes, and then each operand's strides.
    """
    axes: list[Ints] = []
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if size == 1:
            continue
        if axes and steps == [step * axes[-1][0] for step in axes[-1][1:]]:
            axes[-1] = (size * axes[-1][0], *axes[-1][1:])
        else:
            axes.append((size, *steps))
    return tuple(zip(*(axes or [(1, *[0] * len(strides))]), strict=True))


def pick(values: Sequence[int], axes: Sequence[int]) -> Ints:
    return tuple(values[axis] for axis in axes)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def block_for(count: int, limit: int) -> int:
    """A tile's side for an axis of `count` elements: a power of two, as `limit` is, and no more.

    Beyond a warp's width, it is the longest that pads the axis by at most a quarter.
    """
    side = min(1 << max(count - 1, 0).bit_length(), limit)
    while side > WARP and -count % side > count // 4:
        side //= 2
    return side


def padding_matters(padding: int, cost: int) -> bool:
    return padding * cost > FREE_PADDING


def size_to_fit(count: int, side: int, cost: int) -> int:
    """The size to choose a tile for, on an axis that varies from call to call.

    It is `LONG`, which gets the usual tile of this `side`, unless the padding matters at `cost`
    for each element. So only large calls with a short axis compile a tile of their own, and they
    share it with as many sizes as they can afford to.
    """
    if not padding_matters(-count % side, cost):
        return LONG
    while side >= 4 * count:
        side //= 4
        if not padding_matters(side - count, cost):
            return side
    return count


def padded(count: int, side: int) -> int:
    return ceil_div(count, side) * side


@triton.jit
def offsets(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """Where the int64 `index` lies in axes from `fold`. One axis costs no division."""
    offset = 0
    for axis in tl.static_range(len(sizes) - 1):
        offset += index % sizes[axis] * strides[axis]
        index //= sizes[axis]
    return offset + index * strides[len(sizes) - 1]


@triton.jit
def block_indices(block: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    return tl.cast(block, tl.int64) * SIDE + tl.arange(0, SIDE)


@triton.constexpr_function
def halved(shape: tl.tuple) -> tuple[int, ...]:
    """The shape with a new first axis, which picks a half of the old one."""
    first, *rest = shape
    return (2, first // 2, *rest)


@triton.jit
def is_below(index: tl.tensor, count: tl.tensor) -> tl.tensor:
    """`0 <= index < count` in one comparison."""
    return index.to(tl.uint64) < tl.cast(count, tl.uint64)
