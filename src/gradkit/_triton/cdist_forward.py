"""Distances. A program holds a tile of pairs, and walks along the coordinates.

Its sums have the axes (chunks, slices, rows, lanes). Lanes are threads that share a row's columns,
a few chunks to each. Slices are threads that share a pair's coordinates, where pairs are few.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gradkit._triton.estimates import flushed_exp2
from gradkit._triton.facts import common_unit, marked_strides, multiple, multiples, whole_unit
from gradkit._triton.launch import ALL_REGISTERS, Launch, planned, program_number
from gradkit._triton.layout import (
    ENOUGH_WARPS,
    LONG,
    WARP,
    block_for,
    block_indices,
    ceil_div,
    fold,
    offsets,
    padded,
    size_to_fit,
)
from gradkit._triton.powers import (
    SQUARED,
    log2_parts,
    p_or_squared,
    register_cost,
    rounded_order,
    smallest_normal,
    times_power,
)
from gradkit._triton.storage import compute_dtype, load, store, zeros_for
from gradkit._triton.summation import INF, RUN, carry, share_strides, split_steps, tree_sum
from gradkit._triton.unrolling import unrolled

_THREADS = 128
_LANES = 16
# The most that a thread holds of the plainest terms: columns, rows, and coordinates in a step.
_CHUNKS = 4
_ROWS = 8
_UNROLL = 8
# The most float32 values that a thread loads in a step.
_VALUES = 32
_RUN = tl.constexpr(2 * RUN)

# Up to this width, moving a pair's values takes about as long as its arithmetic.
NARROW = 16
_NARROW_ROWS = 4
# A thread joins up to this many shares of a norm. More take a whole program.
_FEW_SHARES = 32


class _Tile(NamedTuple):
    chunks: int
    slices: int
    rows: int
    lanes: int
    unroll: int
    warps: int


def cdist(
    x1: torch.Tensor,
    x2: torch.Tensor,
    out: torch.Tensor,
    p: float,
    unrounded: bool = False,
    squared: bool = False,
) -> None:
    if out.numel() == 0 or x1.shape[-1] == 0:
        out.zero_()
        return
    distances, shares = _plan(x1, x2, out, p_or_squared(p, squared))
    if shares == 1:
        distances(x1, x2, out)
        return
    norms = out.new_empty((shares, *out.shape), dtype=compute_dtype(out.dtype))
    distances(x1, x2, norms)
    # A norm is the norm of its parts' norms, and a count or a square the sum of theirs.
    operands = norms.movedim(0, -1), norms.new_zeros((1, shares)), out.unsqueeze(-1)
    _plan_join(*operands, 1.0 if squared else rounded_order(p, x1)[0] or 1.0)(*operands)


@planned
def _plan(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor, p: float) -> tuple[Launch, int]:
    """The launch, and how many shares of the coordinates it gives a norm of their own."""
    *batch, rows, columns = out.shape
    batches, width = math.prod(batch), x1.shape[-1]
    tile = _tile(batches, rows, columns, x1, rounded_order(p, x1)[1])
    tiles = batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.chunks * tile.lanes)
    shares, steps = split_steps(ceil_div(width, tile.unroll * tile.slices), tiles, least=32)
    return _launch(x1, x2, out, p, tile, shares, steps, steady=True), shares


@planned
def _plan_join(norms: torch.Tensor, origin: torch.Tensor, out: torch.Tensor, p: float) -> Launch:
    """The number of shares follows the number of pairs, so it chooses between two tiles only."""
    shares = norms.shape[-1]
    slices = _THREADS if shares > _FEW_SHARES else 1
    tile = _Tile(1, slices, _THREADS // slices, 1, 2, _THREADS // WARP)
    return _launch(
        norms, origin, out, p, tile, 1, ceil_div(shares, tile.unroll * slices), steady=False
    )


def _launch(
    x1: torch.Tensor,
    x2: torch.Tensor,
    out: torch.Tensor,
    p: float,
    tile: _Tile,
    shares: int,
    steps: int,
    steady: bool,
) -> Launch:
    """Unless the width is `steady` from call to call, the compiler learns nothing of it."""
    *batch, rows, columns = out.shape
    width = x1.shape[-1]
    p, order = rounded_order(p, x1)
    x1, x2 = x1.expand(*batch, rows, width), x2.expand(*batch, columns, width)
    grid = (
        ceil_div(columns, tile.chunks * tile.lanes),
        ceil_div(rows, tile.rows),
        math.prod(batch),
    )
    strides = share_strides(out, shares)
    batch_sizes, *batch_strides = fold(
        tuple(batch), x1.stride()[:-2], x2.stride()[:-2], strides[1:-2]
    )
    units = [1, 1, 1]
    if steady:
        units[:2] = vector_unit(x1), vector_unit(x2)
        if width <= NARROW:
            units[2] = whole_unit(out, columns, *strides[:-1])
    matrices = x1.stride()[-2:], x2.stride()[-2:], strides[-2:]
    return Launch(
        _distances,
        math.prod(grid) * shares,
        *map(marked_strides, matrices, units),
        *(multiple(strides[0], units[2]), batch_sizes, *map(multiples, batch_strides, units)),
        *(rows, multiple(columns, units[2]), multiple(width, max(units[:2])), steps, grid, p),
        ORDER=order,
        CHUNKS=tile.chunks,
        SLICES=tile.slices,
        ROWS=tile.rows,
        LANES=tile.lanes,
        UNROLL=tile.unroll,
        ONE_STEP=steady and width <= tile.unroll * tile.slices,
        num_warps=tile.warps,
        maxnreg=ALL_REGISTERS,
    )


def vector_unit(points: torch.Tensor) -> int:
    return common_unit(points, points.shape[-1], *points.stride()[:-1])


def _tile(batches: int, rows: int, columns: int, x1: torch.Tensor, order: float | None) -> _Tile:
    width, cost = x1.shape[-1], register_cost(x1, order)
    most_rows = _ROWS // cost
    if x1.dtype is torch.float64 and order in (2, 3):
        most_rows //= 2  # The second form would spill.
    if width <= NARROW:
        # There is no long loop to hide a wait in, and a smaller tile lets more programs take turns.
        most_rows = min(most_rows, _NARROW_ROWS)
    usual = _fitted_tile(LONG, LONG, width, cost, most_rows)
    side = usual.chunks * usual.lanes
    warps = batches * ceil_div(rows, usual.rows) * ceil_div(columns, side) * usual.warps
    # With too few warps to fill the GPU, a thread takes fewer rows. A narrow call is soon over.
    if warps < ENOUGH_WARPS and width > NARROW:
        most_rows = min(most_rows, 2)
    pair_cost = batches * width * cost
    return _fitted_tile(
        size_to_fit(rows, usual.rows, pair_cost * padded(columns, side)),
        size_to_fit(columns, side, pair_cost * padded(rows, usual.rows)),
        *(width, cost, most_rows),
    )


def _fitted_tile(rows: int, columns: int, width: int, cost: int, most_rows: int) -> _Tile:
    unroll = block_for(width, max(2, _UNROLL // cost))
    row_threads = block_for(rows, _THREADS // block_for(columns, _LANES))
    lanes = block_for(columns, _THREADS // row_threads)
    slices = block_for(ceil_div(width, unroll), _THREADS // (row_threads * lanes))
    warps = ceil_div(slices * row_threads * lanes, WARP)

    # A thread loads up to this many points of either set, and shares them across the tile.
    points = max(1, _VALUES // (2 * unroll * cost))
    chunks = block_for(ceil_div(columns, lanes), min(_CHUNKS, points * row_threads))
    own_rows = block_for(ceil_div(rows, row_threads), min(most_rows, points * lanes))
    return _Tile(chunks, slices, own_rows * row_threads, lanes, unroll, warps)


@triton.jit
def load_step(points: tl.tuple, step: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Both sets' values (coordinates, points). Beyond the end they are 0."""
    x1, stride1, in_rows, x2, stride2, in_columns, _, end = points
    coordinate = block_indices(step, COUNT)[:, None]
    return (
        load(x1[None, :] + coordinate * stride1, (coordinate < end) & in_rows[None, :]),
        load(x2[None, :] + coordinate * stride2, (coordinate < end) & in_columns[None, :]),
    )


@triton.jit
def by_coordinate(loaded: tl.tuple, like: tl.tensor) -> tuple[tl.tuple, tl.tuple]:
    """`load_step`'s tiles, as the sums `like` meet them: one coordinate of each slice a time."""
    a, b = loaded
    slices: tl.constexpr = like.shape[1]
    unroll: tl.constexpr = a.shape[0] // slices
    b = tl.permute(tl.reshape(b, (slices, unroll, like.shape[3], like.shape[0])), (1, 3, 0, 2))
    of_columns = unrolled(b[:, :, :, None, :], like)
    a = tl.permute(tl.reshape(a, (slices, unroll, like.shape[2])), (1, 0, 2))
    return unrolled(a[:, None, :, :, None], like), of_columns


@triton.jit
def _add_term(
    run: tl.tensor, d: tl.tensor, unit: tl.tensor, p: tl.tensor, ORDER: tl.constexpr
) -> tl.tensor:
    """`unit` is None, the reciprocal of a unit, or for a general p the parts of its logarithm."""
    if ORDER is None:
        whole, fraction = log2_parts(d)
        # The ratio is at most 1, whatever an approximate logarithm says.
        logarithm = tl.minimum((whole - unit[0]) + (fraction - unit[1]), 0)
        run = tl.where(d == 0, run, run + flushed_exp2(p * logarithm))
    else:
        if unit is not None:
            d *= unit
        if ORDER == 0:
            run += tl.where(d > 0, 1, d)
        elif ORDER == 0.5:
            run += tl.sqrt(d)
        elif ORDER == 1:
            run += d
        elif ORDER == 1.5:
            run = tl.fma(d, tl.sqrt(d), run)
        elif ORDER == 2 or ORDER == SQUARED:
            run = tl.fma(d, d, run)
        elif ORDER == 3:
            run = tl.fma(d * d, d, run)
        else:
            run = _larger(run, d)
    return run


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def _total(
    points: tl.tuple,
    zero: tl.tensor,
    unit: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
) -> tl.tensor:
    """Each pair's sum of `(abs(d) / unit)^p`, or at p = inf its largest `abs(d)`.

    A `unit` of None is 1. Otherwise it has the result's axes: (chunks, rows, lanes).
    """
    if ORDER is None:
        scale = log2_parts(unit[:, None, :, :])
    else:
        scale = None if unit is None else (1 / unit)[:, None, :, :]
    count: tl.constexpr = UNROLL * zero.shape[1]
    start, stop = points[6] // count, (points[7] + (count - 1)) // count
    total, run = zero, zero
    loaded = load_step(points, start, count)
    if ONE_STEP:
        a, b = by_coordinate(loaded, zero)
        for k in tl.static_range(UNROLL):
            total = _add_term(total, tl.abs(a[k] - b[k]), scale, p, ORDER)
    else:
        for first in range(start, stop, _RUN // UNROLL):
            for step in range(first, tl.minimum(first + _RUN // UNROLL, stop)):
                a, b = by_coordinate(loaded, zero)
                # The next step's values arrive while this one's are in use.
                loaded = load_step(points, step + 1, count)
                for k in tl.static_range(UNROLL):
                    run = _add_term(run, tl.abs(a[k] - b[k]), scale, p, ORDER)
            if ORDER != INF:
                total, run = carry(total, run)
        if ORDER == INF:
            total = run
    by_slice = tl.permute(total, (1, 0, 2, 3))
    return _largest(by_slice) if ORDER == INF else tree_sum(by_slice)


@triton.jit
def _largest(values: tl.tensor) -> tl.tensor:
    """Over the first axis. `tl.max` drops a NaN, but as an integer it is the largest."""
    bits = values.to(tl.int64 if values.dtype == tl.float64 else tl.int32, bitcast=True)
    # A GPU's abs may leave the sign of a NaN.
    bits &= 2**63 - 1 if values.dtype == tl.float64 else 2**31 - 1
    return tl.max(bits, 0).to(values.dtype, bitcast=True)


@triton.jit
def _root(unit: tl.tensor, total: tl.tensor, p: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    """`unit * total^(1/p)`."""
    if ORDER == 2:
        norm = unit * (tl.sqrt(total) if total.dtype == tl.float64 else tl.sqrt_rn(total))
    else:
        whole, fraction = log2_parts(total)
        inverse = (1 / tl.maximum(p, smallest_normal(p)).to(tl.float64)).to(p.dtype)
        norm = times_power(unit, whole, fraction, inverse, 0.0)
    return norm


@triton.jit
def _scaled_norm(
    points: tl.tuple,
    zero: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
) -> tl.tensor:
    """In units of each pair's largest difference, no power that matters leaves the range."""
    largest = _total(points, zero, None, p, INF, UNROLL, ONE_STEP)
    unit = largest
    if ORDER is not None:
        unit = tl.maximum(largest, smallest_normal(zero))  # So that it has a reciprocal.
    total = _total(points, zero, unit, p, ORDER, UNROLL, ONE_STEP)
    # A lone difference is its own norm. At a tiny p the root would magnify an estimate of log2(1).
    norm = tl.where(total == 1, unit, _root(unit, total, p, ORDER))
    return tl.where((largest > 0) & (largest < INF), norm, largest)


@triton.jit
def _has_tiny_values(points: tl.tuple, COUNT: tl.constexpr) -> tl.tensor:
    """Without any, unequal values differ by 2^-49 or more, whose cube does not round to zero."""
    of_rows = tl.zeros((COUNT, points[2].shape[0]), tl.int32)
    of_columns = tl.zeros((COUNT, points[5].shape[0]), tl.int32)
    for step in range(points[6] // COUNT, (points[7] + (COUNT - 1)) // COUNT):
        a, b = load_step(points, step, COUNT)
        of_rows = tl.where((a != 0) & (tl.abs(a) < 2.0**-26), 1, of_rows)
        of_columns = tl.where((b != 0) & (tl.abs(b) < 2.0**-26), 1, of_columns)
    return tl.max(of_rows) | tl.max(of_columns)


@triton.jit
def tile_distances(
    points: tl.tuple,
    zero: tl.tensor,
    order: tl.tensor,
    ORDER: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
) -> tl.tensor:
    """The distances (rows, columns), whose sums have the axes of `zero`.

    `points` holds, for the rows and then the columns, their pointers, their coordinates' stride
    and which of them exist; and then the first coordinate and the end.
    """
    rows: tl.constexpr = zero.shape[2]
    chunks: tl.constexpr = zero.shape[0]
    lanes: tl.constexpr = zero.shape[3]
    if ORDER is None:
        norm = _scaled_norm(points, zero, order, ORDER, UNROLL, ONE_STEP)
    else:
        norm = _total(points, zero, None, order, ORDER, UNROLL, ONE_STEP)
        if ORDER == 0.5:
            norm *= norm
        elif ORDER == 1.5 or ORDER == 2 or ORDER == 3:
            # Within these limits no term that matters has left the range, and a root is accurate.
            limit: tl.constexpr = 2.0**100 if ORDER == 2 else 2.0**48
            ordinary = (norm > 1 / limit) & (norm < limit)
            vanished = norm == 0
            norm = tl.where(vanished, 0, _root(tl.full((), 1, zero.dtype), norm, order, ORDER))
            mask = points[2][:, None] & points[5][None, :]
            exists = tl.permute(tl.reshape(mask, (rows, lanes, chunks)), (2, 0, 1))
            doubt = tl.max(tl.where(exists & ~ordinary, tl.where(vanished, 1, 2), 0))
            if doubt == 1:  # Most likely equal points, as on the diagonal of cdist(x, x).
                doubt = _has_tiny_values(points, UNROLL * zero.shape[1])
            if doubt:
                scaled = _scaled_norm(points, zero, order, ORDER, 1, False)
                norm = tl.where(ordinary, norm, scaled)

    return tl.reshape(tl.permute(norm, (1, 2, 0)), (rows, chunks * lanes))


@triton.jit
def _distances(
    first_program: tl.tensor,
    x1: tl.tensor,
    x2: tl.tensor,
    norms: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    norm_strides: tl.tuple,
    share_stride: tl.tensor,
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
    CHUNKS: tl.constexpr,
    SLICES: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
) -> None:
    program = program_number(first_program)
    column = block_indices(program % grid[0], CHUNKS * LANES)
    row = block_indices(program // grid[0] % grid[1], ROWS)
    batch = program // grid[0] // grid[1] % grid[2]
    share = (program // grid[0] // grid[1] // grid[2]).to(tl.int64)

    x1 += offsets(batch, batch_sizes, x1_batch_strides) + row * x1_strides[0]
    x2 += offsets(batch, batch_sizes, x2_batch_strides) + column * x2_strides[0]
    start = share * steps_in_share * (UNROLL * SLICES)
    end = tl.minimum((share + 1) * steps_in_share * (UNROLL * SLICES), width)
    points = (x1, x1_strides[1], row < rows, x2, x2_strides[1], column < columns, start, end)
    mask = (row < rows)[:, None] & (column < columns)[None, :]
    zero = zeros_for(x1, (CHUNKS, SLICES, ROWS, LANES))
    norm = tile_distances(points, zero, tl.full((), p, zero.dtype), ORDER, UNROLL, ONE_STEP)
    norms += offsets(batch, batch_sizes, norm_batch_strides) + share * share_stride
    store(norms + row[:, None] * norm_strides[0] + column[None, :] * norm_strides[1], norm, mask)
