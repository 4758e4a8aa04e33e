"""SwiGLU and its gradient. The packed operators are the two-tensor ones on halves."""

import math

import torch
import triton
import triton.language as tl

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
    gate, up = x.chunk(2, dim)
    silu_mul(gate, up, out)


def swiglu_grad(y_grad: torch.Tensor, x: torch.Tensor, out: torch.Tensor, dim: int) -> None:
    _map(*out.chunk(2, dim), y_grad, *x.chunk(2, dim))


def silu_mul(gate: torch.Tensor, up: torch.Tensor, out: torch.Tensor) -> None:
    _map(out, gate, up)


def silu_mul_grad(
    y_grad: torch.Tensor,
    gate: torch.Tensor,
    up: torch.Tensor,
    gate_grad: torch.Tensor,
    up_grad: torch.Tensor,
) -> None:
    _map(gate_grad, up_grad, y_grad, gate, up)


def _map(*tensors: torch.Tensor) -> None:
    _plan(*tensors)(*tensors)


@planned
def _plan(*tensors: torch.Tensor) -> Launch:
    """The results come first: one for the forward, and two for the gradient."""
    columns, (sizes, *strides) = _layout(tensors[0].shape, *(each.stride() for each in tensors))
    height, rows = math.prod(sizes[1:]), _TILE // columns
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
def _sigmoids(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The sigmoid s and 1 - s, neither by subtraction, and 0 where they are well below normal.

    In float32, rounding the exponent costs up to 64 roundoffs at x = -88, and the GPU's
    approximate exp2 and division 4 each: inside the 128 that are promised.
    """
    if x.dtype == tl.float64:
        decay = tl.where(tl.abs(x) > 709, 0, tl.exp(-tl.abs(x)))
    else:
        decay = tl.where(tl.abs(x) > 88, 0, tl.exp2(tl.abs(x) * -1.4426950408889634))
    large = 1 / (1 + decay)
    small = decay * large
    return tl.where(x < 0, small, large), tl.where(x < 0, large, small)


# Both kernels multiply by the sigmoid first and by the gate last. In that order no product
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
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile, mask = _tile(first_program, height, sizes, ROWS, COLUMNS)
    a = load(gate + _at(tile, sizes, gate_strides), mask)
    b = load(up + _at(tile, sizes, up_strides), mask)
    s, _ = _sigmoids(a)
    store(out + _at(tile, sizes, out_strides), b * s * a, mask)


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
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    tile, mask = _tile(first_program, height, sizes, ROWS, COLUMNS)
    g = load(y_grad + _at(tile, sizes, y_grad_strides), mask)
    a = load(gate + _at(tile, sizes, gate_strides), mask)
    b = load(up + _at(tile, sizes, up_strides), mask)
    s, one_minus_s = _sigmoids(a)
    slope = s * tl.fma(a, one_minus_s, 1.0)
    store(gate_grad + _at(tile, sizes, gate_grad_strides), g * b * slope, mask)
    store(up_grad + _at(tile, sizes, up_grad_strides), g * s * a, mask)
