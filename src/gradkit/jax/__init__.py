"""The forward operators for JAX, with reverse-mode gradients that run gradkit's CPU kernels.

They work under `jit`, `grad`, `vjp`, `vmap`, `scan`, `checkpoint` and `shard_map`. Forward mode,
higher derivatives and platforms other than the CPU raise an error.
"""

try:
    import jax as _jax  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError("gradkit.jax needs JAX: install gradkit[jax]", name="jax") from _error

from gradkit.jax._cdist import cdist
from gradkit.jax._grouped_bias import grouped_bias_add
from gradkit.jax._swiglu import silu_mul, swiglu
from gradkit.jax._unfold import unfold

__all__ = ["cdist", "grouped_bias_add", "silu_mul", "swiglu", "unfold"]
