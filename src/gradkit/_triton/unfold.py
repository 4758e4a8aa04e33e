"""unfold's gradient. Each position gathers its terms, so it is written once and needs no zeroing.

Positions are taken in cells, a whole number of steps long. All positions of a cell read the same
window at a time, at consecutive elements, and no position needs a division.
"""

import math

import torch
import triton
import triton.language as tl

from gradkit._triton.launch import launch, program_number
from gradkit._triton.layout import WARP, block_for, block_indices, ceil_div, fold, offsets, pick
from gradkit._triton.storage import load, store, zeros_for
from gradkit._triton.summation import RUN, compensated_add, partial_sums, split_steps

_TILE = 1024
_RUN = tl.constexpr(RUN)


def unfold_grad(grad_out: torch.Tensor, out: torch.Tensor, dim: int, size: int, step: int) -> None:
    if grad_out.numel() == 0:
        out.zero_()
        return
    if out.ndim == 0:
        grad_out, out = grad_out.unsqueeze(0), out.unsqueeze(0)
    dim %= out.ndim
    length, windows = out.shape[dim], grad_out.shape[dim]
    step = min(step, length)  # A step that is never taken may be too large to multiply by.
    # Long windows a short step apart would otherwise be read an element here and an element there.
    steps_in_cell = max(1, min(WARP, size // 2) // step) if size >= WARP // 2 else 1
    cell = steps_in_cell * step
    terms = min(windows, ceil_div(size, step) + steps_in_cell - 1)

    others = [axis for axis in range(out.ndim) if axis != dim]
    lines, cells = math.prod(pick(out.shape, others)), ceil_div(length, cell)
    # Where memory runs across the lines, the tile has to be wide that way too.
    crosswise = any(out.shape[axis] > 1 and out.stride(axis) < out.stride(dim) for axis in others)
    along = _TILE // block_for(lines, WARP) if crosswise else _TILE
    tile_places = block_for(cell, along)
    tile_cells = block_for(cells, along // tile_places)
    tile_lines = block_for(lines, _TILE // (tile_places * tile_cells))
    grid = (ceil_div(cell, tile_places), ceil_div(cells, tile_cells), ceil_div(lines, tile_lines))
    shares, runs = split_steps(ceil_div(terms, RUN), math.prod(grid), least=4)

    with partial_sums(out, shares) as sums:
        strides, sum_strides = grad_out.stride(), sums.stride()[1:]
        line_sizes, line_strides, sum_line_strides = fold(
            pick(out.shape, others), pick(strides, others), pick(sum_strides, others)
        )
        launch(
            _gather,
            math.prod(grid) * shares,
            *(grad_out, line_strides, strides[dim], strides[-1]),
            *(sums, sum_line_strides, sum_strides[dim], sums.stride(0)),
            *(line_sizes, lines, length, windows, size, step, steps_in_cell, terms, runs, grid),
            LINES=tile_lines,
            CELLS=tile_cells,
            PLACES=tile_places,
            ONE_RUN=runs == 1,
        )


@triton.jit
def _gather(
    first_program: tl.tensor,
    grad_out: tl.tensor,
    line_strides: tl.tuple,
    window_stride: tl.tensor,
    element_stride: tl.tensor,
    sums: tl.tensor,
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
    terms: tl.tensor,
    runs: tl.tensor,
    grid: tl.tuple,
    LINES: tl.constexpr,
    CELLS: tl.constexpr,
    PLACES: tl.constexpr,
    ONE_RUN: tl.constexpr,
) -> None:
    """The tile is (lines, cells, places in a cell); a line is all of one run along `dim`."""
    program = program_number(first_program)
    place = block_indices(program % grid[0], PLACES)[None, None, :]
    cell = block_indices(program // grid[0] % grid[1], CELLS)[None, :, None]
    line = block_indices(program // grid[0] // grid[1] % grid[2], LINES)[:, None, None]
    share = program // grid[0] // grid[1] // grid[2]

    position = cell * steps_in_cell * step + place
    mask = (line < lines) & (place < steps_in_cell * step) & (position < length)
    # Term t comes from t windows before the last that starts in or before the cell.
    last_window = tl.minimum((cell + 1) * steps_in_cell, windows) - 1
    element = position - last_window * step
    sources = grad_out + offsets(line, line_sizes, line_strides)
    sources += last_window * window_stride + element * element_stride
    hop = tl.cast(step, tl.int64) * element_stride - window_stride

    total = zeros_for(grad_out, (LINES, CELLS, PLACES))
    lost = total
    for run in range(1 if ONE_RUN else runs):
        run_sum = zeros_for(grad_out, (LINES, CELLS, PLACES))
        first_term = (share * runs + run) * _RUN
        for index in range(first_term, tl.minimum(first_term + _RUN, terms)):
            term = tl.cast(index, tl.int64)
            covered = (element >= -term * step) & (element < size - term * step)
            run_sum += load(sources + term * hop, mask & covered & (last_window >= term))
        if ONE_RUN:
            total = run_sum
        else:
            total, lost = compensated_add(total, lost, run_sum)

    targets = sums + share * share_stride + offsets(line, line_sizes, sum_line_strides)
    store(targets + position * position_stride, total, mask)
