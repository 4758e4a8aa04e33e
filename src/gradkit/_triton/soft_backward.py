"""The gradients of softmin and kernel_sum. Each cloud's takes a walk of its own.

A walk measures its tiles again, works out the distances' gradients, and adds cdist's terms for its
rows. These are x2's points in the swapped walk, which also gives softmin's bias its gradient. That
of v is a kernel_sum the other way round, and that of eps comes with the first walk.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from gradkit._triton.exponentials import (
    LN2,
    eps_on_device,
    finite_or_zero,
    load_eps,
    power_of,
    softmin_costs,
)
from gradkit._triton.facts import one_or_multiple
from gradkit._triton.kernel_sum import add_powers
from gradkit._triton.launch import ALL_REGISTERS, Launch, planned, program_number
from gradkit._triton.layout import block_indices, offsets
from gradkit._triton.pair_walk import measure, plan_walk, products, start_walk, strides_in
from gradkit._triton.powers import log2_parts, p_or_squared, register_cost, rounded_order
from gradkit._triton.storage import load, zeros_for
from gradkit._triton.summation import INF, carry, plan_addition, tree_sum
from gradkit._triton.walk_sums import (
    WalkSums,
    add_tile,
    finish_sums,
    least_share,
    no_sums,
    panel_for,
    target_of,
)


class _Plan(NamedTuple):
    walk: Launch
    # For the points' gradient, the bias's and eps's: how many sums the walk leaves, and what adds
    # them. None if it is not wanted.
    sums: list[tuple[int, Launch] | None]


def softmin_backward(
    x1: Tensor,
    x2: Tensor,
    bias: Tensor,
    eps: Any,
    grad: Tensor,
    least: Tensor,
    total: Tensor,
    x1_grad: Tensor,
    x2_grad: Tensor,
    bias_grad: Tensor,
    eps_grad: Tensor,
    p: float,
    *flags: bool,
) -> None:
    eps = eps_on_device("softmin_backward", eps, x1)
    p, wanted = _wanted(grad, x2, (x1_grad, x2_grad, bias_grad, eps_grad), p, *flags)
    _walks((x1, x2, bias, eps, grad, least, total), *wanted, p)


def kernel_sum_backward(
    x1: Tensor,
    x2: Tensor,
    v: Tensor,
    eps: Any,
    grad: Tensor,
    x1_grad: Tensor,
    x2_grad: Tensor,
    v_grad: Tensor,
    eps_grad: Tensor,
    p: float,
    *flags: bool,
) -> None:
    eps = eps_on_device("kernel_sum_backward", eps, x1)
    p, wanted = _wanted(grad, x2, (x1_grad, x2_grad, v_grad, eps_grad), p, *flags)
    _walks((x1, x2, v, eps, grad, None, None), wanted[0], wanted[1], None, wanted[3], p)
    if wanted[2] is not None:
        add_powers(x2, x1, grad, eps, v_grad, p)


def _wanted(
    grad: Tensor,
    x2: Tensor,
    gradients: tuple[Tensor, ...],
    p: float,
    squared: bool = False,
    of_x1: bool = False,
    of_x2: bool = False,
    of_weights: bool = False,
    of_eps: bool = False,
) -> tuple[float, tuple[Tensor | None, Tensor | None, Tensor | None, Tensor | None]]:
    """`p_or_squared`, and the gradients that have terms to add. The others are set to zero."""
    p = p_or_squared(p, squared)
    has_pairs = grad.numel() > 0 and x2.shape[-2] > 0
    moves = x2.shape[-1] > 0 and rounded_order(p, x2)[0] != 0

    def kept(gradient: Tensor, is_wanted: bool) -> Tensor | None:
        if is_wanted and has_pairs:
            return gradient
        gradient.zero_()
        return None

    flags = of_x1 and moves, of_x2 and moves, of_weights, of_eps
    first, second, third, fourth = map(kept, gradients, flags)
    return p, (first, second, third, fourth)


def _walks(
    inputs: tuple[Any, ...],
    x1_grad: Tensor | None,
    x2_grad: Tensor | None,
    bias_grad: Tensor | None,
    eps_grad: Tensor | None,
    p: float,
) -> None:
    if x2_grad is not None or bias_grad is not None:
        _walk(inputs, (x2_grad, bias_grad, eps_grad), p, swapped=True)
        eps_grad = None
    if x1_grad is not None or eps_grad is not None:
        _walk(inputs, (x1_grad, None, eps_grad), p, swapped=False)


def _walk(
    inputs: tuple[Any, ...], gradients: tuple[Tensor | None, ...], p: float, swapped: bool
) -> None:
    x1, x2, weights, eps, *of_x1 = inputs
    operands = *((x2, x1) if swapped else (x1, x2)), weights, *of_x1
    arguments: tuple[Any, ...] = (*operands, eps, *gradients, p, swapped)
    plan = _plan(*arguments)
    partials = [
        None if sums is None or out is None else out.new_empty(sums[0])
        for sums, out in zip(plan.sums, gradients, strict=True)
    ]
    plan.walk(*operands, *partials, eps)
    for sums, found, out in zip(plan.sums, partials, gradients, strict=True):
        if sums is not None:
            sums[1](found, out)


@planned
def _plan(
    points: Tensor,
    others: Tensor,
    weights: Tensor,
    grad: Tensor,
    least: Tensor | None,
    total: Tensor | None,
    eps: Tensor,
    point_grad: Tensor | None,
    bias_grad: Tensor | None,
    eps_grad: Tensor | None,
    p: float,
    swapped: bool,
) -> _Plan:
    batch = tuple(points.shape[:-2])
    least_columns = least_share(others.shape[-2], points)
    walk = plan_walk(points, others, batch, p, least_columns, is_heavy=True)
    own_dims = 2 if least is None else 1
    strides = [strides_in(batch, tensor, own_dims) for tensor in (weights, grad, least, total)]
    channel_strides = [each[-1] if least is None else 0 for each in strides[:2]]
    channels = weights.shape[-1] if least is None else 1
    panel, one_panel = panel_for(points.shape[-1])
    order = walk.constants["ORDER"]
    if not one_panel and (order == math.inf or register_cost(points, order) > 4):
        panel //= 2  # The maximum's comparisons, or float64's logarithms, would spill.
    channel_panel, one_channel_panel = panel_for(channels)

    sums: list[tuple[int, Launch] | None] = [None, None, None]
    if point_grad is not None:
        point_sums = WalkSums(point_grad, walk.shares)
        sums[0] = point_sums.size, point_sums.add
    if bias_grad is not None:
        sums[1] = walk.shares * bias_grad.numel(), plan_addition(bias_grad, walk.shares)
    if eps_grad is not None:
        sums[2] = walk.programs, plan_addition(eps_grad, walk.programs // math.prod(batch))
    launch = Launch(
        _gradients,
        walk.programs,
        *walk.arguments(*(each[: len(batch)] for each in strides), strides_in(batch, eps, 0)),
        tuple(each[len(batch)] for each in strides),
        *(tuple(map(one_or_multiple, channel_strides)), channels, walk.shares * points.numel()),
        **walk.constants,
        PANEL=panel,
        ONE_PANEL=one_panel,
        CHANNELS=channel_panel,
        FEW_CHANNELS=one_channel_panel,
        SWAPPED=swapped,
        maxnreg=ALL_REGISTERS,
        debug=True,
    )
    return _Plan(launch, sums)


@triton.jit
def _of_result_rows(
    sources: tl.tuple, strides: tl.tuple, index: tl.tensor, exists: tl.tensor
) -> tl.tuple:
    """Which of x1's points have a column in softmin, and three values for each.

    They are its gradient over its total, what its costs are taken from, and log2 of the total.
    """
    total = load(sources[3] + index * strides[3], exists)
    exists &= total != 0
    total = tl.where(exists, total, 1)
    share = load(sources[1] + index * strides[1], exists) / total
    whole, fraction = log2_parts(total)
    base = finite_or_zero(load(sources[2] + index * strides[2], exists))
    return exists, share, base, whole + fraction


@triton.jit
def _of_biases(
    sources: tl.tuple, strides: tl.tuple, index: tl.tensor, exists: tl.tensor
) -> tl.tuple:
    """For x2's points in softmin: which are not dropped, and their biases."""
    bias = load(sources[0] + index * strides[0], exists)
    return exists & (bias != -INF), bias


@triton.jit
def _softmin_pairs(
    distances: tl.tensor,
    of_x1: tl.tuple,
    of_x2: tl.tuple,
    eps: tl.tensor,
    scale: tl.tensor,
    X1_AXIS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The distances' gradients, and what eps gets for each: log(weight) less the bias."""
    exists = tl.expand_dims(of_x1[0], 1 - X1_AXIS) & tl.expand_dims(of_x2[0], X1_AXIS)
    bias = tl.expand_dims(of_x2[1], X1_AXIS)
    gap = tl.expand_dims(of_x1[2], 1 - X1_AXIS) - softmin_costs(distances, bias, eps, exists)
    g = tl.where(exists, power_of(gap, scale) * tl.expand_dims(of_x1[1], 1 - X1_AXIS), 0)
    logarithm = gap * scale - tl.expand_dims(of_x1[3], 1 - X1_AXIS)
    return g, tl.fma(logarithm, tl.full((), LN2, g.dtype), -bias)


@triton.jit
def _gradients(
    first_program: tl.tensor,
    points: tl.tensor,
    others: tl.tensor,
    weights: tl.tensor,
    grad: tl.tensor,
    least: tl.tensor,
    total: tl.tensor,
    point_sums: tl.tensor,
    bias_sums: tl.tensor,
    eps_sums: tl.tensor,
    eps: tl.tensor,
    layout: tl.tuple,
    batch_sizes: tl.tuple,
    batch_strides: tl.tuple,
    p: tl.float64,
    strides: tl.tuple,
    channel_strides: tl.tuple,
    channels: tl.tensor,
    sum_count: tl.tensor,
    ORDER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
    PANEL: tl.constexpr,
    ONE_PANEL: tl.constexpr,
    CHANNELS: tl.constexpr,
    FEW_CHANNELS: tl.constexpr,
    SWAPPED: tl.constexpr,
) -> None:
    """`least` and `total` are None for kernel_sum.

    `strides` lead from one point's weights, grad, least and total to the next one's.
    """
    program = program_number(first_program)
    row, batch, share, start, end, clouds = start_walk(
        program, points, others, layout, batch_sizes, batch_strides, ROWS
    )
    rows, grid = layout[0][0], layout[3]
    own, theirs, point_strides, width = clouds
    part, in_rows = share * grid[1] + batch, row < rows
    epsilon, scale = load_eps(eps + offsets(batch, batch_sizes, batch_strides[6]), points)
    order = tl.full((), p, scale.dtype)
    weights += offsets(batch, batch_sizes, batch_strides[2])
    grad += offsets(batch, batch_sizes, batch_strides[3])
    if least is None:
        slope = (-1 / epsilon.to(tl.float64)).to(scale.dtype)
    else:
        least += offsets(batch, batch_sizes, batch_strides[4])
        total += offsets(batch, batch_sizes, batch_strides[5])
        sources = (weights, grad, least, total)
        if SWAPPED:
            of_rows = _of_biases(sources, strides, row, in_rows)
        else:
            of_rows = _of_result_rows(sources, strides, row, in_rows)
        in_rows = of_rows[0]
    if point_sums is not None:
        target = target_of(point_sums, part, row, rows, width, sum_count)

    held = no_sums(points, PANEL, ROWS)
    zero = zeros_for(points, (ROWS,))
    for_bias, for_eps = (zero, zero), (zero, zero)
    for first in range(start, end, COLUMNS):
        column = first + block_indices(0, COLUMNS)
        in_columns = column < end
        if least is not None:
            if SWAPPED:
                of_columns = _of_result_rows(sources, strides, column, in_columns)
            else:
                of_columns = _of_biases(sources, strides, column, in_columns)
            in_columns = of_columns[0]
        c = measure(clouds, in_rows, column, in_columns, p, ORDER, UNROLL, ONE_STEP)
        if least is None:
            of_v = (weights + (row if SWAPPED else column) * strides[0], channel_strides[0])
            of_grad = (grad + (column if SWAPPED else row) * strides[1], channel_strides[1])
            dots = products(
                of_v if SWAPPED else of_grad,
                in_rows,
                of_grad if SWAPPED else of_v,
                in_columns,
                channels,
                CHANNELS,
                FEW_CHANNELS,
            )
            g = power_of(c, -scale) * dots * slope
            g, slopes = tl.where(in_columns[:, None] & in_rows[None, :], g, 0), c * slope
        elif SWAPPED:
            g, slopes = _softmin_pairs(c, of_columns, of_rows, epsilon, scale, 0)
        else:
            g, slopes = _softmin_pairs(c, of_rows, of_columns, epsilon, scale, 1)

        if bias_sums is not None:
            for_bias = carry(for_bias[0], for_bias[1] + tree_sum(g))
        if eps_sums is not None:
            for_eps = carry(for_eps[0], for_eps[1] + tree_sum(tl.where(g == 0, 0, g * slopes)))
        if point_sums is not None:
            columns = (g, theirs + column * point_strides[1][0], point_strides[1][1], in_columns)
            gradient = (c, order, own, point_strides[0][1], in_rows)
            held = add_tile(held, target, start == first, columns, gradient, ORDER, ONE_PANEL)

    if point_sums is not None:
        finish_sums(held, target, ONE_PANEL)
    if bias_sums is not None:
        tl.store(bias_sums + (part * rows + row), 0 - epsilon * for_bias[0], row < rows)
    if eps_sums is not None:
        place = (share * grid[0] + program % grid[0]) * grid[1] + batch + block_indices(0, 1)
        tl.store(eps_sums + place, tree_sum(for_eps[0][:, None]))
