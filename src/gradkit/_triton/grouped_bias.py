"""A bias for each group of rows, and its gradient.

The gradient cuts each group into pieces of a fixed number of rows, one for a program, so that a
huge group still fills the GPU. A group of one piece goes straight to `out`; a second launch adds
the pieces of the others. The grid follows from the shapes, so the host never needs the ends.
"""

import math

import torch
import triton
import triton.language as tl

from gradkit._triton.group_ends import check_ends, group_of, rows_of
from gradkit._triton.launch import launch, program_number
from gradkit._triton.layout import Ints, block_for, block_indices, ceil_div, warps_for
from gradkit._triton.storage import compute_dtype, load, store
from gradkit._triton.summation import RUN, sum_rows

# Always a whole tile, so that no two threads hold an element that is replaced in place.
_ADD_TILE = 2048
_SUM_TILE_BYTES = 8192
_MAX_COLUMNS = 128
_PARTIALS_COLUMNS = 32
_PARTIALS_TILE = 2048


def grouped_bias_add(
    x: torch.Tensor, bias: torch.Tensor, ends: torch.Tensor | None, out: torch.Tensor, padded: int
) -> None:
    if ends is None and out.numel() == 0:
        return
    rows, width = math.prod(x.shape[:-1]), x.shape[-1]
    columns = block_for(width, _MAX_COLUMNS)
    # With nothing to write, one program still checks the ends.
    across = max(1, ceil_div(width, columns))
    launch(
        _add,
        max(1, ceil_div(rows, _ADD_TILE // columns)) * across,
        *(x, _strides(x), bias, bias.stride(), out, _strides(out)),
        *(ends, _stride_of(ends), len(bias), rows, width, across),
        PADDED=bool(padded),
        ROWS=_ADD_TILE // columns,
        COLUMNS=columns,
        debug=True,
    )


def grouped_bias_add_grad(
    grad_y: torch.Tensor, ends: torch.Tensor | None, out: torch.Tensor, padded: int
) -> None:
    rows, (groups, width) = math.prod(grad_y.shape[:-1]), out.shape
    if groups == 0:
        return
    columns = block_for(width, _MAX_COLUMNS)
    across = max(1, ceil_div(width, columns))
    # Short groups get a short tile. It stays tall enough for the partial sums to be small.
    tallest = _SUM_TILE_BYTES // grad_y.element_size() // columns
    tile_rows = min(tallest, max(8, block_for(rows // groups, tallest)))
    piece_rows = RUN * tile_rows
    longest = rows // groups if ends is None else rows
    marks = (rows - 1) // piece_rows if longest > piece_rows and width else 0
    partials = out.new_empty((2 * (marks + 1), width), dtype=compute_dtype(out.dtype))
    grouping = (ends, _stride_of(ends), groups, rows, width)
    launch(
        _sum_pieces,
        (groups + marks) * across,
        *(grad_y, _strides(grad_y), partials, out, out.stride(), *grouping, across),
        PADDED=bool(padded),
        PIECE=piece_rows,
        ROWS=tile_rows,
        COLUMNS=columns,
        num_warps=warps_for(tile_rows * columns, 8),
        debug=True,
    )
    if marks:
        columns = block_for(width, _PARTIALS_COLUMNS)
        across = ceil_div(width, columns)
        tile_rows = block_for(ceil_div(rows, groups * piece_rows) * 4, _PARTIALS_TILE // columns)
        launch(
            _add_pieces,
            groups * across,
            *(partials, out, out.stride(), *grouping, across),
            PIECE=piece_rows,
            ROWS=tile_rows,
            COLUMNS=columns,
            num_warps=warps_for(tile_rows * columns, 4),
        )


def _stride_of(ends: torch.Tensor | None) -> int:
    return 0 if ends is None else ends.stride(0)


def _strides(tensor: torch.Tensor) -> Ints:
    """Rows are numbered through all groups: the gap after a group, a row's stride, a column's."""
    if tensor.ndim == 2:
        return (0, *tensor.stride())
    group, row, column = tensor.stride()
    return group - tensor.shape[1] * row, row, column


@triton.jit
def _add(
    first_program: tl.tensor,
    x: tl.tensor,
    x_strides: tl.tuple,
    bias: tl.tensor,
    bias_strides: tl.tuple,
    out: tl.tensor,
    out_strides: tl.tuple,
    ends: tl.tensor,
    ends_stride: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    across: tl.tensor,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    check_ends(ends, ends_stride, groups, rows, PADDED)
    program = program_number(first_program)
    row = block_indices(program // across, ROWS)
    group = group_of(row, ends, ends_stride, groups, rows)[:, None]
    row, column = row[:, None], block_indices(program % across, COLUMNS)[None, :]
    mask, grouped = (row < rows) & (column < width), group < groups
    values = load(x + group * x_strides[0] + row * x_strides[1] + column * x_strides[2], mask)
    shift = load(bias + group * bias_strides[0] + column * bias_strides[1], mask & grouped)
    targets = out + group * out_strides[0] + row * out_strides[1] + column * out_strides[2]
    store(targets, tl.where(grouped, values + shift, values), mask)


@triton.jit
def _first_partial(start: tl.tensor, PIECE: tl.constexpr) -> tl.tensor:
    """A group of several pieces has at most two for each multiple of PIECE in (start, end]."""
    return 2 * (start // PIECE)


@triton.jit
def _sum_pieces(
    first_program: tl.tensor,
    grad_y: tl.tensor,
    strides: tl.tuple,
    partials: tl.tensor,
    out: tl.tensor,
    out_strides: tl.tuple,
    ends: tl.tensor,
    ends_stride: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    across: tl.tensor,
    PADDED: tl.constexpr,
    PIECE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A task for each group's first piece, and one for each mark: a multiple of PIECE.

    Every later piece is the first to start at or after some mark inside its group.
    """
    check_ends(ends, ends_stride, groups, rows, PADDED)
    program = program_number(first_program)
    task, column = program // across, block_indices(program % across, COLUMNS)
    group, mark = task, (task - groups + 1) * PIECE
    if task >= groups:
        group = group_of(mark, ends, ends_stride, groups, rows)
    start, end = rows_of(group, ends, ends_stride, groups, rows)
    piece = tl.where(task < groups, 0, (mark - start + (PIECE - 1)) // PIECE)
    top = start + piece * PIECE
    if (task < groups) | ((piece > 0) & (top < end)):
        columns = grad_y + group * strides[0] + top * strides[1] + column * strides[2]
        count = tl.minimum(end - top, PIECE)
        total = sum_rows(columns, column < width, count, strides[1], ROWS, COMPENSATED=False)
        if end - start <= PIECE:
            store(out + group * out_strides[0] + column * out_strides[1], total, column < width)
        else:
            partial = _first_partial(start, PIECE) + piece
            tl.store(partials + partial * width + column, total, column < width)


@triton.jit
def _add_pieces(
    first_program: tl.tensor,
    partials: tl.tensor,
    out: tl.tensor,
    out_strides: tl.tuple,
    ends: tl.tensor,
    ends_stride: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    across: tl.tensor,
    PIECE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program = program_number(first_program)
    group, column = program // across, block_indices(program % across, COLUMNS)
    start, end = rows_of(group, ends, ends_stride, groups, rows)
    if end - start > PIECE:
        columns = partials + _first_partial(start, PIECE) * width + column
        pieces = (end - start + (PIECE - 1)) // PIECE
        total = sum_rows(columns, column < width, pieces, width, ROWS, COMPENSATED=True)
        store(out + group * out_strides[0] + column * out_strides[1], total, column < width)
