"""Sums whose error does not grow with their length, in an order that never varies."""

import math

import torch
import triton
import triton.language as tl

from gradkit._triton.launch import Launch, await_previous, can_overlap, program_number
from gradkit._triton.layout import Ints, block_indices, ceil_div, fold, halved, offsets
from gradkit._triton.storage import compute_dtype, load, store, zeros_for

INF = tl.constexpr(math.inf)

# The most terms that are added in sequence without compensation.
RUN = 16

# Enough programs for several on each multiprocessor of the largest GPUs. It is a constant, and not
# the device's count, so that the order of a sum is the same on all of them.
_FULL_GRID = 1024

_PARTIALS_TILE = 256
_PARTIALS_LOADS = 8
# More shares than this are also spread over as many of a program's threads.
_MANY_SHARES = 32


@triton.jit
def tree_sum(terms: tl.tensor) -> tl.tensor:
    """Sum over the first axis by adding its halves.

    `tl.sum` would add in an order that follows the tile's layout, and so a pointer's alignment.
    """
    if terms.shape[0] == 1:
        total = tl.reshape(terms, terms.shape[1:])
    else:
        total = tree_sum(tl.sum(tl.reshape(terms, halved(terms.shape)), 0))
    return total


@triton.jit
def carry(total: tl.tensor, run: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A step of Kahan's summation: the new total, and what it lost, on which the next run starts.

    An infinite total stays infinite, and does not become NaN.
    """
    new_total = total + run
    lost = run - (new_total - total)
    return new_total, tl.where(tl.abs(lost) < INF, lost, 0)


@triton.jit
def sum_rows(
    columns: tl.tensor,
    in_columns: tl.tensor,
    count: tl.tensor,
    stride: tl.tensor,
    ROWS: tl.constexpr,
    LOADS: tl.constexpr,
    COMPENSATED: tl.constexpr,
) -> tl.tensor:
    """Sum `count` rows from the pointers `columns` on, with `LOADS` tiles in flight at a time.

    Uncompensated, there must be at most `RUN * LOADS * ROWS`.
    """
    total = zeros_for(columns, (ROWS, columns.shape[0]))
    lost = total
    row = tl.arange(0, ROWS)[:, None]
    stride = tl.cast(stride, tl.int64)
    pointers = columns[None, :] + row * stride
    for top in range(0, count, LOADS * ROWS):
        left = tl.minimum(count - top, LOADS * ROWS).to(tl.int32)
        tiles: tl.tuple = ()
        for index in tl.static_range(LOADS):
            exists = (row < left - index * ROWS) & in_columns[None, :]
            tiles += (load(pointers + (top + index * ROWS) * stride, exists),)
        terms = tiles[0]
        for index in tl.static_range(1, LOADS):
            terms += tiles[index]
        if COMPENSATED:
            total, lost = carry(total, lost + terms)
        else:
            total += terms
    return tree_sum(total)


def split_steps(steps: int, tiles: int, least: int) -> tuple[int, int]:
    """Share a loop among programs if the result's tiles are too few to fill a GPU.

    Returns the number of shares, and the steps in each, which are at least `least` if it is split.
    """
    shares = max(1, min(_FULL_GRID // tiles, steps // least))
    share = ceil_div(steps, shares)
    return ceil_div(steps, share), share


def share_strides(out: torch.Tensor, shares: int) -> Ints:
    """The strides of the tensor (shares, *out.shape) that `SharedSum` gives its kernel to fill."""
    if shares == 1:
        return (0, *out.stride())
    return tuple(math.prod(out.shape[axis:]) for axis in range(out.ndim + 1))


def plan_addition(out: torch.Tensor, shares: int) -> Launch:
    """The launch that adds a contiguous tensor (shares, *out.shape) up into `out`."""
    rows = _MANY_SHARES if shares > _MANY_SHARES else 1
    columns = _PARTIALS_TILE // rows
    overlap = can_overlap()
    return Launch(
        _add_partials,
        ceil_div(out.numel(), columns),
        *(shares, out.numel(), *fold(out.shape, out.stride())),
        ROWS=rows,
        COLUMNS=columns,
        LOADS=_PARTIALS_LOADS,
        OVERLAP=overlap,
        launch_pdl=overlap,
    )


class SharedSum:
    """A launch that fills its last tensor with shares of a sum, and one that adds them up."""

    def __init__(self, fill: Launch, out: torch.Tensor, shares: int) -> None:
        self._fill, self._shares, self._count = fill, shares, out.numel()
        if shares > 1:
            self._add = plan_addition(out, shares)

    def __call__(self, *inputs: torch.Tensor, out: torch.Tensor) -> None:
        if self._shares == 1:
            self._fill(*inputs, out)
            return
        partials = out.new_empty(self._shares * self._count, dtype=compute_dtype(out.dtype))
        self._fill(*inputs, partials)
        self._add(partials, out)


@triton.jit
def _add_partials(
    first_program: tl.tensor,
    partials: tl.tensor,
    out: tl.tensor,
    shares: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    LOADS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_previous(OVERLAP)
    index = block_indices(program_number(first_program), COLUMNS)
    total = sum_rows(partials + index, index < count, shares, count, ROWS, LOADS, COMPENSATED=True)
    store(out + offsets(index, sizes, strides), total, index < count)
