"""The gradient through chosen pairs. A program gathers the terms of a tile of points.

The pairs are numbered by cloud, query, repeat and slot, where a cloud is repeated in the batches
over which it was broadcast. So a query's pairs are a range of numbers, and after a stable sort by
neighbour so are a neighbour's. That sequence is cut into pieces. One launch adds up each piece that
belongs to one point, so that a point which very many chose is spread over the chip.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gradkit._triton.cdist_forward import vector_unit
from gradkit._triton.cdist_terms import careful_terms
from gradkit._triton.facts import common_unit, marked_strides, multiple, multiples, one_or_multiple
from gradkit._triton.launch import ALL_REGISTERS, Launch, planned, program_number
from gradkit._triton.layout import Ints, block_for, block_indices, ceil_div, fold, offsets, pick
from gradkit._triton.powers import p_or_squared, rounded_order
from gradkit._triton.storage import compute_dtype, load, store, zeros_for
from gradkit._triton.summation import carry, tree_sum

# A program's terms in a step, and the most coordinates and pairs of one point among them.
_TERMS = 512
_WIDTH = 128
_SLICES = 4
_LEAST_PIECE = 32
_OWNERS_AT_ONCE = 256


class _Plan(NamedTuple):
    # Writes the point that each pair chose. None for the queries' gradient.
    find_owners: Launch | None
    # None if no point can own a whole piece.
    add_pieces: Launch | None
    add_points: Launch
    piece_values: int


def knn_backward(
    points: torch.Tensor,
    others: torch.Tensor,
    grad: torch.Tensor,
    distances: torch.Tensor,
    indices: torch.Tensor,
    out: torch.Tensor,
    p: float,
    squared: bool = False,
    of_neighbours: bool = False,
    unrounded: bool = False,
) -> None:
    inputs = points, others, grad, distances, indices
    plan = _plan(*inputs, out, p_or_squared(p, squared), of_neighbours)
    if plan is None:
        out.zero_()
        return
    owners = order = starts = pieces = None
    if plan.find_owners:
        count = math.prod(points.shape[:-1])
        # Narrow keys halve the sort's passes.
        dtype = torch.int32 if count < 2**31 - 1 else torch.int64
        owners = indices.new_empty(indices.numel(), dtype=dtype)
        plan.find_owners(indices, owners)
        owners, order = owners.sort(stable=True)
        every_point = torch.arange(count + 1, dtype=dtype, device=out.device)
        starts = torch.searchsorted(owners, every_point)
    if plan.add_pieces:
        pieces = out.new_empty(plan.piece_values, dtype=compute_dtype(out.dtype))
        plan.add_pieces(*inputs, owners, order, None, None, pieces)
    plan.add_points(*inputs, None, order, starts, pieces, out)


def _folded(least_axes: int, shape: Ints, *strides: Ints) -> tuple[Ints, ...]:
    """`fold`, padded so that a size of 1 does not make another kernel."""
    sizes, *steps = fold(shape, *strides)
    missing = max(0, least_axes - len(sizes))
    return (*sizes, *[1] * missing), *((*each, *[0] * missing) for each in steps)


@planned
def _plan(
    points: torch.Tensor,
    others: torch.Tensor,
    grad: torch.Tensor,
    distances: torch.Tensor,
    indices: torch.Tensor,
    out: torch.Tensor,
    p: float,
    of_neighbours: bool,
) -> _Plan | None:
    p, order = rounded_order(p, points)
    if p == 0 or indices.numel() == 0 or out.numel() == 0:
        return None
    *batch, queries, slots = indices.shape
    rows, width = points.shape[-2:]
    missing = (None,) * (indices.ndim - points.ndim)
    points, out, others = points[missing], out[missing], others.expand(*batch, -1, -1)
    kept = [axis for axis, size in enumerate(batch) if points.shape[axis] == size]
    axes = [*kept, -2, *(axis for axis in range(len(batch)) if axis not in kept), -1]
    # A neighbour's other point is the pair's query. A query's follows from the index.
    to_others = (*others.stride()[:-2], others.stride(-2) if of_neighbours else 0, 0)
    pair_sizes, other_strides, *pair_strides = _folded(
        2 if slots == 1 else 3,
        pick(indices.shape, axes),
        *(pick(each, axes) for each in (to_others, grad.stride(), distances.stride())),
        pick(indices.stride(), axes),
    )
    point_sizes, *point_strides = _folded(
        2, *(pick(each, [*kept, -2]) for each in (points.shape, points.stride(), out.stride()))
    )

    pairs, count = indices.numel(), math.prod(point_sizes)
    in_cloud = pairs // (count // rows)
    most_pairs = in_cloud if of_neighbours else in_cloud // queries
    # A point adds up to two pieces' pairs, and its pieces: this keeps both near the root.
    piece = max(_LEAST_PIECE, math.isqrt(most_pairs) // 2)
    pieces = pairs // piece if most_pairs > piece else 0

    tile_width = block_for(width, _WIDTH)
    slices = _SLICES if of_neighbours or most_pairs >= _SLICES else 1
    tile_rows = _TERMS // (max(tile_width, 4) * slices)
    panels = ceil_div(width, tile_width)
    own_unit, other_unit, out_unit = map(vector_unit, (points, others, out))
    sum_strides = multiples(point_strides[1], out_unit), one_or_multiple(out.stride(-1))

    def adding(items: int, of_pieces: bool) -> Launch:
        return Launch(
            _add_terms,
            panels * ceil_div(items, tile_rows),
            (point_sizes, multiples(point_strides[0], own_unit)),
            one_or_multiple(points.stride(-1)),
            (pair_sizes, multiples(other_strides, other_unit), *pair_strides),
            *(marked_strides(others.stride()[-2:], other_unit), others.shape[-2], sum_strides),
            *(items, count, most_pairs, piece),
            *(multiple(width, common_unit(points, width)), panels, p),
            ORDER=order,
            SLICES=slices,
            ROWS=tile_rows,
            WIDTH=tile_width,
            OF_PIECES=of_pieces,
            maxnreg=ALL_REGISTERS,
        )

    find_owners = None
    if of_neighbours:
        find_owners = Launch(
            _find_owners,
            ceil_div(pairs, _OWNERS_AT_ONCE),
            *(pair_sizes, pair_strides[-1], pairs, in_cloud, rows, count),
            COUNT=_OWNERS_AT_ONCE,
        )
    return _Plan(
        find_owners,
        adding(pieces, True) if pieces else None,
        adding(count, False),
        pieces * width,
    )


@triton.jit
def _find_owners(
    first_program: tl.tensor,
    indices: tl.tensor,
    owners: tl.tensor,
    pair_sizes: tl.tuple,
    index_strides: tl.tuple,
    pairs: tl.tensor,
    pairs_in_cloud: tl.tensor,
    rows: tl.tensor,
    nobody: tl.tensor,
    COUNT: tl.constexpr,
) -> None:
    """The points are numbered through all clouds, and `nobody` follows the last."""
    pair = block_indices(program_number(first_program), COUNT)
    index = tl.load(indices + offsets(pair, pair_sizes, index_strides), pair < pairs, other=-1)
    owner = tl.where((index >= 0) & (index < rows), pair // pairs_in_cloud * rows + index, nobody)
    tl.store(owners + pair, owner, pair < pairs)


@triton.jit
def _terms(
    own: tl.tensor,
    sources: tl.tuple,
    order: tl.tensor,
    place: tl.tensor,
    exists: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
) -> tl.tensor:
    """Those of the pairs at these places (slices, rows, 1) of the sequence."""
    others, grad, distances, indices, layout, other_stride, other_rows, in_width = sources
    sizes, other_strides, grad_strides, distance_strides, index_strides = layout
    if order is not None:
        pair = tl.load(order + place, exists, other=0)
    else:
        pair = place
        index = tl.load(indices + offsets(pair, sizes, index_strides), exists, other=-1)
        exists &= (index >= 0) & (index < other_rows)
        others += index.to(tl.int64) * other_stride
    g = load(grad + offsets(pair, sizes, grad_strides), exists)
    c = load(distances + offsets(pair, sizes, distance_strides), exists)
    d = own - load(others + offsets(pair, sizes, other_strides), exists & in_width)
    return tl.where(exists, careful_terms(g, c, d, p, ORDER), 0)


@triton.jit
def _add_terms(
    first_program: tl.tensor,
    points: tl.tensor,
    others: tl.tensor,
    grad: tl.tensor,
    distances: tl.tensor,
    indices: tl.tensor,
    owners: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    pieces: tl.tensor,
    sums: tl.tensor,
    point_layout: tl.tuple,
    coordinate_stride: tl.tensor,
    pair_layout: tl.tuple,
    other_strides: tl.tuple,
    other_rows: tl.tensor,
    sum_strides: tl.tuple,
    items: tl.tensor,
    nobody: tl.tensor,
    pairs_of_query: tl.tensor,
    piece: tl.tensor,
    width: tl.tensor,
    panels: tl.tensor,
    p: tl.float64,
    ORDER: tl.constexpr,
    SLICES: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    OF_PIECES: tl.constexpr,
) -> None:
    """The items are pieces or points. `owners`, `order` and `starts` come from the sort, if any."""
    program = program_number(first_program)
    coordinate = block_indices(program % panels, WIDTH)[None, :]
    item = block_indices(program // panels, ROWS)[:, None]
    exists = item < items

    # An item adds `count` pairs from `start` on, less those of `whole` pieces from `first_piece`.
    first_piece, whole = item, item * 0
    if OF_PIECES:
        start = item * piece
        if owners is None:
            point, last = start // pairs_of_query, (start + (piece - 1)) // pairs_of_query
        else:
            point = tl.load(owners + start, exists, other=0).to(tl.int64)
            last = tl.load(owners + (start + (piece - 1)), exists, other=0)
            exists &= point < nobody
        exists &= point == last
        count = tl.where(exists, piece, 0)
    else:
        point = item
        if starts is None:
            start, count = item * pairs_of_query, tl.where(exists, pairs_of_query, 0)
        else:
            start = tl.load(starts + item, exists, other=0)
            count = tl.load(starts + (item + 1), exists, other=0) - start
        if pieces is not None:
            first_piece = (start + (piece - 1)) // piece
            whole = tl.maximum((start + count) // piece - first_piece, 0)
            count -= whole * piece

    mask = exists & (coordinate < width)
    own = load(points + offsets(point, *point_layout) + coordinate * coordinate_stride, mask)
    others += (coordinate * other_strides[1])[None, :, :]
    in_width = (coordinate < width)[None, :, :]
    sources = (
        others,
        grad,
        distances,
        indices,
        pair_layout,
        other_strides[0],
        other_rows,
        in_width,
    )
    total = zeros_for(points, (SLICES, ROWS, WIDTH))
    lost, power = total, tl.full((), p, total.dtype)
    for step in range(0, (tl.max(count) + (SLICES - 1)) // SLICES):
        turn = block_indices(step, SLICES)[:, None, None]
        place = start + turn
        if pieces is not None:
            place += tl.where(place >= first_piece * piece, whole * piece, 0)
        terms = _terms(own[None, :, :], sources, order, place, turn < count, power, ORDER)
        total, lost = carry(total, lost + terms)
    if pieces is not None:
        for step in range(0, (tl.max(whole) + (SLICES - 1)) // SLICES):
            turn = block_indices(step, SLICES)[:, None, None]
            terms = load(pieces + (first_piece + turn) * width + coordinate, (turn < whole) & mask)
            total, lost = carry(total, lost + terms)

    if OF_PIECES:
        sums += item * width + coordinate
    else:
        sums += offsets(item, point_layout[0], sum_strides[0]) + coordinate * sum_strides[1]
    store(sums, tree_sum(total), mask)
