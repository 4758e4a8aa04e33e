"""Small inputs that may be on the host, where their values can be checked without a wait."""

from types import SimpleNamespace
from typing import Any, TypeGuard

import numpy as np
import numpy.typing as npt
import torch

from gradkit._torch_tensors import export_capsule, upload


def is_on_device(value: Any) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and not value.is_cpu


def host_copy(value: Any, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """Of a NumPy array, a CPU tensor or a DLPack capsule."""
    if not isinstance(value, np.ndarray):
        capsule = export_capsule(value) if isinstance(value, torch.Tensor) else value
        value = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    return np.array(value, dtype, order="C")


def beside(like: torch.Tensor, function: str, name: str, values: npt.NDArray[Any]) -> torch.Tensor:
    """The values on the device of `like`. The names are for errors."""
    tensor = torch.from_numpy(values)
    return upload(function, name, tensor, like.device) if like.is_cuda else tensor.to(like.device)
