"""cdist's gradient. A program holds a tile of x1 and of its gradient, and walks over x2's points.

A term is formed as `g * (a power of abs(d) / c)`, never through a weight such as `g / c`, which
could leave the range when the term does not. So no pair needs a second try.
"""

import math

import torch
import triton
import triton.language as tl

from gradkit._triton.cdist_forward import cdist as find_distances
from gradkit._triton.launch import launch, program_number
from gradkit._triton.layout import (
    block_for,
    block_indices,
    ceil_div,
    fold,
    offsets,
    pick,
    warps_for,
)
from gradkit._triton.powers import (
    log2_parts,
    register_cost,
    rounded_order,
    smallest_normal,
    times_power,
)
from gradkit._triton.storage import load, store, zeros_for
from gradkit._triton.summation import INF, compensated_add, partial_sums, split_steps, tree_sum

# The most that a float32 tile holds at once: sums, terms, pairs, and values of x2.
_SUMS = 1024
_TERMS = 8192
_PAIRS = 1024
_VALUES = 4096


def cdist_backward(
    grad: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    cdist: torch.Tensor,
    out: torch.Tensor,
    p: float,
) -> None:
    _gradient(grad, x1, x2, _usable_distances(x1, x2, cdist, p), out, p)


def cdist_backward_both(
    grad: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    cdist: torch.Tensor,
    x1_grad: torch.Tensor,
    x2_grad: torch.Tensor,
    p: float,
) -> None:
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
    p, order = rounded_order(p, x1)
    if p == 0 or grad.numel() == 0 or out.numel() == 0:
        out.zero_()
        return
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

    # At p = inf a thread keeps three values for each pair, and not two.
    cost = max(register_cost(x1, order), 2 if order == math.inf else 1)
    if len(partner_sizes) > 1:  # Finding a partner then takes 64-bit divisions.
        cost = min(2 * cost, 8)
    tile_partners, tile_rows, tile_width = _tile(partners, rows, width, cost)
    grid = (ceil_div(width, tile_width), ceil_div(rows, tile_rows), math.prod(pick(batch, kept)))
    shares, steps = split_steps(ceil_div(partners, tile_partners), math.prod(grid), least=8)

    with partial_sums(out, shares) as sums:
        batch_layout = fold(
            pick(batch, kept),
            *(pick(tensor.stride(), kept) for tensor in (x1, x2, grad, cdist, sums[0])),
        )
        launch(
            _backward,
            math.prod(grid) * shares,
            *(x1, x1.stride()[-2:], x2, x2.stride(-1), grad, grad.stride(-2)),
            *(cdist, cdist.stride(-2), sums, (*sums.stride()[-2:], sums.stride(0))),
            *(*batch_layout, partner_sizes, *partner_strides),
            *(rows, partners, width, steps, grid, p),
            ORDER=order,
            PARTNERS=tile_partners,
            ROWS=tile_rows,
            WIDTH=tile_width,
            num_warps=warps_for(tile_partners * tile_rows * tile_width, 8),
            # With no stated limit, the assembler spills a few values to fit one more program.
            maxnreg=255,
        )


def _tile(partners: int, rows: int, width: int, cost: int) -> tuple[int, int, int]:
    """A costly tile gives up width first.

    With fewer pairs than threads, the compiler repeats a pair's work for each coordinate.
    """
    tile_width = block_for(width, 64 // cost)
    tile_rows = block_for(rows, min(_SUMS // tile_width, _PAIRS // 8) // cost)
    most = min(_TERMS // (tile_rows * tile_width), _PAIRS // tile_rows, _VALUES // tile_width)
    return block_for(partners, most // cost), tile_rows, tile_width


@triton.jit
def _sign(d: tl.tensor) -> tl.tensor:
    """NaN for a NaN."""
    return tl.where(d > 0, 1, tl.where(d < 0, -1, d))


@triton.jit
def _terms(
    g: tl.tensor, c: tl.tensor, d: tl.tensor, p: tl.tensor, ORDER: tl.constexpr
) -> tl.tensor:
    """The terms of the differences d (partners, rows, width), from g and c (partners, rows)."""
    if ORDER == INF:
        g, elsewhere = tl.where(c == 0, 0, g)[:, :, None], tl.where(c == c, 0, c)[:, :, None]
        terms = tl.where(tl.abs(d) == c[:, :, None], tl.where(d < 0, -g, g), elsewhere)
    else:
        g, c = tl.where(c == 0, 0, g), tl.where(c == 0, 1, c)
        if ORDER == 0.5:
            ratio = tl.sqrt(c)[:, :, None] * tl.where(d == 0, 0, _reciprocal_root(tl.abs(d)))
            terms = g[:, :, None] * tl.where(d < 0, -ratio, ratio)
        elif ORDER == 1.5:
            ratio = _reciprocal_root(c)[:, :, None] * tl.sqrt(tl.abs(d))
            terms = g[:, :, None] * tl.where(d < 0, -ratio, ratio)
        elif ORDER is not None:
            # A subnormal c has no reciprocal, so g takes over part of it.
            fraction_bits: tl.constexpr = c.dtype.fp_mantissa_width
            lift = tl.where(tl.abs(c) < smallest_normal(c), 2.0**fraction_bits, 1.0)
            inverse = 1 / (c * lift)
            if ORDER == 2:
                terms = (g * lift)[:, :, None] * (inverse[:, :, None] * d)
            else:
                ratio = tl.abs(inverse)[:, :, None] * d
                terms = (g * lift * lift)[:, :, None] * ratio * tl.abs(ratio)
        else:
            power = p - 1
            # No distance is negative, but a whole power of one is defined.
            parity = power - 2 * tl.floor(0.5 * power)
            turn = tl.where(parity == 0, 1, tl.where(parity == 1, -1, float("nan")))
            g = tl.where(c < 0, g * turn, g)
            c_whole, c_fraction = log2_parts(tl.abs(c))
            # Where g is 0 the power is made 0, because one that overflowed would give a NaN.
            c_whole = tl.where((g == 0) & (c == c), power * INF, c_whole)
            whole, fraction = log2_parts(tl.abs(d))
            whole, fraction = whole - c_whole[:, :, None], fraction - c_fraction[:, :, None]
            terms = times_power(g[:, :, None], whole, fraction, power, p - (power + 1))
            terms = tl.where(d == 0, 0, tl.where(d < 0, -terms, terms))
    return terms


@triton.jit
def _reciprocal_root(x: tl.tensor) -> tl.tensor:
    """A GPU's float32 estimate is within 2 ulp. Its float64 one comes with no such promise."""
    return 1 / tl.sqrt(x) if x.dtype == tl.float64 else tl.rsqrt(x)


@triton.jit
def _backward(
    first_program: tl.tensor,
    x1: tl.tensor,
    x1_strides: tl.tuple,
    x2: tl.tensor,
    x2_coordinate_stride: tl.tensor,
    grad: tl.tensor,
    grad_row_stride: tl.tensor,
    cdist: tl.tensor,
    cdist_row_stride: tl.tensor,
    sums: tl.tensor,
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
    PARTNERS: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    program = program_number(first_program)
    coordinate = block_indices(program % grid[0], WIDTH)[None, :]
    row = block_indices(program // grid[0] % grid[1], ROWS)
    batch = program // grid[0] // grid[1] % grid[2]
    share = program // grid[0] // grid[1] // grid[2]

    mask = (row < rows)[:, None] & (coordinate < width)
    x1 += offsets(batch, batch_sizes, x1_batch_strides)
    points = load(x1 + row[:, None] * x1_strides[0] + coordinate * x1_strides[1], mask)
    x2 += offsets(batch, batch_sizes, x2_batch_strides) + coordinate * x2_coordinate_stride
    grad += offsets(batch, batch_sizes, grad_batch_strides) + row[None, :] * grad_row_stride
    cdist += offsets(batch, batch_sizes, cdist_batch_strides) + row[None, :] * cdist_row_stride
    order = tl.full((), p, points.dtype)

    total = zeros_for(x1, (ROWS, WIDTH))
    lost = total
    for step in range(share * steps_in_share, (share + 1) * steps_in_share):
        # Beyond the last partner g and c are 0, and so are the terms.
        partner = block_indices(step, PARTNERS)[:, None]
        pairs = (partner < partners) & (row < rows)[None, :]
        others = load(
            x2 + offsets(partner, partner_sizes, x2_partner_strides),
            (partner < partners) & (coordinate < width),
        )
        d = points[None, :, :] - others[:, None, :]
        g = load(grad + offsets(partner, partner_sizes, grad_partner_strides), pairs)
        if ORDER == 1:
            terms = g[:, :, None] * _sign(d)
        else:
            c = load(cdist + offsets(partner, partner_sizes, cdist_partner_strides), pairs)
            terms = _terms(g, c, d, order, ORDER)
        total, lost = compensated_add(total, lost, tree_sum(terms))

    sums += offsets(batch, batch_sizes, sum_batch_strides) + share * sum_strides[2]
    store(sums + row[:, None] * sum_strides[0] + coordinate * sum_strides[1], total, mask)
