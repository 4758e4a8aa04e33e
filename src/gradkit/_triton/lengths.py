"""Each cloud's count of real points: checked on the host if it is there, else on the device."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from gradkit._torch_tensors import upload
from gradkit._triton.group_ends import host_copy


def lengths_on_device(
    function: str, side: int, lengths: Any, points: torch.Tensor
) -> torch.Tensor | None:
    """The lengths of x1 or x2, by `side`, beside it. Their type and shape have been checked."""
    if lengths is None or (isinstance(lengths, torch.Tensor) and not lengths.is_cpu):
        return lengths
    name, most, counts = f"lengths{side}", points.shape[-2], host_copy(lengths)
    if (bad := np.flatnonzero((counts < 0) | (counts > most))).size:
        raise ValueError(
            f"{function}: {name} holds {counts.flat[bad[0]]} for batch {bad[0]}; expected a count "
            f"from 0 to {most}, the number of points of x{side}"
        )
    on_host = torch.from_numpy(counts)
    if points.is_cuda:
        return upload(function, name, on_host, points.device)
    return on_host.to(points.device)


@triton.jit
def real_points(lengths: tl.tensor, offset: tl.tensor, most: tl.tensor) -> tl.tensor:
    """From 0 to `most`, whatever `lengths` holds. Its assertion needs a `debug=True` launch."""
    count = tl.cast(most, tl.int64)
    if lengths is not None:
        length = tl.load(lengths + offset).to(tl.int64)
        tl.device_assert(
            (length >= 0) & (length <= count),
            "gradkit: lengths1 or lengths2 has a negative count, or one above the number of points",
        )
        count = tl.minimum(tl.maximum(length, 0), count)
    return count
