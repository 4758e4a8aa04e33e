"""The forward operators for JAX, differentiable to any order and under every transform.

On the CPU, values and first-order reverse-mode gradients run gradkit's kernels. On a GPU or TPU
each function is its formula in `jax.numpy`. Importing this registers the kernels with XLA, which
an exported program needs before it can run.
"""

try:
    import jax as _jax  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError("gradkit.jax needs JAX: install gradkit[jax]", name="jax") from _error

from gradkit.jax._cdist import cdist
from gradkit.jax._columns import col2im, im2col
from gradkit.jax._gated import gated, gated_mul, silu_mul, swiglu
from gradkit.jax._grouped_bias import grouped_bias_add
from gradkit.jax._nearest import chamfer, knn
from gradkit.jax._soft import kernel_sum, softmin
from gradkit.jax._unfold import unfold

__all__ = [
    "cdist",
    "chamfer",
    "col2im",
    "gated",
    "gated_mul",
    "grouped_bias_add",
    "im2col",
    "kernel_sum",
    "knn",
    "silu_mul",
    "softmin",
    "swiglu",
    "unfold",
]
