"""Whether the Triton kernels can serve a call. Importing this imports no framework."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any


@functools.cache
def entrance(function: str, backend: str, on_gpu: bool) -> Callable[..., tuple[Any, ...]]:
    """`dispatch.run`, or the reason why it cannot serve. `backend` is GRADKIT_BACKEND."""
    if backend not in ("", "triton"):
        raise ValueError(
            f"{function}: GRADKIT_BACKEND is {backend!r}; expected 'triton', or no value"
        )
    if importlib.util.find_spec("triton") is None:
        cause = "a CUDA tensor" if on_gpu else "GRADKIT_BACKEND=triton"
        raise ModuleNotFoundError(
            f"{function}: {cause} needs the triton package: pip install 'gradkit[triton]'",
            name="triton",
        )
    import torch

    from gradkit._triton import dispatch, launch

    if on_gpu and torch.version.hip:
        raise TypeError(f"{function}: the tensors are on an AMD GPU; expected an NVIDIA GPU")
    if not on_gpu and not launch.INTERPRETED:
        raise ValueError(
            f"{function}: GRADKIT_BACKEND=triton runs CPU tensors in Triton's interpreter, which "
            "is off; expected TRITON_INTERPRET=1 to be set before triton is imported"
        )
    return dispatch.run
