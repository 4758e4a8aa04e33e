"""softmin and kernel_sum on DTensor. Imported when the first one arrives.

Where x2 is sharded, kernel_sum is a partial sum, and softmin's ranks exchange one value a row.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate

from gradkit.torch._operation import Operation
from gradkit.torch._sharding import Split, batch_labels, outline


def soft(
    operation: Operation, own_dims: Sequence[int], operands: Sequence[Any], p: float, squared: bool
) -> Tensor:
    *tensors, eps = operands
    is_softmin = own_dims[2] == 1
    outlines = operation(*[x if x is None else outline(x) for x in operands], p, squared, False)
    whole = outlines[0] if is_softmin else outlines
    batch = whole.shape[: whole.ndim - own_dims[2]]
    present = [x for x in tensors if x is not None]
    if isinstance(present[0], DTensor) and not isinstance(eps, DTensor):
        mesh = present[0].device_mesh
        eps = DTensor.from_local(eps, mesh, [Replicate()] * mesh.ndim, run_check=False)
    labels = [
        [*batch_labels(x, batch, own), name, None][: x.ndim]
        for x, own, name in zip(present, own_dims, "PQQ", strict=False)
    ]
    split = Split(operation, [*present, eps], [*labels, []])
    *shards, eps = split.shards
    local = operation(*shards, *[None] * (3 - len(shards)), eps, p, squared, is_softmin)
    axes = [*range(-len(batch), 0), "P", None][: whole.ndim]
    if not is_softmin:
        return split.join(local, axes, whole)
    result = local[0]
    if split.cuts("Q"):
        result = _merged(split.side_by_side(result.unsqueeze(-1), "Q"), eps.to(result.dtype))
    return split.join(result.to(whole.dtype), axes, whole, merged=True)


def _merged(parts: Tensor, eps: Tensor) -> Tensor:
    """Of the shards' own results. Every shard finds it, so each takes a share of eps's gradient."""
    eps = eps.detach() + (eps - eps.detach()) / parts.shape[-1]
    eps = eps.clamp(min=torch.finfo(eps.dtype).tiny)
    least = parts.detach().amin(-1, keepdim=True)
    # Where a power is 0 its exponent may be huge, and would make NaN of its gradient.
    live = (parts != math.inf) & ~(((least - parts) / eps).detach().exp() == 0)
    total = torch.where(live, (torch.where(live, least - parts, 0) / eps).exp(), 0).sum(-1)
    return least.squeeze(-1) - eps * torch.where(total == 0, 1, total).log()
