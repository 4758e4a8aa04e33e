"""Sums over a walk's columns, several for each row: its coordinates' gradients, or its channels.

They are taken a panel at a time. A single panel stays in registers. Several wait in the program's
own part of a tensor between tiles, so that no tile is measured twice however many there are. That
tensor is (shares, batch, values, rows), and with several panels then holds as much again of what
the additions lost.
"""

import torch
import triton
import triton.language as tl

from gradkit._triton.cdist_terms import careful_terms
from gradkit._triton.layout import WARP, block_for, block_indices, ceil_div
from gradkit._triton.powers import SQUARED
from gradkit._triton.storage import compute_dtype, load, zeros_for
from gradkit._triton.summation import carry, plan_addition, tree_sum
from gradkit._triton.unrolling import unrolled

_PANEL = 4
_THREADS = tl.constexpr(WARP)
# A walk takes no more shares than this many sums allow.
_MOST_SUMS = 2**22


def least_share(columns: int, out: torch.Tensor) -> int:
    """For `plan_walk`."""
    return ceil_div(columns, max(1, _MOST_SUMS // max(1, out.numel())))


def panel_for(values: int) -> tuple[int, bool]:
    """The panel's size, and whether it is the only one."""
    return block_for(values, _PANEL), values <= _PANEL


class WalkSums:
    """The tensor in which a walk leaves the sums of `out` (..., rows, values), and their adding."""

    def __init__(self, out: torch.Tensor, shares: int) -> None:
        self.count = shares * out.numel()
        self.size = self.count * (1 if out.shape[-1] <= _PANEL else 2)
        self.add = plan_addition(out.mT, shares)

    def allocate(self, out: torch.Tensor) -> torch.Tensor:
        return out.new_empty(self.size, dtype=compute_dtype(out.dtype))


@triton.jit
def no_sums(like: tl.tensor, PANEL: tl.constexpr, ROWS: tl.constexpr) -> tl.tuple:
    return zeros_for(like, (PANEL, ROWS)), zeros_for(like, (PANEL, ROWS))


@triton.jit
def _by_column(pairs: tl.tensor, like: tl.tensor) -> tl.tuple:
    """A tile (columns, rows), as the sums `like` meet it: one column of each slice a time."""
    slices: tl.constexpr = like.shape[2]
    pairs = tl.reshape(pairs, (pairs.shape[0] // slices, slices, pairs.shape[1]))
    return unrolled(pairs[:, None, None, :, :], like)


@triton.jit
def _panel_sums(
    value: tl.tensor, values: tl.tensor, columns: tl.tuple, gradient: tl.tuple, ORDER: tl.constexpr
) -> tl.tensor:
    """One tile's sums (panel, rows). Where rows are few, slices of threads share their columns."""
    weights, others, stride, in_columns = columns
    slices: tl.constexpr = _THREADS // weights.shape[1]
    run = zeros_for(others, (1, value.shape[0], slices, weights.shape[1]))
    in_panel = value < values
    loaded = load(
        others[:, None] + value[None, :] * stride, in_columns[:, None] & in_panel[None, :]
    )
    loaded = tl.reshape(loaded, (weights.shape[0] // slices, slices, value.shape[0]))
    theirs = unrolled(tl.permute(loaded, (0, 2, 1))[:, None, :, :, None], run)
    g = _by_column(weights, run)
    if gradient is None:
        for k in tl.static_range(len(g)):
            run = tl.fma(g[k], theirs[k], run)
    else:
        distances, p, points, own_stride, in_rows = gradient
        at = points[None, :] + value[:, None] * own_stride
        own = load(at, in_panel[:, None] & in_rows[None, :])[None, :, None, :]
        c = _by_column(distances, run)
        for k in tl.static_range(len(g)):
            if ORDER == SQUARED:
                run = tl.fma(g[k], own - theirs[k], run)
            else:
                run += careful_terms(g[k], c[k], own - theirs[k], p, ORDER)
        # A row that takes no part gets 0, whatever the columns hold.
        run = tl.where(in_rows[None, None, None, :], 2 * run if ORDER == SQUARED else run, 0)
    run = tl.reshape(run, run.shape[1:])
    return tree_sum(tl.permute(run, (1, 0, 2)))


@triton.jit
def add_tile(
    held: tl.tuple,
    target: tl.tuple,
    is_first: tl.tensor,
    columns: tl.tuple,
    gradient: tl.tuple,
    ORDER: tl.constexpr,
    ONE_PANEL: tl.constexpr,
) -> tl.tuple:
    """Add the pairs' weights times the columns' values, or with `gradient` cdist's terms.

    `held` begins as `no_sums`. `target` is from `target_of`. `columns` holds the weights, and the
    columns' pointers, their values' stride and which of them exist. `gradient` holds the distances,
    p, and the same three of the rows.
    """
    sums, rows, has_sums, values, count = target
    panel: tl.constexpr = held[0].shape[0]
    if ONE_PANEL:
        run = _panel_sums(block_indices(0, panel), values, columns, gradient, ORDER)
        held = carry(held[0], held[1] + run)
    else:
        for block in range(0, (values + (panel - 1)) // panel):
            value = block_indices(block, panel)
            place, mask = value[:, None] * rows, (value < values)[:, None] & has_sums
            is_begun = (value < tl.where(is_first, 0, values))[:, None] & has_sums
            total = tl.load(sums + place, is_begun, other=0)
            lost = tl.load(sums + (place + count), is_begun, other=0)
            total, lost = carry(total, lost + _panel_sums(value, values, columns, gradient, ORDER))
            tl.store(sums + place, total, mask)
            tl.store(sums + (place + count), lost, mask)
        # The compiler may give a sum's next load to another thread than this store.
        tl.debug_barrier()
    return held


@triton.jit
def target_of(
    sums: tl.tensor,
    part: tl.tensor,
    row: tl.tensor,
    rows: tl.tensor,
    values: tl.tensor,
    count: tl.tensor,
) -> tl.tuple:
    """`part` counts through the batches of one share after another. `count` is `WalkSums`'s."""
    return sums + (part * values * rows + row[None, :]), rows, row[None, :] < rows, values, count


@triton.jit
def finish_sums(held: tl.tuple, target: tl.tuple, ONE_PANEL: tl.constexpr) -> None:
    if ONE_PANEL:
        sums, rows, has_sums, values, _ = target
        value = block_indices(0, held[0].shape[0])[:, None]
        tl.store(sums + value * rows, held[0], (value < values) & has_sums)
