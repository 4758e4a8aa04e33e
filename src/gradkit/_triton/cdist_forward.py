"""Distances. A program holds a tile of pairs, and walks along the coordinates."""

import math

import torch
import triton
import triton.language as tl

from gradkit._triton.launch import launch, program_number
from gradkit._triton.layout import block_for, block_indices, ceil_div, fold, offsets, warps_for
from gradkit._triton.powers import (
    log2_parts,
    register_cost,
    rounded_order,
    smallest_normal,
    times_power,
)
from gradkit._triton.storage import compute_dtype, load, store, zeros_for
from gradkit._triton.summation import INF, compensated_add, split_steps, tree_sum

# The most that a float32 tile holds at once: pairs, differences, and values of either point set.
_PAIRS = 1024
_DIFFERENCES = 8192
_VALUES = 2048


def cdist(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor, p: float) -> None:
    *batch, rows, columns = out.shape
    width = x1.shape[-1]
    if out.numel() == 0 or width == 0:
        out.zero_()
        return
    p, order = rounded_order(p, x1)
    x1, x2 = x1.expand(*batch, rows, width), x2.expand(*batch, columns, width)

    tile_rows, tile_columns, tile_width = _tile(rows, columns, width, register_cost(x1, order))
    grid = (ceil_div(columns, tile_columns), ceil_div(rows, tile_rows), math.prod(batch))
    shares, steps = split_steps(ceil_div(width, tile_width), math.prod(grid), least=64)

    norms = out.unsqueeze(-1)
    if shares > 1:
        norms = out.new_empty((*out.shape, shares), dtype=compute_dtype(out.dtype))
    batch_sizes, *batch_strides = fold(
        tuple(batch), x1.stride()[:-2], x2.stride()[:-2], norms.stride()[:-3]
    )
    launch(
        _distances,
        math.prod(grid) * shares,
        *(x1, x1.stride()[-2:], x2, x2.stride()[-2:], norms, norms.stride()[-3:]),
        *(batch_sizes, *batch_strides, rows, columns, width, steps, grid, p),
        ORDER=order,
        ROWS=tile_rows,
        COLUMNS=tile_columns,
        WIDTH=tile_width,
        num_warps=warps_for(tile_rows * tile_columns * tile_width, 8),
    )
    if shares > 1:
        # A norm is the norm of its parts' norms, and a count the sum of their counts.
        cdist(norms, norms.new_zeros((1, shares)), out.unsqueeze(-1), p or 1.0)


def _tile(rows: int, columns: int, width: int, cost: int) -> tuple[int, int, int]:
    # Against a few points, the many leave room to be read 16 coordinates at a time.
    longest, pairs = _VALUES // cost // max(4, block_for(width, 16)), _PAIRS // cost
    tile_rows = block_for(rows, min(longest, pairs // block_for(columns, 32)))
    tile_columns = block_for(columns, min(longest, pairs // tile_rows))
    by_differences = _DIFFERENCES // (tile_rows * tile_columns)
    by_values = _VALUES // max(tile_rows, tile_columns)
    return tile_rows, tile_columns, block_for(width, min(by_differences, by_values) // cost)


@triton.jit
def _differences(points: tl.tuple, step: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Absolute differences (coordinates, rows, columns). Beyond the last coordinate they are 0."""
    x1, stride1, in_rows, x2, stride2, in_columns, width = points
    coordinate = block_indices(step, WIDTH)[:, None]
    a = load(x1[None, :] + coordinate * stride1, (coordinate < width) & in_rows[None, :])
    b = load(x2[None, :] + coordinate * stride2, (coordinate < width) & in_columns[None, :])
    return tl.abs(a[:, :, None] - b[:, None, :])


@triton.jit
def _largest(points: tl.tuple, steps: tl.tuple, zero: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Each pair's largest difference. `tl.max` drops a NaN, but as an integer it is the largest."""
    largest = zero.to(tl.int64 if zero.dtype == tl.float64 else tl.int32)
    for step in range(steps[0], steps[1]):
        bits = _differences(points, step, WIDTH).to(largest.dtype, bitcast=True)
        # A GPU's abs may leave the sign of a NaN.
        bits &= 2**63 - 1 if zero.dtype == tl.float64 else 2**31 - 1
        largest = tl.maximum(largest, tl.max(bits, 0))
    return largest.to(zero.dtype, bitcast=True)


@triton.jit
def _sum_of_powers(
    points: tl.tuple,
    steps: tl.tuple,
    zero: tl.tensor,
    unit: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """The sum of `(abs(d) / unit)^p` for each pair. A `unit` of None is 1."""
    if ORDER is None:
        unit_whole, unit_fraction = log2_parts(unit[None, :, :])
    elif unit is not None:
        scale = (1 / unit)[None, :, :]
    total, lost = zero, zero
    for step in range(steps[0], steps[1]):
        d = _differences(points, step, WIDTH)
        if ORDER is None:
            whole, fraction = log2_parts(d)
            # The ratio is at most 1, whatever an approximate logarithm says.
            logarithm = tl.minimum((whole - unit_whole) + (fraction - unit_fraction), 0)
            terms = tl.where(d == 0, 0, tl.exp2(p * logarithm))
        else:
            if unit is not None:
                d *= scale
            if ORDER == 0:
                terms = tl.where(d > 0, 1, d)
            elif ORDER == 0.5:
                terms = tl.sqrt(d)
            elif ORDER == 1:
                terms = d
            elif ORDER == 1.5:
                terms = d * tl.sqrt(d)
            elif ORDER == 2:
                terms = d * d
            else:
                terms = d * d * d
        total, lost = compensated_add(total, lost, tree_sum(terms))
    return total


@triton.jit
def _euclidean(
    points: tl.tuple, steps: tl.tuple, zero: tl.tensor, mask: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """One pass, and a second for a tile in which some pair's squares overflow or come near zero.

    A pair that needs no scaling gets the same bits from both.
    """
    if zero.dtype == tl.float64:
        up, down = zero + 2.0**600, zero + 2.0**-600
    else:
        up, down = zero + 2.0**90, zero + 2.0**-90
    total = _sum_of_powers(points, steps, zero, None, None, 2, WIDTH)
    unit = tl.where(total == INF, up, tl.where(total < smallest_normal(zero) * 2.0**40, down, 1))
    if tl.max((mask & (unit != 1)).to(tl.int32)):
        total = _sum_of_powers(points, steps, zero, unit, None, 2, WIDTH)
    return unit * (tl.sqrt(total) if zero.dtype == tl.float64 else tl.sqrt_rn(total))


@triton.jit
def _scaled_norm(
    points: tl.tuple,
    steps: tl.tuple,
    zero: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """In units of each pair's largest difference, no power that matters leaves the range."""
    largest = _largest(points, steps, zero, WIDTH)
    unit = largest
    if ORDER is not None:
        unit = tl.maximum(largest, smallest_normal(zero))  # So that it has a reciprocal.
    whole, fraction = log2_parts(_sum_of_powers(points, steps, zero, unit, p, ORDER, WIDTH))
    inverse = (1 / tl.maximum(p, smallest_normal(p)).to(tl.float64)).to(p.dtype)
    norm = times_power(unit, whole, fraction, inverse, 0.0)
    return tl.where((largest > 0) & (largest < INF), norm, largest)


@triton.jit
def _distances(
    first_program: tl.tensor,
    x1: tl.tensor,
    x1_strides: tl.tuple,
    x2: tl.tensor,
    x2_strides: tl.tuple,
    norms: tl.tensor,
    norm_strides: tl.tuple,
    batch_sizes: tl.tuple,
    x1_batch_strides: tl.tuple,
    x2_batch_strides: tl.tuple,
    norm_batch_strides: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    steps_in_share: tl.tensor,
    grid: tl.tuple,
    p: tl.float64,
    ORDER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    program = program_number(first_program)
    column = block_indices(program % grid[0], COLUMNS)
    row = block_indices(program // grid[0] % grid[1], ROWS)
    batch = program // grid[0] // grid[1] % grid[2]
    share = program // grid[0] // grid[1] // grid[2]

    x1 += offsets(batch, batch_sizes, x1_batch_strides) + row * x1_strides[0]
    x2 += offsets(batch, batch_sizes, x2_batch_strides) + column * x2_strides[0]
    points = (x1, x1_strides[1], row < rows, x2, x2_strides[1], column < columns, width)
    steps = (share * steps_in_share, (share + 1) * steps_in_share)
    mask = (row < rows)[:, None] & (column < columns)[None, :]
    zero = zeros_for(x1, (ROWS, COLUMNS))

    if ORDER == INF:
        norm = _largest(points, steps, zero, WIDTH)
    elif ORDER == 2:
        norm = _euclidean(points, steps, zero, mask, WIDTH)
    elif ORDER == 0 or ORDER == 0.5 or ORDER == 1:
        norm = _sum_of_powers(points, steps, zero, None, None, ORDER, WIDTH)
        if ORDER == 0.5:
            norm *= norm
    else:
        norm = _scaled_norm(points, steps, zero, tl.full((), p, zero.dtype), ORDER, WIDTH)

    norms += offsets(batch, batch_sizes, norm_batch_strides) + share * norm_strides[2]
    store(norms + row[:, None] * norm_strides[0] + column[None, :] * norm_strides[1], norm, mask)
