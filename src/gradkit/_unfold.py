"""Sliding windows along one dimension."""

import contextlib
import math
from collections.abc import Sequence

from gradkit._arguments import integers, window
from gradkit._frameworks import Array, call, framework_of
from gradkit._native import operators

_UNFOLD = operators["unfold"]
_UNFOLD_GRAD = operators["unfold_grad"]
_MAX_ELEMENTS = 2**60


def unfold(x: Array, dim: int, size: int, step: int) -> Array:
    """The windows of `size` elements, `step` apart along `dim`, laid out like `Tensor.unfold`.

    The result is a view, read-only on NumPy. JAX has no views, so there it is a copy.
    """
    attributes = window("unfold", dim, size, step)
    framework = framework_of("unfold", "x", x)
    framework.operand("unfold", "x", x)
    ((shape, _),) = _UNFOLD.infer((framework.describe(x),), attributes)
    # Even a view's size in bytes must fit in 64 bits.
    if math.prod(filter(None, shape)) < _MAX_ELEMENTS:
        with contextlib.suppress(MemoryError):
            return framework.windows(x, *attributes, shape)
    raise MemoryError(
        f"unfold: the result would have shape {shape}, which is too large to allocate"
    )


def unfold_grad(
    grad_out: Array,
    input_sizes: Sequence[int],
    dim: int,
    size: int,
    step: int,
    *,
    out: Array | None = None,
) -> Array:
    """The gradient of `unfold` for an input of shape `input_sizes`, given the windows'.

    Element k of window w adds to position `w * step + k`. Positions in no window get zero.
    """
    attributes = window("unfold_grad", dim, size, step)
    sizes = integers("unfold_grad", "input_sizes", input_sizes)
    return call(_UNFOLD_GRAD, (grad_out,), (sizes, *attributes), out)[0]
