"""The device that the kernels run on, and calls on it."""

import os

import numpy as np
import pytest
import torch

import gradkit
from support import DTYPES, assert_within_bound, to_torch

INTERPRETED = os.environ.get("GRADKIT_BACKEND") == "triton"
DEVICE = "cpu" if INTERPRETED else "cuda"

needs_gpu = pytest.mark.skipif(INTERPRETED, reason="needs a GPU")
needs_interpreter = pytest.mark.skipif(not INTERPRETED, reason="needs the interpreter")
slow_without_gpu = pytest.mark.slow if INTERPRETED else lambda test: test


def first_without_gpu(*values):
    """Parameters that all run on a GPU. In the interpreter those after the first are slow."""
    later = [pytest.mark.slow] if INTERPRETED else []
    return [pytest.param(value, marks=later if index else []) for index, value in enumerate(values)]


def in_turn(cases):
    """Each case takes one type in turn, and in the interpreter every ninth. The rest are slow."""
    quick = 9 if INTERPRETED else 1
    return [
        pytest.param(case, dtype, marks=pytest.mark.slow if n % quick or n % 4 != index else [])
        for n, case in enumerate(cases)
        for index, dtype in enumerate(DTYPES)
    ]


def on_device(array):
    """A tensor with the NumPy array's values and strides. Anything else is left as it is."""
    if not isinstance(array, np.ndarray):
        return array
    tensor = to_torch(array)
    if INTERPRETED:
        return tensor
    strided = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=DEVICE)
    return strided.copy_(tensor)


def tensor(values, dtype="float32"):
    return on_device(np.array(values, dtype))


def checked(name, *args, out=None, **kwargs):
    """The result of `gradkit.<name>` on the device, once it is seen to be within the bound."""
    __tracebackhide__ = True
    target = {} if out is None else {"out": out}
    result = getattr(gradkit, name)(*map(on_device, args), **kwargs, **target)
    assert_within_bound(name, result, *args, **kwargs)
    return result
