"""softmin. A program walks along x2 with a tile of rows, and keeps a running logsumexp for each.

Where rows are too few to fill a GPU, programs take shares of x2, and a second launch joins them.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from gradkit._triton.exponentials import (
    eps_on_device,
    finite_or_zero,
    load_eps,
    power_of,
    softmin_costs,
)
from gradkit._triton.launch import ALL_REGISTERS, Launch, planned, program_number
from gradkit._triton.layout import block_indices, ceil_div, fold, offsets
from gradkit._triton.pair_walk import measure, plan_walk, start_walk, strides_in
from gradkit._triton.powers import p_or_squared
from gradkit._triton.storage import load, store, zeros_for
from gradkit._triton.summation import INF, carry, tree_sum

_JOINED_SHARES = 32
_JOINED_ROWS = 8


def softmin(
    x1: torch.Tensor,
    x2: torch.Tensor,
    bias: torch.Tensor | None,
    eps: Any,
    out: torch.Tensor,
    least: torch.Tensor,
    total: torch.Tensor,
    p: float,
    squared: bool = False,
    unrounded: bool = False,
) -> None:
    eps = eps_on_device("softmin", eps, x1)
    if out.numel() == 0:
        return
    walk, join, shares = _plan(x1, x2, bias, eps, out, least, total, p_or_squared(p, squared))
    if join is None:
        walk(x1, x2, bias, eps, None, out, least, total)
        return
    parts = least.new_empty((shares, *out.shape, 2))
    walk(x1, x2, bias, eps, parts, out, least, total)
    join(eps, parts, out, least, total)


@planned
def _plan(
    x1: torch.Tensor,
    x2: torch.Tensor,
    bias: torch.Tensor | None,
    eps: torch.Tensor,
    out: torch.Tensor,
    least: torch.Tensor,
    total: torch.Tensor,
    p: float,
) -> tuple[Launch, Launch | None, int]:
    """The walk, the launch that joins its shares if there are several, and their number."""
    batch, rows = tuple(out.shape[:-1]), out.shape[-1]
    walk = plan_walk(x1, x2, batch, p)
    of_eps, of_bias = strides_in(batch, eps, 0), strides_in(batch, bias, 1)
    of_results = [result.stride()[:-1] for result in (out, least, total)]
    row_strides = tuple(result.stride(-1) for result in (out, least, total))
    first = Launch(
        _softmins,
        walk.programs,
        *walk.arguments(of_bias[:-1], of_eps, *of_results),
        *(of_bias[-1], row_strides),
        **walk.constants,
        maxnreg=ALL_REGISTERS,
        debug=True,
    )
    if walk.shares == 1:
        return first, None, 1
    sizes, *strides = fold(batch, of_eps, *of_results)
    tiles = ceil_div(rows, _JOINED_ROWS)
    join = Launch(
        _join,
        tiles * (out.numel() // rows),
        *(sizes, tuple(strides), row_strides, rows, tiles, out.numel(), walk.shares),
        SHARES=_JOINED_SHARES,
        ROWS=_JOINED_ROWS,
    )
    return first, join, walk.shares


@triton.jit
def _no_terms(like: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """Each row's least cost, the cost that its powers are taken from, their total and its loss."""
    zero = zeros_for(like, (ROWS,))
    return zero + INF, zero + INF, zero, zero


@triton.jit
def _add_terms(sums: tl.tuple, costs: tl.tensor, factors: tl.tensor, scale: tl.tensor) -> tl.tuple:
    """The base follows the least cost only by factors of 2 or more.

    Each move rounds the total, so there must be few during a term's life, however the costs fall.
    """
    least, base, total, lost = sums
    least = tl.minimum(least, tl.min(tl.where(costs < INF, costs, INF), 0))
    moves = (base - least) * scale > 1
    shrink = tl.where(moves, power_of(least - base, scale), 1)
    base = tl.where(moves, least, base)
    powers = power_of(finite_or_zero(base)[None, :] - costs, scale)
    if factors is not None:
        powers *= factors
    total, lost = carry(total * shrink, lost * shrink + tree_sum(powers))
    return least, base, total, lost


@triton.jit
def _least_and_total(sums: tl.tuple, scale: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    least, base, total, _ = sums
    return least, total * power_of(finite_or_zero(least) - base, scale)


@triton.jit
def _store_results(
    results: tl.tuple,
    row: tl.tensor,
    rows: tl.tensor,
    row_strides: tl.tuple,
    least: tl.tensor,
    total: tl.tensor,
    eps: tl.tensor,
) -> None:
    value = least.to(tl.float64) - eps.to(tl.float64) * tl.log(total.to(tl.float64))
    store(results[0] + row * row_strides[0], value.to(least.dtype), row < rows)
    tl.store(results[1] + row * row_strides[1], least, row < rows)
    tl.store(results[2] + row * row_strides[2], total, row < rows)


@triton.jit
def _softmins(
    first_program: tl.tensor,
    x1: tl.tensor,
    x2: tl.tensor,
    bias: tl.tensor,
    eps: tl.tensor,
    parts: tl.tensor,
    out: tl.tensor,
    least_out: tl.tensor,
    total_out: tl.tensor,
    layout: tl.tuple,
    batch_sizes: tl.tuple,
    batch_strides: tl.tuple,
    p: tl.float64,
    bias_stride: tl.tensor,
    row_strides: tl.tuple,
    ORDER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
) -> None:
    row, batch, share, start, end, clouds = start_walk(
        program_number(first_program), x1, x2, layout, batch_sizes, batch_strides, ROWS
    )
    rows, batches = layout[0][0], layout[3][1]
    if bias is not None:
        bias += offsets(batch, batch_sizes, batch_strides[2])
    epsilon, scale = load_eps(eps + offsets(batch, batch_sizes, batch_strides[3]), x1)

    sums = _no_terms(x1, ROWS)
    for first in range(start, end, COLUMNS):
        column = first + block_indices(0, COLUMNS)
        in_columns, biases = column < end, zeros_for(x1, (COLUMNS,))
        if bias is not None:
            biases = load(bias + column * bias_stride, in_columns)
            in_columns &= biases != -INF
        found = measure(clouds, row < rows, column, in_columns, p, ORDER, UNROLL, ONE_STEP)
        costs = softmin_costs(found, biases[:, None], epsilon, in_columns[:, None])
        sums = _add_terms(sums, costs, None, scale)

    least, total = _least_and_total(sums, scale)
    if parts is None:
        out += offsets(batch, batch_sizes, batch_strides[4])
        least_out += offsets(batch, batch_sizes, batch_strides[5])
        total_out += offsets(batch, batch_sizes, batch_strides[6])
        _store_results((out, least_out, total_out), row, rows, row_strides, least, total, epsilon)
    else:
        place = 2 * ((share * batches + batch) * rows + row)
        tl.store(parts + place, least, row < rows)
        tl.store(parts + (place + 1), total, row < rows)


@triton.jit
def _join(
    first_program: tl.tensor,
    eps: tl.tensor,
    parts: tl.tensor,
    out: tl.tensor,
    least_out: tl.tensor,
    total_out: tl.tensor,
    batch_sizes: tl.tuple,
    batch_strides: tl.tuple,
    row_strides: tl.tuple,
    rows: tl.tensor,
    tiles: tl.tensor,
    count: tl.tensor,
    shares: tl.tensor,
    SHARES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    program = program_number(first_program)
    row, batch = block_indices(program % tiles, ROWS), program // tiles
    epsilon, scale = load_eps(eps + offsets(batch, batch_sizes, batch_strides[0]), parts)
    sums = _no_terms(parts, ROWS)
    for block in range(0, (shares + (SHARES - 1)) // SHARES):
        share = block_indices(block, SHARES)[:, None]
        place = 2 * (share * count + batch * rows + row[None, :])
        exists = (share < shares) & (row < rows)[None, :]
        costs = tl.load(parts + place, exists, other=INF)
        sums = _add_terms(sums, costs, tl.load(parts + (place + 1), exists, other=0), scale)

    least, total = _least_and_total(sums, scale)
    out += offsets(batch, batch_sizes, batch_strides[1])
    least_out += offsets(batch, batch_sizes, batch_strides[2])
    total_out += offsets(batch, batch_sizes, batch_strides[3])
    _store_results((out, least_out, total_out), row, rows, row_strides, least, total, epsilon)
