"""cdist's gradient. A program holds a tile of x1 and of its gradient, and walks over x2's points.

It adds the quick terms of `cdist_terms`, and starts again with the careful ones if a sum is not
finite. The sums have the axes (chunks, rows, slices, lanes). Lanes are threads that share a row's
coordinates, a few chunks to each, and slices are threads that share its partners.
"""

import math
from itertools import chain
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gradkit._triton.cdist_forward import NARROW, vector_unit
from gradkit._triton.cdist_forward import cdist as find_distances
from gradkit._triton.cdist_terms import (
    add_quick_terms,
    careful_terms,
    pair_factors,
    quick_points,
    quick_total,
)
from gradkit._triton.facts import (
    common_unit,
    marked_strides,
    multiple,
    multiples,
    one_or_multiple,
    whole_unit,
)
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
    pick,
    size_to_fit,
)
from gradkit._triton.powers import SQUARED, p_or_squared, register_cost, rounded_order
from gradkit._triton.storage import load, store, zeros_for
from gradkit._triton.summation import (
    INF,
    RUN,
    SharedSum,
    carry,
    share_strides,
    split_steps,
    tree_sum,
)
from gradkit._triton.unrolling import unrolled

# A program's threads: as a rule, and where more slices help to fill the GPU.
_THREADS = 128
_MOST_THREADS = 256
# The most that a thread holds of the plainest terms: coordinates, rows, and partners in a step.
_CHUNKS = 4
_ROWS = 8
_UNROLL = 8
# The most pairs whose weights a thread works out in a step.
_PAIRS = 16


class _Tile(NamedTuple):
    chunks: int
    rows: int
    slices: int
    lanes: int
    unroll: int
    warps: int


def cdist_backward(
    grad: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    cdist: torch.Tensor | None,
    out: torch.Tensor,
    p: float,
    squared: bool = False,
) -> None:
    cdist, p = grad if cdist is None else cdist, p_or_squared(p, squared)
    _gradient(grad, x1, x2, _usable_distances(x1, x2, cdist, p), out, p)


def cdist_backward_both(
    grad: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    cdist: torch.Tensor | None,
    x1_grad: torch.Tensor,
    x2_grad: torch.Tensor,
    p: float,
    squared: bool = False,
) -> None:
    cdist, p = grad if cdist is None else cdist, p_or_squared(p, squared)
    cdist = _usable_distances(x1, x2, cdist, p)
    _gradient(grad, x1, x2, cdist, x1_grad, p)
    _gradient(grad.mT, x2, x1, cdist.mT, x2_grad, p)


def _usable_distances(
    x1: torch.Tensor, x2: torch.Tensor, cdist: torch.Tensor, p: float
) -> torch.Tensor:
    """A 16-bit maximum would equal none of the differences, so it is found again."""
    if cdist.element_size() > 2 or rounded_order(p, x1)[0] != math.inf:
        return cdist
    maxima = cdist.new_empty(cdist.shape, dtype=torch.float32)
    find_distances(x1, x2, maxima, math.inf)
    return maxima


def _gradient(
    grad: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    cdist: torch.Tensor,
    out: torch.Tensor,
    p: float,
) -> None:
    if plan := _plan(grad, x1, x2, cdist, out, p):
        plan(grad, x1, x2, cdist, out=out)
    else:
        out.zero_()


@planned
def _plan(
    grad: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    cdist: torch.Tensor,
    out: torch.Tensor,
    p: float,
) -> SharedSum | None:
    p, order = rounded_order(p, x1)
    if p == 0 or grad.numel() == 0 or out.numel() == 0:
        return None
    *batch, rows, columns = grad.shape
    width = x1.shape[-1]
    missing = (None,) * (grad.ndim - x1.ndim)
    x1, out, x2 = x1[missing], out[missing], x2.expand(*batch, columns, width)

    # x1's partners are x2's points, in every batch over which x1 was broadcast.
    kept = [axis for axis, size in enumerate(batch) if x1.shape[axis] == size]
    summed = [axis for axis in range(len(batch)) if axis not in kept]
    partner_sizes, *partner_strides = fold(
        pick(grad.shape, [*summed, -1]),
        pick(x2.stride(), [*summed, -2]),
        *(pick(tensor.stride(), [*summed, -1]) for tensor in (grad, cdist)),
    )
    partners = math.prod(partner_sizes)

    # The pairs' values run along the partners, or down the rows for x2's gradient.
    row_strides = [tensor.stride(-2) if rows > 1 else 0 for tensor in (grad, cdist)]
    down, pair_unit = 1 in row_strides, 1
    if width <= NARROW:
        strides = chain(row_strides, *partner_strides[1:], grad.stride()[:-2], cdist.stride()[:-2])
        length = rows if down else partner_sizes[0]
        pair_unit = whole_unit(grad, length, *(stride for stride in strides if stride != 1))
    row_unit, partner_unit = (pair_unit, 1) if down else (1, pair_unit)

    kept_batches = math.prod(pick(batch, kept))
    # At p = inf a term needs two of its pair's values. Partners in several batches take divisions.
    cost = register_cost(x1, order) * (2 if order == math.inf else 1)
    cost *= 4 if len(partner_sizes) > 1 else 1
    if width <= _CHUNKS and pair_unit == 1:
        cost = max(cost, 2)  # A thread loads all of its own pairs, with a pointer for each.
    tile = _tile(kept_batches, rows, partners, x2, cost, order)
    grid = (ceil_div(width, tile.chunks * tile.lanes), ceil_div(rows, tile.rows), kept_batches)
    step = tile.unroll * tile.slices
    shares, steps = split_steps(ceil_div(partners, step), math.prod(grid) * tile.warps, least=4)

    share_stride, *sum_strides = share_strides(out, shares)
    batch_sizes, *batch_strides = fold(
        pick(batch, kept),
        *(pick(tensor.stride(), kept) for tensor in (x1, x2, grad, cdist)),
        pick(sum_strides, kept),
    )

    x1_unit, x2_unit = vector_unit(x1), vector_unit(x2)
    sum_unit = common_unit(out, width, share_stride, *sum_strides[:-1])
    units = (x1_unit, x2_unit, pair_unit, pair_unit, sum_unit)

    backward = Launch(
        _backward,
        math.prod(grid) * shares,
        *(marked_strides(x1.stride()[-2:], x1_unit), one_or_multiple(x2.stride(-1))),
        *(one_or_multiple(stride, pair_unit) for stride in row_strides),
        marked_strides((share_stride, *sum_strides[-2:]), sum_unit),
        *(batch_sizes, *map(multiples, batch_strides, units)),
        (multiple(partner_sizes[0], partner_unit), *partner_sizes[1:]),
        *map(marked_strides, partner_strides, units[1:]),
        *(multiple(rows, row_unit), multiple(partners, partner_unit)),
        *(multiple(width, common_unit(x1, width)), steps, (one_or_multiple(grid[0]), *grid[1:]), p),
        ORDER=order,
        CHUNKS=tile.chunks,
        ROWS=tile.rows,
        SLICES=tile.slices,
        LANES=tile.lanes,
        UNROLL=tile.unroll,
        # The bound has less room to spare where the terms take logarithms.
        RUN=RUN if order is None else 2 * RUN,
        num_warps=tile.warps,
        maxnreg=ALL_REGISTERS,
    )
    return SharedSum(backward, out, shares)


def _tile(
    batches: int, rows: int, partners: int, x2: torch.Tensor, cost: int, order: float | None
) -> _Tile:
    width = x2.shape[-1]
    usual = _fitted_tile(LONG, LONG, x2, cost, order, sliced=False)
    tiles = batches * ceil_div(rows, usual.rows) * ceil_div(width, usual.chunks * usual.lanes)
    # For more threads, slices come first: fewer rows would load each partner more often. Narrow
    # points leave many slices to a warp as it is.
    sliced = tiles * usual.warps < ENOUGH_WARPS and width > NARROW
    if sliced:
        usual = _fitted_tile(LONG, LONG, x2, cost, order, sliced)
    step, pair_cost = usual.unroll * usual.slices, batches * width * cost
    return _fitted_tile(
        size_to_fit(rows, usual.rows, pair_cost * padded(partners, step)),
        size_to_fit(partners, step, pair_cost * padded(rows, usual.rows)),
        *(x2, cost, order, sliced),
    )


def _fitted_tile(
    rows: int, partners: int, x2: torch.Tensor, cost: int, order: float | None, sliced: bool
) -> _Tile:
    width = x2.shape[-1]
    most_chunks = _CHUNKS // 2 if x2.dtype is torch.float64 else _CHUNKS
    tile_width = block_for(width, most_chunks * WARP)
    chunks = min(most_chunks, tile_width)
    lanes = tile_width // chunks
    most_unroll = _UNROLL if lanes == WARP else _UNROLL // 2
    if lanes > 1 and (x2.stride(-1) != 1 or vector_unit(x2) < chunks):
        most_unroll = 2  # Partners that are not read in vectors take a pointer for each value.
    unroll = block_for(partners, max(1, most_unroll // cost))
    # Narrow points leave each thread many pairs to load, which may take a pointer each.
    plain = order is not None and cost < _UNROLL and width > NARROW
    most_rows = _ROWS if plain else _ROWS // 2
    most_rows = max(1, min(most_rows, _PAIRS * lanes // (unroll * cost)))
    own_rows = block_for(min(rows, 2 * partners), most_rows)
    slices = block_for(ceil_div(partners, unroll), (_MOST_THREADS if sliced else WARP) // lanes)
    tile_rows = block_for(rows, own_rows * max(1, _THREADS // (lanes * slices)))
    warps = ceil_div(lanes * slices * max(1, tile_rows // own_rows), WARP)
    return _Tile(chunks, tile_rows, slices, lanes, unroll, warps)


@triton.jit
def _load_step(
    sources: tl.tuple, step: tl.tensor, COUNT: tl.constexpr, ORDER: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """x2's points (partners, width), and g and c (partners, rows). Beyond the end all are 0."""
    x2, in_width, grad, cdist, in_rows, end, layout = sources
    sizes, x2_strides, g_strides, c_strides = layout
    partner = block_indices(step, COUNT)[:, None]
    others = load(x2 + offsets(partner, sizes, x2_strides), (partner < end) & in_width)
    g = load(grad + offsets(partner, sizes, g_strides), (partner < end) & in_rows)
    c = g
    if ORDER != 1 and ORDER != SQUARED:
        c = load(cdist + offsets(partner, sizes, c_strides), (partner < end) & in_rows)
    return others, g, c


@triton.jit
def _by_partner(values: tl.tensor, like: tl.tensor, OF_PAIRS: tl.constexpr) -> tl.tuple:
    """One of `_load_step`'s tiles, as the sums `like` meet it: one partner of each slice a time.

    The order of the partners is the one in which the larger tile needs no exchange between threads.
    """
    slices: tl.constexpr = like.shape[2]
    unroll: tl.constexpr = values.shape[0] // slices
    if like.shape[3] == 1:
        values = tl.permute(tl.reshape(values, (slices, unroll, values.shape[1])), (1, 0, 2))
    else:
        values = tl.reshape(values, (unroll, slices, values.shape[1]))
    if OF_PAIRS:
        operand = tl.permute(values, (0, 2, 1))[:, None, :, :, None]
    else:
        values = tl.reshape(values, (unroll, slices, like.shape[3], like.shape[0]))
        operand = tl.permute(values, (0, 3, 1, 2))[:, :, None, :, :]
    return unrolled(operand, like)


@triton.jit
def _quick_sums(
    points: tl.tensor,
    sources: tl.tuple,
    steps: tl.tuple,
    zero: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
    UNROLL: tl.constexpr,
    RUN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The gradient's tile, and whether it has to be found again."""
    count: tl.constexpr = UNROLL * zero.shape[2]
    points = quick_points(points, ORDER)
    total, run = zero, zero
    loaded = _load_step(sources, steps[0], count, ORDER)
    spoiled = zeros_for(sources[0], loaded[2].shape)
    for first in range(steps[0], steps[1], RUN // UNROLL):
        for step in range(first, tl.minimum(first + RUN // UNROLL, steps[1])):
            others, g, c = loaded
            weight, extra = pair_factors(g, c, ORDER)
            if ORDER == INF:  # A NaN maximum equals no difference, so no term would show it.
                spoiled = tl.fma(c, 0.0, spoiled)
            # The next step's values arrive while this one's are in use.
            loaded = _load_step(sources, step + 1, count, ORDER)
            others = _by_partner(quick_points(others, ORDER), zero, OF_PAIRS=False)
            weights = _by_partner(weight, zero, OF_PAIRS=True)
            extras = _by_partner(extra, zero, OF_PAIRS=True)
            for k in tl.static_range(UNROLL):
                run = add_quick_terms(run, points - others[k], weights[k], extras[k], p, ORDER)
        total, run = carry(total, run)
    gradient = quick_total(_join_slices(total), ORDER)
    again = tl.max(tl.where(tl.abs(gradient) < INF, 0, 1))
    if ORDER == INF:
        again |= tl.max(tl.where(spoiled == 0, 0, 1))
    return gradient, again


@triton.jit
def _careful_sums(
    points: tl.tensor,
    sources: tl.tuple,
    steps: tl.tuple,
    zero: tl.tensor,
    p: tl.tensor,
    ORDER: tl.constexpr,
) -> tl.tensor:
    total, lost = zero, zero
    for step in range(steps[0], steps[1]):
        others, g, c = _load_step(sources, step, zero.shape[2], ORDER)
        d = points - _by_partner(others, zero, OF_PAIRS=False)[0]
        g, c = tl.trans(g)[None, :, :, None], tl.trans(c)[None, :, :, None]
        total, lost = carry(total, lost + careful_terms(g, c, d, p, ORDER))
    return _join_slices(total)


@triton.jit
def _join_slices(sums: tl.tensor) -> tl.tensor:
    """The gradient's tile (rows, width)."""
    width: tl.constexpr = sums.shape[0] * sums.shape[3]
    by_slice = tl.permute(sums, (2, 1, 3, 0))
    return tree_sum(tl.reshape(by_slice, (sums.shape[2], sums.shape[1], width)))


@triton.jit
def _backward(
    first_program: tl.tensor,
    grad: tl.tensor,
    x1: tl.tensor,
    x2: tl.tensor,
    cdist: tl.tensor,
    sums: tl.tensor,
    x1_strides: tl.tuple,
    x2_coordinate_stride: tl.tensor,
    grad_row_stride: tl.tensor,
    cdist_row_stride: tl.tensor,
    sum_strides: tl.tuple,
    batch_sizes: tl.tuple,
    x1_batch_strides: tl.tuple,
    x2_batch_strides: tl.tuple,
    grad_batch_strides: tl.tuple,
    cdist_batch_strides: tl.tuple,
    sum_batch_strides: tl.tuple,
    partner_sizes: tl.tuple,
    x2_partner_strides: tl.tuple,
    grad_partner_strides: tl.tuple,
    cdist_partner_strides: tl.tuple,
    rows: tl.tensor,
    partners: tl.tensor,
    width: tl.tensor,
    steps_in_share: tl.tensor,
    grid: tl.tuple,
    p: tl.float64,
    ORDER: tl.constexpr,
    CHUNKS: tl.constexpr,
    ROWS: tl.constexpr,
    SLICES: tl.constexpr,
    LANES: tl.constexpr,
    UNROLL: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    program = program_number(first_program)
    coordinate = block_indices(program % grid[0], CHUNKS * LANES)[None, :]
    row = block_indices(program // grid[0] % grid[1], ROWS)
    batch = program // grid[0] // grid[1] % grid[2]
    share = (program // grid[0] // grid[1] // grid[2]).to(tl.int64)

    mask = (row < rows)[:, None] & (coordinate < width)
    x1 += offsets(batch, batch_sizes, x1_batch_strides)
    points = load(x1 + row[:, None] * x1_strides[0] + coordinate * x1_strides[1], mask)
    points = tl.permute(tl.reshape(points, (ROWS, LANES, CHUNKS)), (2, 0, 1))[:, :, None, :]
    x2 += offsets(batch, batch_sizes, x2_batch_strides) + coordinate * x2_coordinate_stride
    grad += offsets(batch, batch_sizes, grad_batch_strides) + row[None, :] * grad_row_stride
    cdist += offsets(batch, batch_sizes, cdist_batch_strides) + row[None, :] * cdist_row_stride

    first, last = share * steps_in_share, (share + 1) * steps_in_share
    end = tl.minimum(last * (UNROLL * SLICES), partners)
    layout = (partner_sizes, x2_partner_strides, grad_partner_strides, cdist_partner_strides)
    sources = (x2, coordinate < width, grad, cdist, (row < rows)[None, :], end, layout)
    zero = zeros_for(x1, (CHUNKS, ROWS, SLICES, LANES))
    order = tl.full((), p, zero.dtype)

    total, again = _quick_sums(points, sources, (first, last), zero, order, ORDER, UNROLL, RUN)
    if ORDER != SQUARED and again:  # A square's terms have only one form.
        total = _careful_sums(points, sources, (first * UNROLL, last * UNROLL), zero, order, ORDER)

    sums += offsets(batch, batch_sizes, sum_batch_strides) + share * sum_strides[0]
    store(sums + row[:, None] * sum_strides[1] + coordinate * sum_strides[2], total, mask)
