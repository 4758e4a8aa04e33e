"""Each cloud's count of real points: checked on the host if it is there, else on the device."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from gradkit._triton.host_inputs import beside, host_copy, is_on_device


def lengths_on_device(
    function: str, side: int, lengths: Any, points: torch.Tensor
) -> torch.Tensor | None:
    """The lengths of x1 or x2, by `side`, beside it. Their type and shape have been checked."""
    if lengths is None or is_on_device(lengths):
        return lengths
    name, most, counts = f"lengths{side}", points.shape[-2], host_copy(lengths, np.int64)
    if (bad := np.flatnonzero((counts < 0) | (counts > most))).size:
        raise ValueError(
            f"{function}: {name} holds {counts.flat[bad[0]]} for batch {bad[0]}; expected a count "
            f"from 0 to {most}, the number of points of x{side}"
        )
    return beside(points, function, name, counts)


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
