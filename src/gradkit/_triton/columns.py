"""im2col and col2im. Each output gathers what it needs, so it is written once and needs no zeroing.

A tile is some lines by some places. A line is a row of the columns for im2col, and a channel of the
image for col2im. A place is a window or a position, so its divisions serve all of a tile's lines.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gradkit._sliding import window_counts
from gradkit._triton.facts import ONE, Marked, multiple, one_or_multiple, whole_unit
from gradkit._triton.launch import ALL_REGISTERS, Launch, planned, program_number
from gradkit._triton.layout import (
    ACCESS_COST,
    Ints,
    block_for,
    block_indices,
    ceil_div,
    is_below,
    offsets,
    padded,
    size_to_fit,
)
from gradkit._triton.storage import load, store, zeros_for
from gradkit._triton.summation import carry

_TILE = 1024
_PLACES = 128
_WARPS = 4
# Each of col2im's elements holds offsets, counts and sums, and eight of them spill on Triton 3.6.
_ADDING_WARPS = 8
# The most terms that are loaded together.
_UNROLL = 4
_RANK = 3
# The product of two smaller numbers fits in 64 bits.
_NARROW_FACTOR = 2**31


class _Axis(NamedTuple):
    positions: int
    taps: int
    windows: int
    dilation: int
    padding: int
    stride: int


def im2col(x: torch.Tensor, out: torch.Tensor, *window: Sequence[int]) -> None:
    if x.numel() == 0:
        out.zero_()
    else:
        _plan_im2col(x, out, *map(tuple, window))(x, out)


def col2im(
    columns: torch.Tensor, out: torch.Tensor, output_size: object, *window: Sequence[int]
) -> None:
    if out.numel() > 0:
        _plan_col2im(columns, out, *map(tuple, window))(columns, out)


def _axes(image: torch.Tensor, kernel_size: Ints, *rest: Ints) -> list[_Axis]:
    """The last first. A step that is never taken may be too large to multiply by, and becomes 1."""
    counts = window_counts(image.shape, kernel_size, *rest)
    sizes = image.shape[-len(kernel_size) :]
    return [
        _Axis(size, taps, windows, dilation if taps > 1 else 1, pad, stride if windows > 1 else 1)
        for size, taps, windows, dilation, pad, stride in zip(
            sizes, kernel_size, counts, *rest, strict=True
        )
    ][::-1]


def _leading_strides(tensor: torch.Tensor, has_batch: bool) -> Ints:
    """Of the channels or the rows, and of the batch."""
    return (tensor.stride(1), tensor.stride(0)) if has_batch else (tensor.stride(0), 0)


def _tile(lines: int, places: int, accesses: int) -> tuple[int, int]:
    """The lines and places of a tile whose elements each make this many `accesses`."""
    usual_lines, cost = _TILE // _PLACES, ACCESS_COST * accesses
    side = block_for(size_to_fit(places, _PLACES, cost * padded(lines, usual_lines)), _PLACES)
    tile_lines = block_for(size_to_fit(lines, _TILE // side, cost * places), _TILE // side)
    return tile_lines, side if tile_lines * side == _TILE else block_for(
        places, _TILE // tile_lines
    )


@planned
def _plan_im2col(x: torch.Tensor, out: torch.Tensor, *window: Ints) -> Launch:
    axes, has_batch = _axes(x, *window), out.ndim == 3
    lines, (rows, places) = out.numel() // out.shape[-1], out.shape[-2:]
    tile_lines, tile_places = _tile(lines, places, 2)
    out_strides = _leading_strides(out, has_batch)
    unit = whole_unit(out, places, *out_strides)
    return Launch(
        _copy_windows,
        ceil_div(lines, tile_lines) * ceil_div(places, tile_places),
        tuple(
            (*axis[:3], one_or_multiple(axis.dilation), axis.padding, one_or_multiple(axis.stride))
            for axis in axes
        ),
        tuple(x.stride()[::-1][: len(axes)]),
        (rows // math.prod(window[0]), lines // rows),
        _leading_strides(x, has_batch),
        (rows, lines // rows),
        tuple(multiple(stride, unit) for stride in out_strides),
        *(one_or_multiple(out.stride(-1)), lines, multiple(places, unit)),
        ceil_div(places, tile_places),
        LINES=tile_lines,
        PLACES=tile_places,
        num_warps=_WARPS,
        maxnreg=ALL_REGISTERS,
    )


@triton.jit
def _copy_windows(
    first_program: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    axes: tl.tuple,
    position_strides: tl.tuple,
    plane_sizes: tl.tuple,
    plane_strides: tl.tuple,
    line_sizes: tl.tuple,
    line_strides: tl.tuple,
    column_stride: tl.tensor,
    lines: tl.tensor,
    places: tl.tensor,
    tiles_across: tl.tensor,
    LINES: tl.constexpr,
    PLACES: tl.constexpr,
) -> None:
    program = program_number(first_program)
    place = block_indices(program % tiles_across, PLACES)[None, :]
    line = block_indices(program // tiles_across, LINES)[:, None]
    exists = (line < lines) & (place < places)

    inside, plane, window, of_line, of_place = exists, line, place, line * 0, place * 0
    for i in tl.static_range(len(axes)):
        positions, taps, windows, dilation, padding, stride = axes[i]
        tap, start = plane % taps * dilation - padding, window % windows * stride
        inside &= is_below(start + tap, positions)
        of_line += tap * position_strides[i]
        of_place += start * position_strides[i]
        plane //= taps
        window //= windows
    values = load(x + (offsets(plane, plane_sizes, plane_strides) + of_line) + of_place, inside)
    store(out + offsets(line, line_sizes, line_strides) + place * column_stride, values, exists)


def _terms_of(axis: _Axis, tap_stride: int, window_stride: int) -> tuple[int, tuple[Marked, ...]]:
    """The most terms that a position has along the axis, and what `_first_term` takes."""
    common = math.gcd(axis.stride, axis.dilation)
    # From one term of a position to its next, the tap rises and the window falls by these.
    rise, fall = axis.stride // common, axis.dilation // common
    terms = min(ceil_div(axis.taps, rise), ceil_div(axis.windows, fall))
    steps = map(one_or_multiple, (common, rise, fall, pow(fall, -1, rise) or 1))
    hop = rise * tap_stride - fall * window_stride if terms > 1 else 0
    return terms, (*axis[:3], axis.padding, *steps, tap_stride, window_stride, hop)


@planned
def _plan_col2im(columns: torch.Tensor, out: torch.Tensor, *window: Ints) -> Launch:
    axes, has_batch = _axes(out, *window), columns.ndim == 3
    tap_stride, window_stride = columns.stride()[-2:]
    terms, described = [], []
    for axis in axes:
        most, description = _terms_of(axis, tap_stride, window_stride)
        terms.append(most)
        described.append(description)
        tap_stride, window_stride = tap_stride * axis.taps, window_stride * axis.windows
    absent = _RANK - len(axes)
    unroll = ceil_div(terms[0], ceil_div(terms[0], _UNROLL))
    places = math.prod(axis.positions for axis in axes)
    lines, channels = out.numel() // places, out.shape[has_batch]
    tile_lines, tile_places = _tile(lines, places, math.prod(terms) + 1)
    return Launch(
        _add_windows,
        ceil_div(lines, tile_lines) * ceil_div(places, tile_places),
        (*described, *[(ONE, ONE, ONE, 0, ONE, ONE, ONE, ONE, 0, 0, 0)] * absent),
        (ceil_div(terms[0], unroll), *terms[1:], *[ONE] * absent),
        (channels, lines // channels),
        (tap_stride, _leading_strides(columns, has_batch)[1]),
        _leading_strides(out, has_batch),
        tuple(axis.positions for axis in axes),
        tuple(out.stride()[::-1][: len(axes)]),
        *(lines, places, ceil_div(places, tile_places)),
        LINES=tile_lines,
        PLACES=tile_places,
        UNROLL=unroll,
        WIDE=any(axis.stride >= _NARROW_FACTOR for axis in axes),
        num_warps=_ADDING_WARPS,
        maxnreg=ALL_REGISTERS,
    )


@triton.jit
def _first_term(
    place: tl.tensor, axis: tl.tuple, WIDE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The offset of a position's first term, how many it has, and its place among the later axes.

    In units of `common`, its terms are the solutions of `tap * fall + window * rise = target`.
    """
    positions, taps, windows, padding, common, rise, fall, inverse, tap_stride, window_stride, _ = (
        axis
    )
    padded_position = place % positions + padding
    target = padded_position // common
    if WIDE:
        tap = target * 0
        for bit in range(62):
            tap = (2 * tap + (target >> (61 - bit) & 1) * inverse) % rise
    else:
        tap = target % rise * inverse % rise
    # A tap past the kernel's end has no terms, and could overflow.
    exists = (padded_position % common == 0) & (tap < taps)
    tap = tl.where(exists, tap, 0)
    window = (target - tap * fall) // rise
    skipped = (tl.maximum(window - (windows - 1), 0) + (fall - 1)) // fall
    tap, window = tap + skipped * rise, window - skipped * fall
    exists &= (tap < taps) & (window >= 0)
    count = tl.where(exists, tl.minimum((taps - 1 - tap) // rise, window // fall) + 1, 0)
    return tap * tap_stride + window * window_stride, count, place // positions


@triton.jit
def _add_windows(
    first_program: tl.tensor,
    columns: tl.tensor,
    out: tl.tensor,
    axes: tl.tuple,
    loops: tl.tuple,
    line_sizes: tl.tuple,
    line_strides: tl.tuple,
    out_line_strides: tl.tuple,
    place_sizes: tl.tuple,
    place_strides: tl.tuple,
    lines: tl.tensor,
    places: tl.tensor,
    tiles_across: tl.tensor,
    LINES: tl.constexpr,
    PLACES: tl.constexpr,
    UNROLL: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    program = program_number(first_program)
    place = block_indices(program % tiles_across, PLACES)[None, :]
    line = block_indices(program // tiles_across, LINES)[:, None]
    exists = (line < lines) & (place < places)

    first0, count0, rest = _first_term(place, axes[0], WIDE)
    first1, count1, rest = _first_term(rest, axes[1], WIDE)
    first2, count2, rest = _first_term(rest, axes[2], WIDE)
    hop0, hop1 = tl.cast(axes[0][10], tl.int64), tl.cast(axes[1][10], tl.int64)
    hop2 = tl.cast(axes[2][10], tl.int64)
    sources = columns + offsets(line, line_sizes, line_strides) + (first0 + first1 + first2)

    total = zeros_for(columns, (LINES, PLACES))
    run = total
    for term2 in range(loops[2]):
        for term1 in range(loops[1]):
            count = tl.where((term2 < count2) & (term1 < count1), count0, 0)
            for loop in range(loops[0]):
                for i in tl.static_range(UNROLL):
                    term0 = tl.cast(loop, tl.int64) * UNROLL + i
                    offset = hop2 * term2 + hop1 * term1 + hop0 * term0
                    run += load(sources + offset, exists & (term0 < count))
                total, run = carry(total, run)

    out += offsets(line, line_sizes, out_line_strides)
    store(out + offsets(place, place_sizes, place_strides), total, exists)
