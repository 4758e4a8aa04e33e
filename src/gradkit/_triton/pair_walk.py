"""The walk of the kernels that use each distance at once, and store none.

A program holds a tile of x1's rows, and measures it against x2's points, or a share of them, a tile
of columns at a time. The arithmetic is cdist's. A program is one warp, and its tiles have the axes
(columns, rows): each thread has a row, so that it reduces over the columns in its own registers.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from gradkit._triton.cdist_forward import by_coordinate, load_step, tile_distances, vector_unit
from gradkit._triton.facts import marked_strides, multiple, multiples
from gradkit._triton.layout import (
    WARP,
    Ints,
    block_for,
    block_indices,
    ceil_div,
    fold,
    offsets,
    padding_matters,
)
from gradkit._triton.powers import register_cost, rounded_order
from gradkit._triton.storage import zeros_for
from gradkit._triton.summation import RUN, carry, split_steps

# The most that a thread holds of the plainest terms: columns, and coordinates in a step.
_COLUMNS = 16
_UNROLL = 4
# Where a warp of rows would be mostly padding, its threads share this many.
_FEW_ROWS = 2
# What is done with a distance counts as this many coordinates.
_PAIR_COST = 16
# A share has at least this many tiles, and columns that an int32 can count.
_LEAST_STEPS = 8
_MOST_COLUMNS = 2**30
_RUN = tl.constexpr(RUN)


@dataclass
class Walk:
    x1: torch.Tensor
    x2: torch.Tensor
    p: float
    grid: Ints
    shares: int
    share_columns: int
    # The launch's ORDER, ROWS, COLUMNS, UNROLL, ONE_STEP and num_warps.
    constants: dict[str, Any]

    @property
    def programs(self) -> int:
        return math.prod(self.grid) * self.shares

    def arguments(self, *batch_strides: Ints) -> tuple[Any, ...]:
        """The kernel's `layout`, `batch_sizes`, `batch_strides` and `p`.

        Its batch strides are those of x1 and x2, and then the given ones.
        """
        x1, x2 = self.x1, self.x2
        units = vector_unit(x1), vector_unit(x2)
        sizes, *strides = fold(x1.shape[:-2], x1.stride()[:-2], x2.stride()[:-2], *batch_strides)
        layout = (
            (x1.shape[-2], x2.shape[-2]),
            tuple(map(marked_strides, (x1.stride()[-2:], x2.stride()[-2:]), units)),
            *(multiple(x1.shape[-1], max(units)), self.grid, self.share_columns),
        )
        return layout, sizes, (*map(multiples, strides, units), *strides[2:]), self.p


def strides_in(batch: Ints, tensor: torch.Tensor | None, own_dims: int) -> Ints:
    """Those of a tensor when it is broadcast over the batch. An absent one has zeros."""
    if tensor is None:
        return (0,) * (len(batch) + own_dims)
    return tensor.expand((*batch, *tensor.shape[tensor.ndim - own_dims :])).stride()


def plan_walk(
    x1: torch.Tensor,
    x2: torch.Tensor,
    batch: Ints,
    p: float,
    least_columns: int = 0,
    is_heavy: bool = False,
) -> Walk:
    """A share has at least `least_columns`, unless it is the only one.

    A kernel that `is_heavy` holds several values for each pair, and so gets fewer columns.
    """
    p, order = rounded_order(p, x1)
    rows, columns, width = x1.shape[-2], x2.shape[-2], x1.shape[-1]
    batches, cost = math.prod(batch), register_cost(x1, order)
    tile_rows, tile_columns = WARP, _COLUMNS // min(cost, 4) // (2 if is_heavy else 1)
    unroll = block_for(width, _UNROLL)
    row_cost = batches * columns * (width * cost + _PAIR_COST)
    if rows <= WARP // 4 and padding_matters(WARP - rows, row_cost):
        tile_rows, tile_columns = _FEW_ROWS, tile_columns * WARP // _UNROLL
    tile = {"ROWS": tile_rows, "COLUMNS": tile_columns, "UNROLL": unroll}

    grid = ceil_div(rows, tile_rows), batches
    least = max(_LEAST_STEPS, ceil_div(least_columns, tile_columns))
    _, steps = split_steps(max(1, ceil_div(columns, tile_columns)), math.prod(grid), least)
    share_columns = min(steps * tile_columns, _MOST_COLUMNS)
    return Walk(
        *(x1.expand(*batch, rows, width), x2.expand(*batch, columns, width), p, grid),
        *(max(1, ceil_div(columns, share_columns)), share_columns),
        {"ORDER": order, **tile, "ONE_STEP": width <= unroll, "num_warps": 1},
    )


@triton.jit
def start_walk(
    program: tl.tensor,
    x1: tl.tensor,
    x2: tl.tensor,
    layout: tl.tuple,
    batch_sizes: tl.tuple,
    batch_strides: tl.tuple,
    ROWS: tl.constexpr,
) -> tl.tuple:
    """The program's rows, batch and share, its first column and end, and `measure`'s clouds."""
    sizes, strides, width, grid, share_columns = layout
    row = block_indices(program % grid[0], ROWS)
    batch, share = program // grid[0] % grid[1], program // grid[0] // grid[1]
    start = share * share_columns
    x1 += offsets(batch, batch_sizes, batch_strides[0]) + row * strides[0][0]
    x2 += offsets(batch, batch_sizes, batch_strides[1])
    clouds = (x1, x2, strides, width)
    return row, batch, share, start, tl.minimum(start + share_columns, sizes[1]), clouds


@triton.jit
def measure(
    clouds: tl.tuple,
    in_rows: tl.tensor,
    column: tl.tensor,
    in_columns: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
) -> tl.tensor:
    """The distances (columns, rows). A point that is not in them is never read, and counts as 0."""
    x1, x2, strides, width = clouds
    x2 += column * strides[1][0]
    points = (x2, strides[1][1], in_columns, x1, strides[0][1], in_rows, 0, width)
    zero = zeros_for(x1, (1, 1, in_columns.shape[0], in_rows.shape[0]))
    order = tl.full((), p, zero.dtype)
    return tile_distances(points, zero, order, ORDER, UNROLL, ONE_STEP)


@triton.jit
def products(
    of_rows: tl.tuple,
    in_rows: tl.tensor,
    of_columns: tl.tuple,
    in_columns: tl.tensor,
    count: tl.tensor,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
) -> tl.tensor:
    """The dot products (columns, rows) of `count` values. Each side has pointers and a stride."""
    points = (of_columns[0], of_columns[1], in_columns, of_rows[0], of_rows[1], in_rows, 0, count)
    zero = zeros_for(of_rows[0], (1, 1, in_columns.shape[0], in_rows.shape[0]))
    if ONE_STEP:
        total = _add_products(zero, points, 0, UNROLL)
    else:
        total, run, steps = zero, zero, (count + (UNROLL - 1)) // UNROLL
        for first in range(0, steps, _RUN // UNROLL):
            for step in range(first, tl.minimum(first + _RUN // UNROLL, steps)):
                run = _add_products(run, points, step, UNROLL)
            total, run = carry(total, run)
    return tl.reshape(total, total.shape[2:])


@triton.jit
def _add_products(
    run: tl.tensor, points: tl.tuple, step: tl.tensor, UNROLL: tl.constexpr
) -> tl.tensor:
    a, b = by_coordinate(load_step(points, step, UNROLL), run)
    for k in tl.static_range(UNROLL):
        run = tl.fma(a[k], b[k], run)
    return run
