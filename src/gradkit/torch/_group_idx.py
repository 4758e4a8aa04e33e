"""Group indices: from a list to a tensor, and from one set of rows to a batch or a shard of it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradkit._arguments import integers, listed_group_idx, wrong_kind
from gradkit._frameworks.torch import export_capsule, operand
from gradkit._group_index import check_entries
from gradkit._native import operators
from gradkit._torch_private import FakeTensor, is_transformed
from gradkit._torch_tensors import upload
from gradkit.torch._tensors import check_dense

_FUNCTION = "grouped_bias_add"
_HOST = torch.device("cpu")


def beside(x: Tensor, group_idx: Any, counts: bool, padded: bool) -> Tensor:
    """A tensor for any accepted `group_idx`. One on the host follows `x` to its device."""
    if x.is_cpu and isinstance(group_idx, Tensor):
        check_dense(_FUNCTION, "group_idx", group_idx)
        return group_idx
    uploads = x.is_cuda and _can_upload(group_idx, x)
    index = _as_tensor(group_idx, _HOST if uploads else x.device)
    _check_on_host(group_idx, x, counts, padded)
    return upload(_FUNCTION, "group_idx", index, x.device) if uploads else index


def _can_upload(group_idx: Any, x: Tensor) -> bool:
    """A compiled graph, or one that is traced on fake tensors, gets PyTorch's ordinary copy."""
    if torch.compiler.is_compiling() or isinstance(x, FakeTensor):
        return False
    return not isinstance(group_idx, Tensor) or _is_readable(group_idx)


def _as_tensor(group_idx: Any, device: torch.device) -> Tensor:
    if isinstance(group_idx, (list, tuple, range)):
        # Checking a symbolic entry would fix it at its example value.
        known = [0 if isinstance(entry, torch.SymInt) else entry for entry in group_idx]
        entries = [
            entry if isinstance(entry, torch.SymInt) else checked
            for entry, checked in zip(
                group_idx, integers(_FUNCTION, "group_idx", known), strict=True
            )
        ]
        return torch.tensor(entries, dtype=torch.int64, device=device)
    if isinstance(group_idx, np.ndarray):
        if not torch.compiler.is_compiling() and group_idx.dtype not in (np.int32, np.int64):
            raise TypeError(
                f"{_FUNCTION}: group_idx has dtype {group_idx.dtype}; expected int32 or int64"
            )
        return torch.as_tensor(group_idx.copy(), device=device)
    if not isinstance(group_idx, Tensor):
        raise wrong_kind(_FUNCTION, "group_idx", group_idx, "a tensor, a NumPy array or a list")
    check_dense(_FUNCTION, "group_idx", group_idx)
    return group_idx.to(device) if group_idx.is_cpu else group_idx


def _check_on_host(group_idx: Any, x: Tensor, counts: bool, padded: bool) -> None:
    """Raise what the CPU kernel would for an index that is on the host, when x is not.

    A GPU could only answer with a device assertion, and a meta or fake tensor not at all.
    """
    if torch.compiler.is_compiling() or (x.is_cpu and not isinstance(x, FakeTensor)):
        return
    if x.ndim != 2 or isinstance(x.shape[0], torch.SymInt):
        return
    if isinstance(group_idx, (list, tuple, range)):
        if any(isinstance(entry, torch.SymInt) for entry in group_idx):
            return
        group_idx = listed_group_idx(_FUNCTION, group_idx)
    if (isinstance(group_idx, np.ndarray) or _is_readable(group_idx)) and group_idx.ndim == 1:
        groups = len(group_idx)
        if isinstance(group_idx, Tensor):
            group_idx = export_capsule(operand(_FUNCTION, "group_idx", group_idx))
        check_entries(operators[_FUNCTION], group_idx, x.shape[0], (counts, padded), groups)


def _is_readable(index: Tensor) -> bool:
    return type(index) is Tensor and index.is_cpu and not is_transformed(index)


def _ends(group_idx: Tensor, counts: bool) -> Tensor:
    return group_idx.cumsum(0) if counts else group_idx.long()


def repeated_ends(group_idx: Tensor, rows: int, batch: int, counts: bool, padded: bool) -> Tensor:
    """The ends for `batch` sets of rows laid end to end. Each set's padding is one more group."""
    ends = _ends(group_idx, counts)
    if padded:
        ends = torch.cat([ends, ends.new_full((1,), rows)])
    starts = torch.arange(batch, device=ends.device) * rows
    return (starts.unsqueeze(1) + ends).flatten()


def shard_ends(
    group_idx: Tensor, rows: int, first: int, length: int, counts: bool, padded: bool
) -> Tensor:
    """The ends for the `length` rows from row `first`.

    Clamping would hide a bad index from some shards, so it becomes negative ends on all of them.
    """
    ends = _ends(group_idx, counts)
    gaps = ends.diff(prepend=ends.new_zeros(1), append=ends.new_full((1,), rows))
    valid = (gaps >= 0).all() if padded else (gaps >= 0).all() & (gaps[-1] == 0)
    return torch.where(valid, (ends - first).clamp(0, length), -1)
