"""Fast, accurate and bit-reproducible gradients for distances, gates, biases and windows.

These functions take NumPy, PyTorch, JAX and other DLPack arrays, and are not differentiable.
`gradkit.torch` and `gradkit.jax` hold the differentiable forwards.
"""

from gradkit._cdist import cdist, cdist_backward
from gradkit._columns import col2im, im2col
from gradkit._gated import gated, gated_grad, gated_mul, gated_mul_grad
from gradkit._grouped_bias import grouped_bias_add, grouped_bias_add_grad
from gradkit._nearest import chamfer, knn
from gradkit._soft import kernel_sum, softmin
from gradkit._swiglu import silu_mul, silu_mul_grad, swiglu, swiglu_grad
from gradkit._threads import get_num_threads, set_num_threads
from gradkit._unfold import unfold, unfold_grad

__version__ = "0.2.0"

__all__ = [
    "cdist",
    "cdist_backward",
    "chamfer",
    "col2im",
    "gated",
    "gated_grad",
    "gated_mul",
    "gated_mul_grad",
    "get_num_threads",
    "grouped_bias_add",
    "grouped_bias_add_grad",
    "im2col",
    "kernel_sum",
    "knn",
    "set_num_threads",
    "silu_mul",
    "silu_mul_grad",
    "softmin",
    "swiglu",
    "swiglu_grad",
    "unfold",
    "unfold_grad",
]
