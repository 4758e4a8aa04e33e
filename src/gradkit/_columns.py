"""Sliding windows in one, two or three dimensions."""

from gradkit._frameworks import Array, call
from gradkit._native import operators
from gradkit._sliding import Sizes, sliding

_IM2COL = operators["im2col"]
_COL2IM = operators["col2im"]


def im2col(
    x: Array,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
    *,
    out: Array | None = None,
) -> Array:
    """Each window of `x` (N, C, *spatial) as a column, laid out like `torch.nn.functional.unfold`.

    The result is (N, C * prod(kernel_size), windows), and N may be left out. There are as many
    spatial dimensions as a sequence among the arguments has, from one to three, and two if all
    are integers. The padding holds zeros.
    """
    return call(_IM2COL, (x,), sliding("im2col", kernel_size, dilation, padding, stride), out)[0]


def col2im(
    columns: Array,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
    *,
    out: Array | None = None,
) -> Array:
    """Each column added back to where `im2col` takes it from, like `torch.nn.functional.fold`.

    The result is (N, C, *output_size). Each function is the other's gradient.
    """
    attributes = sliding("col2im", output_size, kernel_size, dilation, padding, stride)
    return call(_COL2IM, (columns,), attributes, out)[0]
