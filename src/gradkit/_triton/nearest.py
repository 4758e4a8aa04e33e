"""knn and chamfer. A program walks along x2 with a tile of queries, and keeps a list for each.

Where the queries are too few to fill a GPU, programs take shares of x2, and a second launch chooses
among their lists. A k beyond a list's slots takes a walk for each listful.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from gradkit._triton.facts import marked_strides
from gradkit._triton.launch import ALL_REGISTERS, Launch, planned, program_number
from gradkit._triton.layout import Ints, block_indices, fold, offsets
from gradkit._triton.lengths import lengths_on_device, real_points
from gradkit._triton.nearest_lists import (
    distances_of,
    empty_lists,
    keys_of,
    last_entries,
    offer,
    only_after,
    without,
)
from gradkit._triton.pair_walk import measure, plan_walk, start_walk, strides_in
from gradkit._triton.powers import p_or_squared
from gradkit._triton.storage import compute_dtype, store, zeros_for
from gradkit._triton.summation import carry, tree_sum

_FEW_SLOTS = 16
_MOST_SLOTS = 32
# A share has at least this many points for each neighbour, so that choosing again costs little.
_POINTS_A_SLOT = 16
_MERGED_AT_ONCE = 256
_SUMMED_AT_ONCE = 1024


def knn(
    x1: torch.Tensor,
    x2: torch.Tensor,
    lengths1: Any,
    lengths2: Any,
    distances: torch.Tensor,
    indices: torch.Tensor,
    k: int,
    p: float,
    squared: bool = False,
    exclude_self: bool = False,
    unrounded: bool = False,
) -> None:
    lengths = lengths_on_device("knn", 1, lengths1, x1), lengths_on_device("knn", 2, lengths2, x2)
    _search(x1, x2, *lengths, distances, indices, p_or_squared(p, squared), exclude_self)


def chamfer(
    x1: torch.Tensor,
    x2: torch.Tensor,
    lengths1: Any,
    lengths2: Any,
    distances: torch.Tensor,
    indices: torch.Tensor,
    out: torch.Tensor,
    p: float,
    squared: bool = False,
) -> None:
    lengths1 = lengths_on_device("chamfer", 1, lengths1, x1)
    lengths2 = lengths_on_device("chamfer", 2, lengths2, x2)
    p, sizes = p_or_squared(p, squared), [x1.shape[-2], x2.shape[-2]]
    slots = distances.unsqueeze(-1), indices.unsqueeze(-1)
    _search(x1, x2, lengths1, lengths2, *slots, p)
    _search(x2, x1, lengths2, lengths1, *slots, p, first_row=sizes[0])
    _plan_means(distances, lengths1, lengths2, out, *sizes)(distances, lengths1, lengths2, out)


def _search(
    x1: torch.Tensor,
    x2: torch.Tensor,
    lengths1: torch.Tensor | None,
    lengths2: torch.Tensor | None,
    distances: torch.Tensor,
    indices: torch.Tensor,
    p: float,
    exclude_self: bool = False,
    first_row: int = 0,
) -> None:
    """The results' rows go from `first_row` on. A view's alignment would make more kernels."""
    if distances.numel() == 0 or x1.shape[-2] == 0:
        return
    clouds = x1, x2, lengths1, lengths2
    search, merge, shape = _plan(*clouds, distances, indices, p, exclude_self, first_row)
    if merge is None:
        search(*clouds, distances, indices)
        return
    candidates = (
        distances.new_empty(shape, dtype=compute_dtype(x1.dtype)),
        indices.new_empty(shape, dtype=torch.int64),
    )
    search(*clouds, *candidates)
    merge(*candidates, distances, indices)


@planned
def _plan(
    x1: torch.Tensor,
    x2: torch.Tensor,
    lengths1: torch.Tensor | None,
    lengths2: torch.Tensor | None,
    distances: torch.Tensor,
    indices: torch.Tensor,
    p: float,
    exclude_self: bool,
    first_row: int,
) -> tuple[Launch, Launch | None, Ints]:
    """The search; and if it takes shares, the launch that merges them, and their lists' shape."""
    *batch, _, k = distances.shape
    takes_few = k <= _FEW_SLOTS or x1.dtype is torch.float64
    slots = 1 if k == 1 else _FEW_SLOTS if takes_few else _MOST_SLOTS
    lists = {"SLOTS": slots, "AGAIN": k > slots}
    walk = plan_walk(x1, x2, tuple(batch), p, _POINTS_A_SLOT * k, is_heavy=k > slots)
    shape = (*batch, x1.shape[-2], walk.shares * k)
    strides = distances.stride(), indices.stride()
    starts = tuple(first_row * each[-2] for each in strides)
    merge = None
    if walk.shares > 1:
        merge = Launch(
            _merge,
            math.prod(shape[:-1]),
            *fold(shape[:-1], *(each[:-1] for each in strides)),
            *(tuple(each[-1] for each in strides), starts, shape[-1], k),
            **lists,
            COLUMNS=_MERGED_AT_ONCE,
            num_warps=1,
        )
        strides = (tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))),) * 2
        starts = (0, 0)
    of_lengths = (strides_in(shape[:-2], lengths, 0) for lengths in (lengths1, lengths2))
    search = Launch(
        _nearest,
        walk.programs,
        *walk.arguments(*of_lengths, *(each[:-2] for each in strides)),
        *(tuple(each[-2:] for each in strides), starts, k),
        **walk.constants,
        **lists,
        EXCLUDE_SELF=exclude_self,
        maxnreg=ALL_REGISTERS,
        debug=lengths1 is not None or lengths2 is not None,
    )
    return search, merge, shape


@planned
def _plan_means(
    distances: torch.Tensor,
    lengths1: torch.Tensor | None,
    lengths2: torch.Tensor | None,
    out: torch.Tensor,
    rows: int,
    columns: int,
) -> Launch:
    of_lengths = (strides_in(out.shape, lengths, 0) for lengths in (lengths1, lengths2))
    sizes, *strides = fold(out.shape, distances.stride()[:-1], *of_lengths, out.stride())
    return Launch(
        _add_means,
        out.numel(),
        *(sizes, tuple(strides), *marked_strides(distances.stride()[-1:], 1), rows, columns),
        COUNT=_SUMMED_AT_ONCE,
        debug=lengths1 is not None or lengths2 is not None,
    )


@triton.jit
def _nearest(
    first_program: tl.tensor,
    x1: tl.tensor,
    x2: tl.tensor,
    lengths1: tl.tensor,
    lengths2: tl.tensor,
    distances: tl.tensor,
    indices: tl.tensor,
    layout: tl.tuple,
    batch_sizes: tl.tuple,
    batch_strides: tl.tuple,
    p: tl.float64,
    list_strides: tl.tuple,
    list_starts: tl.tuple,
    k: tl.tensor,
    ORDER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
    ONE_STEP: tl.constexpr,
    SLOTS: tl.constexpr,
    AGAIN: tl.constexpr,
    EXCLUDE_SELF: tl.constexpr,
) -> None:
    """A share's lists follow those of the share before it, along the slots."""
    row, batch, share, start, end, clouds = start_walk(
        program_number(first_program), x1, x2, layout, batch_sizes, batch_strides, ROWS
    )
    rows, columns = layout[0]
    in_rows = row < real_points(lengths1, offsets(batch, batch_sizes, batch_strides[2]), rows)
    real = real_points(lengths2, offsets(batch, batch_sizes, batch_strides[3]), columns)
    count = tl.maximum(tl.minimum(end, real) - start, 0).to(tl.int32)
    count *= tl.max(in_rows.to(tl.int32))
    distances += offsets(batch, batch_sizes, batch_strides[4]) + list_starts[0]
    indices += offsets(batch, batch_sizes, batch_strides[5]) + list_starts[1]
    distances += row[None, :] * list_strides[0][0]
    indices += row[None, :] * list_strides[1][0]
    has_list = row[None, :] < rows

    like = keys_of(zeros_for(x1, row.shape), in_rows)
    last = (tl.full((1, ROWS), -1, like.dtype), tl.zeros((1, ROWS), tl.int32))
    for done in range(0, k if AGAIN else 1, SLOTS):
        size = tl.minimum(k - done, SLOTS).to(tl.int32)
        lists = empty_lists(like, size, SLOTS)
        for first in range(0, tl.where(done < count, count, 0), COLUMNS):
            place = first + tl.arange(0, COLUMNS)
            column, in_columns = start + place, place < count
            found = measure(clouds, in_rows, column, in_columns, p, ORDER, UNROLL, ONE_STEP)
            exists = in_columns[:, None] & in_rows[None, :]
            if EXCLUDE_SELF:
                exists &= column[:, None] != row[None, :]
            offered = keys_of(found, exists)
            if AGAIN:
                offered = only_after(last, offered, first)
            lists = offer(lists, offered, first)
        if AGAIN:
            last = last_entries(lists)
        for taken in range(size):
            key, chosen = last_entries(lists)
            lists = without(lists, chosen)
            slot = share * k + (done + size - 1 - taken)
            store(distances + slot * list_strides[0][1], distances_of(key), has_list)
            index = tl.where(chosen < 0, -1, start + chosen)
            tl.store(indices + slot * list_strides[1][1], index, has_list)


@triton.jit
def _merge(
    first_program: tl.tensor,
    candidate_distances: tl.tensor,
    candidate_indices: tl.tensor,
    distances: tl.tensor,
    indices: tl.tensor,
    row_sizes: tl.tuple,
    distance_strides: tl.tuple,
    index_strides: tl.tuple,
    slot_strides: tl.tuple,
    list_starts: tl.tuple,
    count: tl.tensor,
    k: tl.tensor,
    SLOTS: tl.constexpr,
    AGAIN: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One query's nearest of `count` candidates, of which equal ones are in the order of index."""
    row = program_number(first_program)
    candidate_distances += row * count
    candidate_indices += row * count
    distances += offsets(row, row_sizes, distance_strides) + list_starts[0]
    indices += offsets(row, row_sizes, index_strides) + list_starts[1]

    like = keys_of(zeros_for(candidate_distances, (1,)), True)
    last = (tl.full((1, 1), -1, like.dtype), tl.zeros((1, 1), tl.int32))
    for done in range(0, k, SLOTS):
        size = tl.minimum(k - done, SLOTS)
        lists = empty_lists(like, size, SLOTS)
        for first in range(0, count, COLUMNS):
            place = block_indices(first // COLUMNS, COLUMNS)[:, None]
            exists = tl.load(candidate_indices + place, place < count, other=-1) >= 0
            offered = keys_of(tl.load(candidate_distances + place, place < count, other=0), exists)
            if AGAIN:
                offered = only_after(last, offered, first)
            lists = offer(lists, offered, first)
        if AGAIN:
            last = last_entries(lists)
        for taken in range(size):
            key, chosen = last_entries(lists)
            lists = without(lists, chosen)
            slot = tl.full((1, 1), done + size - 1 - taken, tl.int64)
            store(distances + slot * slot_strides[0], distances_of(key), slot < k)
            index = tl.load(candidate_indices + chosen.to(tl.int64), chosen >= 0, other=-1)
            tl.store(indices + slot * slot_strides[1], index, slot < k)


@triton.jit
def _mean(values: tl.tensor, stride: tl.tensor, count: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """In float64, where no sum of float32 distances overflows."""
    total = tl.zeros((COUNT, 1), tl.float64)
    lost = total
    for block in range(0, (count + (COUNT - 1)) // COUNT):
        index = block_indices(block, COUNT)[:, None]
        terms = tl.load(values + index * stride, index < count, other=0).to(tl.float64)
        total, lost = carry(total, lost + terms)
    return tree_sum(total) / count.to(tl.float64)


@triton.jit
def _add_means(
    first_program: tl.tensor,
    distances: tl.tensor,
    lengths1: tl.tensor,
    lengths2: tl.tensor,
    out: tl.tensor,
    batch_sizes: tl.tuple,
    batch_strides: tl.tuple,
    stride: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    COUNT: tl.constexpr,
) -> None:
    batch = program_number(first_program)
    distances += offsets(batch, batch_sizes, batch_strides[0])
    count1 = real_points(lengths1, offsets(batch, batch_sizes, batch_strides[1]), rows)
    count2 = real_points(lengths2, offsets(batch, batch_sizes, batch_strides[2]), columns)
    total = _mean(distances, stride, count1, COUNT)
    total += _mean(distances + tl.cast(rows, tl.int64) * stride, stride, count2, COUNT)
    total = tl.where((count1 > 0) & (count2 > 0), total, 0).to(distances.dtype.element_ty)
    only = block_indices(0, 1)
    store(out + offsets(batch, batch_sizes, batch_strides[3]) + only, total, only == 0)
