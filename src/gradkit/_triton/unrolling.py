"""Operands of an outer product, laid out so that each thread reuses them from its registers.

Triton gives a tile's last axes to the threads, and keeps the earlier ones in each thread's
registers. cdist's kernels order their axes by that rule, and take the first one apart.
"""

import triton
import triton.language as tl

from gradkit._triton.layout import halved


@triton.jit
def unrolled(operand: tl.tensor, like: tl.tensor) -> tl.tuple:
    """The slices along the first of five axes, each broadcast to the four axes of `like`."""
    return _slices(tl.broadcast(operand, like[None, :, :, :, :])[0])


@triton.jit
def _slices(tiles: tl.tensor) -> tl.tuple:
    if tiles.shape[0] == 1:
        slices = (tl.reshape(tiles, tiles.shape[1:]),)
    else:
        halves = tl.reshape(tiles, halved(tiles.shape))
        first, second = tl.split(tl.permute(halves, (1, 2, 3, 4, 5, 0)))
        slices = _slices(first) + _slices(second)
    return slices
