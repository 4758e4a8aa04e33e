"""Where each group of rows ends: checked on the host if it is there, and else on the device.

In the device functions `ends` is None for groups of equal size.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from gradkit._group_index import check_entries
from gradkit._native import operators
from gradkit._triton.host_inputs import beside, host_copy, is_on_device
from gradkit._triton.layout import block_indices

_CHECKED_AT_ONCE = tl.constexpr(128)
_SEARCHED_AT_ONCE = tl.constexpr(64)


def ends_on_device(
    function: str, group_idx: Any, rows: torch.Tensor, groups: int, counts: bool, padded: bool
) -> torch.Tensor | None:
    """The ends, beside `rows`, of a group index whose type and shape have been checked."""
    if group_idx is None:
        return None
    if is_on_device(group_idx):
        if groups > 0:
            # A count that is negative, or makes the sum wrap, gives ends that `check_ends` refuses.
            return group_idx.cumsum(0, dtype=torch.int64) if counts else group_idx
        group_idx = np.empty(0, np.int64)
    entries = host_copy(group_idx, np.int64)
    check_entries(operators[function], entries, len(rows), (counts, padded), len(entries))
    return beside(rows, function, "group_idx", entries.cumsum() if counts else entries)


@triton.jit
def check_ends(
    ends: tl.tensor, stride: tl.tensor, groups: tl.tensor, rows: tl.tensor, PADDED: tl.constexpr
) -> None:
    """Assert this program's share of the ends. It needs `debug=True` at the launch."""
    if ends is not None:
        blocks = (tl.cast(groups, tl.int64) + (_CHECKED_AT_ONCE - 1)) // _CHECKED_AT_ONCE
        for block in range(tl.program_id(0).to(tl.int64), blocks, tl.num_programs(0)):
            group = block_indices(block, _CHECKED_AT_ONCE)
            exists = group < groups
            end = tl.load(ends + group * stride, exists, other=0)
            start = tl.load(ends + (group - 1) * stride, exists & (group > 0), other=0)
            tl.device_assert(
                (start <= end) & (end <= rows),
                "gradkit: group_idx has a negative entry, a decreasing end or too many rows",
            )
            if not PADDED:
                tl.device_assert(
                    (group != groups - 1) | (end == rows),
                    "gradkit: group_idx does not cover every row (padded=True allows fewer)",
                )


@triton.jit
def rows_of(
    group: tl.tensor, ends: tl.tensor, stride: tl.tensor, groups: tl.tensor, rows: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A group's first row and its end, within `rows` whatever `ends` holds.

    The group after the last, where `group_of` puts the padding, has no rows.
    """
    group = tl.cast(group, tl.int64)
    if ends is None:
        start = group * (rows // groups)
        end = start + rows // groups
    else:
        exists = group < groups
        start = tl.load(ends + (group - 1) * stride, exists & (group > 0), other=0).to(tl.int64)
        end = tl.load(ends + group * stride, exists, other=0).to(tl.int64)
        start = tl.minimum(tl.maximum(start, 0), rows)
        end = tl.minimum(tl.maximum(end, start), rows)
    return start, end


@triton.jit
def group_of_one(
    row: tl.tensor, ends: tl.tensor, stride: tl.tensor, groups: tl.tensor, rows: tl.tensor
) -> tl.tensor:
    """`group_of` for one row. Each step waits for memory, so it looks at many ends at once."""
    if ends is None:
        group = row // (rows // groups)
    else:
        group = row * 0
        remaining = tl.cast(groups, tl.int64)
        while remaining > 0:
            # The answer is from `group` to `group + remaining`.
            spacing = remaining // _SEARCHED_AT_ONCE + 1
            further = group + (tl.arange(0, _SEARCHED_AT_ONCE) + 1) * spacing
            end = tl.load(ends + (further - 1) * stride, further <= groups, other=0)
            group += tl.sum(((further <= groups) & (end <= row)).to(tl.int32)) * spacing
            remaining = spacing - 1
    return group


@triton.jit
def group_of(
    row: tl.tensor, ends: tl.tensor, stride: tl.tensor, groups: tl.tensor, rows: tl.tensor
) -> tl.tensor:
    """The group that holds each row, or `groups` for padding. Never more, whatever `ends` holds."""
    if ends is None:
        group = row // (rows // groups)
    else:
        group = row * 0
        remaining = tl.cast(groups, tl.int64)
        while remaining > 0:
            # The answer is from `group` to `group + remaining`.
            further = group + (remaining + 1) // 2
            group = tl.where(tl.load(ends + (further - 1) * stride) <= row, further, group)
            remaining //= 2
    return group
