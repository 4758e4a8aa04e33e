"""A bias for each group of rows, and its gradient.

The gradient cuts each group into pieces of a fixed number of rows, one for a program, so that a
huge group still fills the GPU. A group of one piece goes straight to `out`; a second launch adds
the pieces of the others. The grid follows from the shapes, so the host never needs the ends.
"""

import math

import torch
import triton
import triton.language as tl

from gradkit._triton.facts import (
    VECTOR_BYTES,
    common_unit,
    marked_strides,
    multiple,
    one_or_multiple,
)
from gradkit._triton.group_ends import check_ends, ends_on_device, group_of, group_of_one, rows_of
from gradkit._triton.launch import (
    Launch,
    await_previous,
    can_overlap,
    let_next_start,
    planned,
    program_number,
)
from gradkit._triton.layout import (
    ACCESS_COST,
    WARP,
    Ints,
    block_for,
    block_indices,
    ceil_div,
    size_to_fit,
)
from gradkit._triton.storage import compute_dtype, load, store
from gradkit._triton.summation import RUN, sum_rows

# Always a whole tile, so that no two threads hold an element that is replaced in place.
_ADD_TILE = 2048
_ADD_COLUMNS = 128

# A piece is read a tile at a time, 16 bytes to a thread, with several tiles in flight.
_ROW_BYTES = 512
_WARPS = 2
_LOADS = 8
_PIECE_BYTES = 65536
# In rows. It bounds the memory of the pieces' sums.
_LEAST_PIECE = 128
# Where memory runs down the columns, a tile is narrow and tall.
_TURNED_COLUMNS = 8
# With no stated limit, the assembler spills to fit one more program.
_REGISTERS = 128

# The second launch's tile, and about the most programs that it takes.
_PARTIALS_COLUMNS = 32
_PARTIALS_ROWS = 16
_PARTIALS_PROGRAMS = 1024


def grouped_bias_add(
    x: torch.Tensor,
    bias: torch.Tensor,
    group_idx: object,
    out: torch.Tensor,
    counts: bool,
    padded: bool,
) -> None:
    ends = ends_on_device("grouped_bias_add", group_idx, x, len(bias), counts, padded)
    if ends is None and out.numel() == 0:
        return
    _plan_add(x, bias, ends, out, padded)(x, bias, ends, out)


@planned
def _plan_add(
    x: torch.Tensor, bias: torch.Tensor, ends: torch.Tensor | None, out: torch.Tensor, padded: int
) -> Launch:
    rows, width = math.prod(x.shape[:-1]), x.shape[-1]
    columns = block_for(width, _ADD_COLUMNS)
    # With nothing to write, one program still checks the ends.
    across = max(1, ceil_div(width, columns))
    unit = common_unit(x, width, *_strides(x)[:2], bias.stride(0), *_strides(out)[:2])
    return Launch(
        _add,
        max(1, ceil_div(rows, _ADD_TILE // columns)) * across,
        *(marked_strides(each, unit) for each in (_strides(x), bias.stride(), _strides(out))),
        *(_stride_of(ends), len(bias), rows, multiple(width, unit), one_or_multiple(across)),
        PADDED=bool(padded),
        ROWS=_ADD_TILE // columns,
        COLUMNS=columns,
        debug=True,
    )


def grouped_bias_add_grad(
    grad_y: torch.Tensor, group_idx: object, out: torch.Tensor, counts: bool, padded: bool
) -> None:
    ends = ends_on_device("grouped_bias_add_grad", group_idx, grad_y, len(out), counts, padded)
    if out.shape[0] == 0:
        return
    sum_pieces, add_pieces, room = _plan_grad(grad_y, ends, out, padded)
    partials = out.new_empty(room, dtype=compute_dtype(out.dtype))
    sum_pieces(grad_y, ends, partials, out)
    if add_pieces:
        add_pieces(ends, partials, out)


@planned
def _plan_grad(
    grad_y: torch.Tensor, ends: torch.Tensor | None, out: torch.Tensor, padded: int
) -> tuple[Launch, Launch | None, int]:
    """Both launches, and how many partial sums there may be between them."""
    rows, (groups, width) = math.prod(grad_y.shape[:-1]), out.shape
    strides, size = _strides(grad_y), grad_y.element_size()
    turned = strides[1] < strides[2]
    columns = block_for(width, _TURNED_COLUMNS if turned else _ROW_BYTES // size)
    across = max(1, ceil_div(width, columns))
    longest = rows // groups if ends is None else rows
    # Short groups get a short tile.
    tall = longest if ends is None else 2 * rows // groups
    warp_rows = max(1, WARP * VECTOR_BYTES // size // columns)
    tile_rows = max(1, _WARPS * WARP * VECTOR_BYTES // size // columns)
    tile_rows = min(tile_rows, max(warp_rows, block_for(tall // _LOADS, tile_rows)))
    fitted = size_to_fit(longest, _LOADS * tile_rows, ACCESS_COST * groups * width)
    loads = block_for(ceil_div(fitted, tile_rows), _LOADS)
    piece_rows = min(max(_LEAST_PIECE, _PIECE_BYTES // size // columns), RUN * _LOADS * tile_rows)
    marks = (rows - 1) // piece_rows if longest > piece_rows and width else 0
    overlap = marks > 0 and can_overlap()
    unit = common_unit(grad_y, width, *strides[:2], out.stride(0))
    grouping = (
        marked_strides(out.stride(), unit),
        _stride_of(ends),
        groups,
        rows,
        multiple(width, unit),
    )
    sum_pieces = Launch(
        _sum_pieces,
        (groups + marks) * across,
        *(marked_strides(strides, unit), *grouping, marks, one_or_multiple(across)),
        PADDED=bool(padded),
        PIECE=piece_rows,
        ROWS=tile_rows,
        COLUMNS=columns,
        LOADS=loads,
        OVERLAP=overlap,
        num_warps=ceil_div(tile_rows * columns * size, WARP * VECTOR_BYTES),
        maxnreg=_REGISTERS,
        debug=True,
    )
    add_pieces = None
    if marks:
        columns = block_for(width, _PARTIALS_COLUMNS)
        across = ceil_div(width, columns)
        # A few programs have the GPU to themselves, and finish sooner with a taller tile.
        tile_rows = _PARTIALS_ROWS * (4 if 16 * groups * across < _PARTIALS_PROGRAMS else 1)
        batch = min(groups, ceil_div(groups * across, _PARTIALS_PROGRAMS))
        add_pieces = Launch(
            _add_pieces,
            ceil_div(groups, batch) * across,
            *(*grouping, batch, one_or_multiple(across)),
            PIECE=piece_rows,
            ROWS=tile_rows,
            COLUMNS=columns,
            LOADS=_LOADS,
            OVERLAP=overlap,
            num_warps=ceil_div(tile_rows * columns * 4, WARP * VECTOR_BYTES),
            maxnreg=_REGISTERS,
            launch_pdl=overlap,
        )
    return sum_pieces, add_pieces, 2 * (marks + 1) * width if marks else 0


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
    bias: tl.tensor,
    ends: tl.tensor,
    out: tl.tensor,
    x_strides: tl.tuple,
    bias_strides: tl.tuple,
    out_strides: tl.tuple,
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
    row = block_indices(program // across, ROWS)[:, None]
    column = block_indices(program % across, COLUMNS)[None, :]
    mask = (row < rows) & (column < width)
    x += row * x_strides[1] + column * x_strides[2]
    if ends is None:
        group = group_of(row, ends, ends_stride, groups, rows)
        values = load(x + group * x_strides[0], mask)
    else:
        values = load(x, mask)  # It arrives during the search.
        group = group_of(row, ends, ends_stride, groups, rows)
    grouped = group < groups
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
    ends: tl.tensor,
    partials: tl.tensor,
    out: tl.tensor,
    strides: tl.tuple,
    out_strides: tl.tuple,
    ends_stride: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    marks: tl.tensor,
    across: tl.tensor,
    PADDED: tl.constexpr,
    PIECE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    LOADS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A task for each mark, which is a multiple of PIECE, and one for each group's first piece.

    Every later piece is the first to start at or after some mark inside its group. The marks come
    first, so that the short tasks fill the gaps at the end.
    """
    let_next_start(OVERLAP)
    check_ends(ends, ends_stride, groups, rows, PADDED)
    program = program_number(first_program)
    task, column = program // across, block_indices(program % across, COLUMNS)
    group, mark = task - marks, (task + 1) * PIECE
    if task < marks:
        group = group_of_one(mark, ends, ends_stride, groups, rows)
    start, end = rows_of(group, ends, ends_stride, groups, rows)
    piece = tl.where(task < marks, (mark - start + (PIECE - 1)) // PIECE, 0)
    top = start + piece * PIECE
    if (task >= marks) | ((piece > 0) & (top < end)):
        columns = grad_y + group * strides[0] + top * strides[1] + column * strides[2]
        count = tl.minimum(end - top, PIECE).to(tl.int32)
        total = sum_rows(columns, column < width, count, strides[1], ROWS, LOADS, COMPENSATED=False)
        if end - start <= PIECE:
            store(out + group * out_strides[0] + column * out_strides[1], total, column < width)
        else:
            partial = _first_partial(start, PIECE) + piece
            tl.store(partials + partial * width + column, total, column < width)


@triton.jit
def _add_pieces(
    first_program: tl.tensor,
    ends: tl.tensor,
    partials: tl.tensor,
    out: tl.tensor,
    out_strides: tl.tuple,
    ends_stride: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    batch: tl.tensor,
    across: tl.tensor,
    PIECE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    LOADS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Most of many groups have one piece and need nothing, so a program looks at several."""
    program = program_number(first_program)
    column = block_indices(program % across, COLUMNS)
    first = program // across * batch
    last = tl.minimum(first + batch, groups)
    await_previous(OVERLAP)
    for group in range(first, last):
        start, end = rows_of(group, ends, ends_stride, groups, rows)
        if end - start > PIECE:
            columns = partials + _first_partial(start, PIECE) * width + column
            pieces = (end - start + (PIECE - 1)) // PIECE
            total = sum_rows(columns, column < width, pieces, width, ROWS, LOADS, COMPENSATED=True)
            store(out + group * out_strides[0] + column * out_strides[1], total, column < width)
