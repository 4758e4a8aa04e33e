"""unfold's gradient. Each position gathers its terms, so it is written once and needs no zeroing.

Positions are taken in cells, a whole number of steps long. All positions of a cell read the same
window at a time, at consecutive elements, and no position needs a division.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gradkit._triton.facts import (
    common_unit,
    marked_strides,
    multiple,
    multiples,
    one_or_multiple,
    whole_unit,
)
from gradkit._triton.launch import Launch, planned, program_number
from gradkit._triton.layout import (
    ACCESS_COST,
    LONG,
    block_for,
    block_indices,
    ceil_div,
    fold,
    is_below,
    offsets,
    padded,
    padding_matters,
    pick,
    size_to_fit,
)
from gradkit._triton.storage import load, store, zeros_for
from gradkit._triton.summation import SharedSum, carry, share_strides, split_steps

_TILE = 1024
_WARPS = 4
# The most float32 terms that are loaded together.
_UNROLL = 8
# The tile's lines, where memory runs across them.
_CROSS = 32
# Windows of at least `_CELL_SIZE` elements get cells of up to `_CELL` positions.
_CELL = 32
_CELL_SIZE = 16


class _Tile(NamedTuple):
    lines: int
    cells: int
    places: int


def unfold_grad(
    grad_out: torch.Tensor, out: torch.Tensor, input_sizes: object, dim: int, size: int, step: int
) -> None:
    if grad_out.numel() == 0:
        out.zero_()
        return
    if out.ndim == 0:
        grad_out, out = grad_out.unsqueeze(0), out.unsqueeze(0)
    _plan(grad_out, out, dim % out.ndim, size, step)(grad_out, out=out)


@planned
def _plan(grad_out: torch.Tensor, out: torch.Tensor, dim: int, size: int, step: int) -> SharedSum:
    length, windows = out.shape[dim], grad_out.shape[dim]
    step = min(step, length)  # A step that is never taken may be too large to multiply by.
    # Long windows a short step apart would otherwise be read an element here and an element there.
    steps_in_cell = max(1, min(_CELL, size // 2) // step) if size >= _CELL_SIZE else 1
    cell = steps_in_cell * step

    others = [axis for axis in range(out.ndim) if axis != dim]
    lines, cells = math.prod(pick(out.shape, others)), ceil_div(length, cell)
    # Where memory runs across the lines, the tile has to be wide that way too.
    crosswise = any(out.shape[axis] > 1 and out.stride(axis) < out.stride(dim) for axis in others)
    overlapping = ceil_div(size, step) + steps_in_cell - 1
    tile = _tile(lines, cells, cell, crosswise, ACCESS_COST * (min(windows, overlapping) + 1))
    grid = (ceil_div(cell, tile.places), ceil_div(cells, tile.cells), ceil_div(lines, tile.lines))
    few_windows = padding_matters(overlapping - windows, ACCESS_COST * math.prod((*grid, *tile)))
    terms = windows if few_windows else overlapping
    # A loop, or a first term that varies over the tile, takes registers for every load's address.
    plain = terms <= _UNROLL and not few_windows and out.dtype is not torch.float64
    most_unroll = _UNROLL if plain else _UNROLL // 2
    unroll = ceil_div(terms, ceil_div(terms, most_unroll))
    shares, runs = split_steps(ceil_div(terms, unroll), math.prod(grid), least=8)

    strides, (share_stride, *sum_strides) = grad_out.stride(), share_strides(out, shares)
    line_sizes, line_strides, sum_line_strides = fold(
        pick(out.shape, others), pick(strides, others), pick(sum_strides, others)
    )
    unit = common_unit(grad_out, size, step, strides[dim], *line_strides)
    out_unit = whole_unit(out, length, step, share_stride, *sum_line_strides)
    line_unit = 1
    if crosswise and sum_line_strides[0] == 1:
        line_unit = out_unit = whole_unit(
            out, line_sizes[0], sum_strides[dim], share_stride, *sum_line_strides[1:]
        )
    gather = Launch(
        _gather,
        math.prod(grid) * shares,
        *(marked_strides(line_strides, unit), *marked_strides((strides[dim], strides[-1]), unit)),
        marked_strides(sum_line_strides, out_unit)
        if crosswise
        else multiples(sum_line_strides, out_unit),
        *(one_or_multiple(sum_strides[dim], line_unit), multiple(share_stride, out_unit)),
        *((multiple(line_sizes[0], line_unit), *line_sizes[1:]), multiple(lines, line_unit)),
        *(length if crosswise else multiple(length, out_unit), windows, multiple(size, unit)),
        *(one_or_multiple(step, common_unit(out, step)), one_or_multiple(steps_in_cell), runs),
        (one_or_multiple(grid[0]), *grid[1:]),
        LINES=tile.lines,
        CELLS=tile.cells,
        PLACES=tile.places,
        UNROLL=unroll,
        FEW_WINDOWS=few_windows,
        ONE_RUN=runs == 1,
        num_warps=_WARPS,
    )
    return SharedSum(gather, out, shares)


def _tile(lines: int, cells: int, cell: int, crosswise: bool, cost: int) -> _Tile:
    """`cost` is that of one position."""

    def fitted(lines: int, cells: int) -> _Tile:
        along = _TILE // block_for(lines, _CROSS) if crosswise else _TILE
        places = block_for(cell, along)
        # Lines make up for fewer cells, so every other power of two is enough.
        tile_cells, most = along // places, block_for(cells, along // places)
        while tile_cells > most:
            tile_cells = ceil_div(tile_cells, 4)
        return _Tile(block_for(lines, _TILE // (places * tile_cells)), tile_cells, places)

    usual = fitted(LONG, LONG)
    cost *= padded(cell, usual.places)
    cells_to_fit = size_to_fit(cells, usual.cells, cost * padded(lines, usual.lines))
    usual = fitted(LONG, cells_to_fit)
    return fitted(size_to_fit(lines, usual.lines, cost * padded(cells, usual.cells)), cells_to_fit)


@triton.jit
def _gather(
    first_program: tl.tensor,
    grad_out: tl.tensor,
    sums: tl.tensor,
    line_strides: tl.tuple,
    window_stride: tl.tensor,
    element_stride: tl.tensor,
    sum_line_strides: tl.tuple,
    position_stride: tl.tensor,
    share_stride: tl.tensor,
    line_sizes: tl.tuple,
    lines: tl.tensor,
    length: tl.tensor,
    windows: tl.tensor,
    size: tl.tensor,
    step: tl.tensor,
    steps_in_cell: tl.tensor,
    runs: tl.tensor,
    grid: tl.tuple,
    LINES: tl.constexpr,
    CELLS: tl.constexpr,
    PLACES: tl.constexpr,
    UNROLL: tl.constexpr,
    FEW_WINDOWS: tl.constexpr,
    ONE_RUN: tl.constexpr,
) -> None:
    """The tile is (lines, cells, places in a cell); a line is all of one run along `dim`."""
    program = program_number(first_program)
    place = block_indices(program % grid[0], PLACES)[None, None, :]
    cell = block_indices(program // grid[0] % grid[1], CELLS)[None, :, None]
    line = block_indices(program // grid[0] // grid[1] % grid[2], LINES)[:, None, None]
    share = program // grid[0] // grid[1] // grid[2]
    step = tl.cast(step, tl.int64)
    mask = (line < lines) & (place < steps_in_cell * step)

    # Term t comes from t windows before the last that would start in the cell.
    window = (cell + 1) * steps_in_cell - 1
    term = share * runs * UNROLL
    if FEW_WINDOWS:  # Most of those that would cover a cell do not exist.
        term += tl.maximum(window - (windows - 1), 0)
    element = place - (steps_in_cell - 1) * step
    sources = grad_out + offsets(line, line_sizes, line_strides)
    sources += window * window_stride + element * element_stride
    hop = step * element_stride - window_stride

    total = zeros_for(grad_out, (LINES, CELLS, PLACES))
    run = total
    for _ in range(1 if ONE_RUN else runs):
        for _load in tl.static_range(UNROLL):
            exists = is_below(window - term, windows) & is_below(element + term * step, size)
            run += load(sources + term * hop, mask & exists)
            term += 1
        if ONE_RUN:
            total = run
        else:
            total, run = carry(total, run)

    position = cell * steps_in_cell * step + place
    sums += share * share_stride + offsets(line, line_sizes, sum_line_strides)
    store(sums + position * position_stride, total, mask & (position < length))
