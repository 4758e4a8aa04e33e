"""Sums whose error does not grow with their length, in an order that never varies."""

import contextlib
import math
from collections.abc import Iterator

import torch
import triton
import triton.language as tl

from gradkit._triton.launch import launch, program_number
from gradkit._triton.layout import block_for, block_indices, ceil_div, fold, offsets
from gradkit._triton.storage import compute_dtype, load, store, zeros_for

INF = tl.constexpr(math.inf)

# The most terms that are added in sequence without compensation.
RUN = 16

# Enough programs for several on each multiprocessor of the largest GPUs. It is a constant, and not
# the device's count, so that the order of a sum is the same on all of them.
_FULL_GRID = 1024

_PARTIALS_TILE = 1024


@triton.jit
def tree_sum(terms: tl.tensor) -> tl.tensor:
    """Sum over the first of two or three axes by adding its halves.

    `tl.sum` would add in an order that follows the tile's layout, and so a pointer's alignment.
    """
    if terms.shape[0] == 1:
        total = tl.reshape(terms, terms.shape[1:])
    else:
        half: tl.constexpr = terms.shape[0] // 2
        if len(terms.shape) == 2:
            halves = tl.reshape(terms, (2, half, terms.shape[1]))
        else:
            halves = tl.reshape(terms, (2, half, terms.shape[1], terms.shape[2]))
        total = tree_sum(tl.sum(halves, 0))
    return total


@triton.jit
def compensated_add(
    total: tl.tensor, lost: tl.tensor, term: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A step of Kahan's summation. An infinite total stays infinite, and does not become NaN."""
    term += lost
    new_total = total + term
    lost = term - (new_total - total)
    return new_total, tl.where(tl.abs(lost) < INF, lost, 0)


@triton.jit
def sum_rows(
    columns: tl.tensor,
    in_columns: tl.tensor,
    count: tl.tensor,
    stride: tl.tensor,
    ROWS: tl.constexpr,
    COMPENSATED: tl.constexpr,
) -> tl.tensor:
    """Sum `count` rows from the pointers `columns` on. Uncompensated, at most `RUN * ROWS`."""
    total = zeros_for(columns, (ROWS, columns.shape[0]))
    lost = total
    for block in range((tl.cast(count, tl.int64) + (ROWS - 1)) // ROWS):
        row = block_indices(block, ROWS)[:, None]
        terms = load(columns[None, :] + row * stride, (row < count) & in_columns[None, :])
        if COMPENSATED:
            total, lost = compensated_add(total, lost, terms)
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


@contextlib.contextmanager
def partial_sums(out: torch.Tensor, shares: int) -> Iterator[torch.Tensor]:
    """A tensor (shares, *out.shape) to fill, whose sum over the shares then goes to `out`."""
    if shares == 1:
        yield out.unsqueeze(0)
        return
    partials = out.new_empty((shares, *out.shape), dtype=compute_dtype(out.dtype))
    yield partials
    count = out.numel()
    columns = block_for(count, _PARTIALS_TILE // block_for(shares, 32))
    launch(
        _add_partials,
        ceil_div(count, columns),
        *(partials, shares, count, out, *fold(out.shape, out.stride())),
        ROWS=block_for(shares, _PARTIALS_TILE // columns),
        COLUMNS=columns,
    )


@triton.jit
def _add_partials(
    first_program: tl.tensor,
    partials: tl.tensor,
    shares: tl.tensor,
    count: tl.tensor,
    out: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    index = block_indices(program_number(first_program), COLUMNS)
    total = sum_rows(partials + index, index < count, shares, count, ROWS, COMPENSATED=True)
    store(out + offsets(index, sizes, strides), total, index < count)
