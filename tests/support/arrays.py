"""Seeded NumPy arrays, and the same values as other frameworks' arrays."""

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np

# Names, so that they serve as test ids, for np.dtype(name) and for getattr(torch, name).
DTYPES = ("float32", "float16", "bfloat16", "float64")


def normal(shape, dtype="float32", seed=0, scale=1.0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def repeated_one(*shape):
    """Float32 ones of any shape, in four bytes."""
    return np.lib.stride_tricks.as_strided(np.ones(1, np.float32), shape, (0,) * len(shape))


def every_value(dtype):
    """All 65536 values of a 16-bit type."""
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def to_torch(array):
    """A tensor over the array's memory, with its strides."""
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_jax(array):
    """A JAX array on the CPU. 64-bit types stay so, whatever JAX's mode."""
    import jax

    with jax.enable_x64(True):
        return jax.device_put(np.array(array), jax.local_devices(backend="cpu")[0])


class BareDLPack:
    """Hides a NumPy array or a tensor behind the DLPack protocol."""

    def __init__(self, array):
        numpy_cannot_export = isinstance(array, np.ndarray) and array.dtype.name == "bfloat16"
        self._array = to_torch(array) if numpy_cannot_export else array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()
