"""The gates and their gradients. The packed operators are the two-tensor ones on halves."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from gradkit._gate import PLAIN_SILU, Gate
from gradkit._triton.activations import clamped, plain_silu, weight_and_slope
from gradkit._triton.facts import common_unit, marked_strides, multiple, whole_unit
from gradkit._triton.launch import Launch, planned, program_number
from gradkit._triton.layout import (
    WARP,
    Ints,
    block_for,
    block_indices,
    ceil_div,
    fold,
    offsets,
    pick,
)
from gradkit._triton.storage import load, store

# Always a whole tile, of 16 bytes or more for each thread. In a smaller one several threads would
# hold the same element, and one could read it after another had replaced it in place.
_TILE = 1024
_WARPS = 4


def swiglu(x: torch.Tensor, out: torch.Tensor, dim: int) -> None:
    _map(PLAIN_SILU, out, *x.chunk(2, dim))


def swiglu_grad(y_grad: torch.Tensor, x: torch.Tensor, out: torch.Tensor, dim: int) -> None:
    _map(PLAIN_SILU, *out.chunk(2, dim), y_grad, *x.chunk(2, dim))


def silu_mul(gate: torch.Tensor, up: torch.Tensor, out: torch.Tensor) -> None:
    _map(PLAIN_SILU, out, gate, up)


def silu_mul_grad(*tensors: torch.Tensor) -> None:
    gated_mul_grad(*tensors, *PLAIN_SILU)


def gated(x: torch.Tensor, out: torch.Tensor, dim: int, *rest: Any) -> None:
    _map(rest[:4], out, *_halves(x, dim, *rest[4:]), adjacent=any(rest[4:]) and x.stride(dim) == 1)


def gated_grad(
    y_grad: torch.Tensor, x: torch.Tensor, out: torch.Tensor, dim: int, *rest: Any
) -> None:
    adjacent = any(rest[4:]) and x.stride(dim) == out.stride(dim) == 1
    _map(
        rest[:4],
        *_halves(out, dim, *rest[4:]),
        y_grad,
        *_halves(x, dim, *rest[4:]),
        adjacent=adjacent,
    )


def gated_mul(gate: torch.Tensor, up: torch.Tensor, out: torch.Tensor, *kind: Any) -> None:
    _map(kind, out, gate, up)


def gated_mul_grad(*arguments: Any) -> None:
    y_grad, gate, up, gate_grad, up_grad = arguments[:5]
    _map(arguments[5:], gate_grad, up_grad, y_grad, gate, up)


def _halves(x: torch.Tensor, dim: int, interleaved: bool = False) -> tuple[torch.Tensor, ...]:
    if not interleaved:
        return x.chunk(2, dim)
    dim %= x.ndim
    return x.view(*x.shape[:dim], x.shape[dim] // 2, 2, *x.shape[dim + 1 :]).unbind(dim + 1)


def _map(kind: Gate, *tensors: torch.Tensor, adjacent: bool = False) -> None:
    """`adjacent` says that each up follows its gate in memory, as do their gradients."""
    _plan(*tensors, kind, adjacent)(*tensors)


@planned
def _plan(*arguments: Any) -> Launch:
    """The results come first: one for the forward, and two for the gradient. Then as `_map`."""
    *tensors, kind, adjacent = arguments
    columns, (sizes, *strides) = _layout(tensors[0].shape, *(each.stride() for each in tensors))
    height, rows = math.prod(sizes[1:]), _TILE // columns
    halves = (1, 2) if len(tensors) == 3 else (0, 1, 3, 4)
    paired = adjacent and all(strides[half][0] == 2 for half in halves)
    if paired:  # Both halves are then one dense tile of twice the width.
        for half in halves:
            strides[half] = (1, *strides[half][1:])
    # A tensor is read in vectors along the columns, or else down the rows.
    along = [stride for steps in strides if steps[0] == 1 for stride in steps[1:]]
    down = [s for steps in strides if steps[0] > 1 and steps[1] == 1 for s in steps if s != 1]
    unit = common_unit(tensors[0], sizes[0], *along)
    row_unit = whole_unit(tensors[0], sizes[1], *down) if down else 1
    return Launch(
        _forward if len(tensors) == 3 else _backward,
        ceil_div(height, rows) * ceil_div(sizes[0], columns),
        multiple(height, row_unit),
        (multiple(sizes[0], unit), multiple(sizes[1], row_unit), *sizes[2:]),
        *(marked_strides(steps, unit if steps[0] == 1 else row_unit) for steps in strides),
        *kind[1:],
        ACTIVATION=None if kind == PLAIN_SILU else kind[0],
        PAIRED=paired,
        ROWS=rows,
        COLUMNS=columns,
        num_warps=_WARPS,
    )


def _layout(shape: Ints, *strides: Ints) -> tuple[int, tuple[Ints, ...]]:
    """The tile's width, and the sizes and strides, in which axis 0 is columns and the rest rows.

    Columns follow the first tensor's memory. If another's runs a different way, rows follow that.
    """
    order = sorted(range(len(shape)), key=lambda axis: -strides[0][axis])
    sizes, *folded = fold(pick(shape, order), *(pick(steps, order) for steps in strides))
    if len(sizes) == 1:
        return _TILE, ((*sizes, 1), *((*steps, 0) for steps in folded))
    for steps in folded:
        if steps[0] > 1 and 1 in steps:
            across = steps.index(1)
            order = [0, across, *(axis for axis in range(1, len(sizes)) if axis != across)]
            return block_for(sizes[0], WARP), tuple(pick(axes, order) for axes in (sizes, *folded))
    return block_for(sizes[0], _TILE), (sizes, *folded)


@triton.jit
def _tile(
    first_program: tl.tensor,
    height: tl.tensor,
    sizes: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tuple[tl.tensor, tl.tensor], tl.tensor]:
    """This program's rows and columns, and which of their elements exist."""
    program = program_number(first_program)
    across = (tl.cast(sizes[0], tl.int64) + (COLUMNS - 1)) // COLUMNS
    row = block_indices(program // across, ROWS)[:, None]
    column = block_indices(program % across, COLUMNS)[None, :]
    return (row, column), (row < height) & (column < sizes[0])


@triton.jit
def _at(tile: tl.tuple, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    return offsets(tile[0], sizes[1:], strides[1:]) + tile[1] * strides[0]


@triton.jit
def _pairs(
    first_program: tl.tensor,
    height: tl.tensor,
    sizes: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tuple[tl.tensor, tl.tensor], tl.tensor]:
    """`_tile` for a tensor with two elements in each column."""
    doubled = (2 * tl.cast(sizes[0], tl.int64),)
    tile, mask = _tile(first_program, height, doubled, ROWS, 2 * COLUMNS)
    return tile, mask


@triton.jit
def _factors(
    a: tl.tensor,
    b: tl.tensor,
    alpha: tl.tensor,
    limit: tl.tensor,
    offset: tl.tensor,
    ACTIVATION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Both values past the limit and the offset, then the activation's weight and its slope."""
    if ACTIVATION is None:
        weight, slope = plain_silu(a)
    else:
        bound = tl.full((), limit, a.dtype)
        a = tl.where(a > bound, bound, a)
        b = clamped(b, bound) + tl.full((), offset, a.dtype)
        weight, slope = weight_and_slope(a, tl.full((), alpha, a.dtype), ACTIVATION)
    return a, b, weight, slope


# Both kernels multiply by the weight first and by the gate last. In that order no product
# overflows, or loses bits that matter to underflow, unless the result does.
@triton.jit
def _forward(
    first_program: tl.tensor,
    out: tl.tensor,
    gate: tl.tensor,
    up: tl.tensor,
    height: tl.tensor,
    sizes: tl.tuple,
    out_strides: tl.tuple,
    gate_strides: tl.tuple,
    up_strides: tl.tuple,
    alpha: tl.float64,
    limit: tl.float64,
    offset: tl.float64,
    ACTIVATION: tl.constexpr,
    PAIRED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile, mask = _tile(first_program, height, sizes, ROWS, COLUMNS)
    if PAIRED:
        pairs, pairs_mask = _pairs(first_program, height, sizes, ROWS, COLUMNS)
        both = load(gate + _at(pairs, sizes, gate_strides), pairs_mask)
        a, b = tl.split(tl.reshape(both, (ROWS, COLUMNS, 2)))
    else:
        a = load(gate + _at(tile, sizes, gate_strides), mask)
        b = load(up + _at(tile, sizes, up_strides), mask)
    a, b, weight, _ = _factors(a, b, alpha, limit, offset, ACTIVATION)
    store(out + _at(tile, sizes, out_strides), b * weight * a, mask)


@triton.jit
def _backward(
    first_program: tl.tensor,
    gate_grad: tl.tensor,
    up_grad: tl.tensor,
    y_grad: tl.tensor,
    gate: tl.tensor,
    up: tl.tensor,
    height: tl.tensor,
    sizes: tl.tuple,
    gate_grad_strides: tl.tuple,
    up_grad_strides: tl.tuple,
    y_grad_strides: tl.tuple,
    gate_strides: tl.tuple,
    up_strides: tl.tuple,
    alpha: tl.float64,
    limit: tl.float64,
    offset: tl.float64,
    ACTIVATION: tl.constexpr,
    PAIRED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile, mask = _tile(first_program, height, sizes, ROWS, COLUMNS)
    g = load(y_grad + _at(tile, sizes, y_grad_strides), mask)
    if PAIRED:
        pairs, pairs_mask = _pairs(first_program, height, sizes, ROWS, COLUMNS)
        both = load(gate + _at(pairs, sizes, gate_strides), pairs_mask)
        a, b = tl.split(tl.reshape(both, (ROWS, COLUMNS, 2)))
    else:
        a = load(gate + _at(tile, sizes, gate_strides), mask)
        b = load(up + _at(tile, sizes, up_strides), mask)
    bounded, shifted, weight, slope = _factors(a, b, alpha, limit, offset, ACTIVATION)
    of_gate, of_up = g * shifted * slope, g * weight * bounded
    if ACTIVATION is not None:
        bound = tl.full((), limit, a.dtype)
        of_gate = tl.where(a > bound, 0, of_gate)
        # Only a limit makes up's gradient depend on up.
        size = tl.where(bound < float("inf"), tl.abs(b), 0)
        of_up = tl.where(size <= bound, of_up, tl.where(size == size, 0, size))
    if PAIRED:
        joined = tl.reshape(tl.join(of_gate, of_up), (ROWS, 2 * COLUMNS))
        store(gate_grad + _at(pairs, sizes, gate_grad_strides), joined, pairs_mask)
    else:
        store(gate_grad + _at(tile, sizes, gate_grad_strides), of_gate, mask)
        store(up_grad + _at(tile, sizes, up_grad_strides), of_up, mask)
