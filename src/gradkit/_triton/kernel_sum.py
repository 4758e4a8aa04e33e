"""kernel_sum. A program walks along x2 with a tile of rows, and adds up all of their channels."""

from typing import Any

import torch
import triton
import triton.language as tl

from gradkit._triton.exponentials import eps_on_device, load_eps, power_of
from gradkit._triton.facts import one_or_multiple
from gradkit._triton.launch import ALL_REGISTERS, Launch, planned, program_number
from gradkit._triton.layout import block_indices, offsets
from gradkit._triton.pair_walk import measure, plan_walk, start_walk, strides_in
from gradkit._triton.powers import p_or_squared
from gradkit._triton.walk_sums import (
    WalkSums,
    add_tile,
    finish_sums,
    least_share,
    no_sums,
    panel_for,
    target_of,
)


def kernel_sum(
    x1: torch.Tensor,
    x2: torch.Tensor,
    v: torch.Tensor,
    eps: Any,
    out: torch.Tensor,
    p: float,
    squared: bool = False,
    unrounded: bool = False,
) -> None:
    add_powers(x1, x2, v, eps_on_device("kernel_sum", eps, x1), out, p_or_squared(p, squared))


def add_powers(
    x1: torch.Tensor,
    x2: torch.Tensor,
    v: torch.Tensor,
    eps: torch.Tensor,
    out: torch.Tensor,
    p: float,
) -> None:
    if out.numel() == 0 or x2.shape[-2] == 0:
        out.zero_()
        return
    walk, sums = _plan(x1, x2, v, eps, out, p)
    partials = sums.allocate(out)
    walk(x1, x2, v, eps, partials)
    sums.add(partials, out)


@planned
def _plan(
    x1: torch.Tensor,
    x2: torch.Tensor,
    v: torch.Tensor,
    eps: torch.Tensor,
    out: torch.Tensor,
    p: float,
) -> tuple[Launch, WalkSums]:
    batch, channels = tuple(out.shape[:-2]), out.shape[-1]
    walk = plan_walk(x1, x2, batch, p, least_share(x2.shape[-2], out))
    sums, of_v = WalkSums(out, walk.shares), strides_in(batch, v, 2)
    panel, one_panel = panel_for(channels)
    launch = Launch(
        _kernel_sums,
        walk.programs,
        *walk.arguments(of_v[:-2], strides_in(batch, eps, 0)),
        *((of_v[-2], one_or_multiple(of_v[-1])), channels, sums.count),
        **walk.constants,
        PANEL=panel,
        ONE_PANEL=one_panel,
        maxnreg=ALL_REGISTERS,
        debug=True,
    )
    return launch, sums


@triton.jit
def _kernel_sums(
    first_program: tl.tensor,
    x1: tl.tensor,
    x2: tl.tensor,
    v: tl.tensor,
    eps: tl.tensor,
    sums: tl.tensor,
    layout: tl.tuple,
    batch_sizes: tl.tuple,
    batch_strides: tl.tuple,
    p: tl.float64,
    v_strides: tl.tuple,
    channels: tl.tensor,
    sum_count: tl.tensor,
    ORDER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
    PANEL: tl.constexpr,
    ONE_PANEL: tl.constexpr,
) -> None:
    row, batch, share, start, end, clouds = start_walk(
        program_number(first_program), x1, x2, layout, batch_sizes, batch_strides, ROWS
    )
    rows, batches = layout[0][0], layout[3][1]
    v += offsets(batch, batch_sizes, batch_strides[2])
    scale = load_eps(eps + offsets(batch, batch_sizes, batch_strides[3]), x1)[1]
    target = target_of(sums, share * batches + batch, row, rows, channels, sum_count)
    held = no_sums(x1, PANEL, ROWS)
    for first in range(start, end, COLUMNS):
        column = first + block_indices(0, COLUMNS)
        found = measure(clouds, row < rows, column, column < end, p, ORDER, UNROLL, ONE_STEP)
        columns = (power_of(found, -scale), v + column * v_strides[0], v_strides[1], column < end)
        held = add_tile(held, target, start == first, columns, None, ORDER, ONE_PANEL)
    finish_sums(held, target, ONE_PANEL)
