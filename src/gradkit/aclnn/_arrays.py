"""Arrays as the C library sees them: an address and a layout."""

import ctypes
import dataclasses
import functools
import math
import struct
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from gradkit import _native
from gradkit._frameworks import Array, framework_of
from gradkit.aclnn._library import ACLNN_ERR_PARAM_INVALID, library, native_failure

_DATA_TYPES = {
    "float32": 0,
    "float16": 1,
    "int8": 2,
    "int32": 3,
    "uint8": 4,
    "int64": 9,
    "float64": 11,
    "bool": 12,
    "bfloat16": 27,
}
# ND with strides in bytes: see csrc/acl/descriptors.cpp.
_BYTE_STRIDES_FORMAT = 0x6E756D70
_NO_OFFSET = ctypes.c_int64(0)
_INT64_MAX = 2**63 - 1


@dataclasses.dataclass(eq=False, slots=True)
class View:
    """An array's memory, which stays alive as long as this does."""

    name: str
    framework: ModuleType
    # What the framework made of the array, and what owns the memory.
    operand: Any
    owner: Any
    written: bool
    address: int
    dtype: str
    item_size: int
    shape: Sequence[int]
    # In bytes. None if the array is contiguous.
    strides: Sequence[int] | None

    def require_in_place(self, function: str) -> None:
        """Refuse an array that has been resized in place, which frees its old memory."""
        if isinstance(self.operand, np.ndarray):
            address = _native.address_of(self.operand)
            moved = self.operand.nbytes != math.prod(self.shape) * self.item_size
        elif hasattr(self.operand, "data_ptr"):
            address, moved = self.operand.data_ptr(), False
        else:
            return
        if (moved or address != self.address) and 0 not in self.shape:
            raise ValueError(
                f"{function}: {self.name} has been given other memory since the first phase; "
                "expected an array that has stayed in place"
            )

    def mark_written(self) -> None:
        if self.written:
            self.framework.mark_written(self.operand)


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return str(dtype)


def view_of(function: str, name: str, array: Array, *, written: bool = False) -> View:
    framework = framework_of(function, name, array)
    operand = framework.operand(function, name, array)
    if written:
        operand = framework.output(function, array)
    if isinstance(operand, np.ndarray):
        owner, writable = operand, operand.flags.writeable
        address, dtype, item_size = (
            _native.address_of(operand),
            _dtype_name(operand.dtype),
            operand.itemsize,
        )
        shape: Sequence[int] = operand.shape
        strides: Sequence[int] | None = None if operand.flags.c_contiguous else operand.strides
    else:
        exports = hasattr(framework, "export_capsule")
        # A detached tensor keeps the storage even if the original is given another.
        owner = framework.export_capsule(operand.detach()) if exports else operand
        address, dtype, item_size, shape, steps, writable = _native.describe_capsule(
            owner, function, name
        )
        strides = steps and [max(-_INT64_MAX, min(n * item_size, _INT64_MAX)) for n in steps]
    if written and not writable:
        raise ValueError(f"{function}: {name} is read-only; expected a writable array")
    return View(name, framework, operand, owner, written, address, dtype, item_size, shape, strides)


def bytes_of(function: str, name: str, buffer: Array, size: int, *, written: bool = False) -> View:
    """A contiguous array of any dtype, or a bytes-like object, that holds `size` bytes or more."""
    if isinstance(buffer, (bytes, bytearray, memoryview)):
        try:
            buffer = np.asarray(memoryview(buffer))
        except (ValueError, NotImplementedError) as error:
            raise ValueError(
                f"{function}: {name} cannot be read ({error}); expected bytes"
            ) from None
    view = view_of(function, name, buffer, written=written)
    if isinstance(view.owner, np.ndarray) and view.owner.dtype.hasobject:
        raise TypeError(f"{function}: {name} holds Python objects; expected plain numbers")
    if not _is_contiguous(view):
        raise ValueError(
            f"{function}: {name} has shape {tuple(view.shape)} and byte strides "
            f"{tuple(view.strides or ())}; expected a contiguous array"
        )
    if (held := math.prod(view.shape) * view.item_size) < size:
        raise ValueError(f"{function}: {name} holds {held} bytes; expected at least {size}")
    return view


def _is_contiguous(view: View) -> bool:
    if view.strides is None or 0 in view.shape:
        return True
    return all(
        size == 1 or stride == math.prod(view.shape[axis + 1 :]) * view.item_size
        for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True))
    )


def _int64s(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def _created(handle: int | None) -> ctypes.c_void_p:
    if handle is None:
        raise native_failure(ACLNN_ERR_PARAM_INVALID)
    return ctypes.c_void_p(handle)


def create_tensor(function: str, view: View) -> ctypes.c_void_p:
    if view.dtype not in _DATA_TYPES:
        raise TypeError(
            f"{function}: {view.name} has dtype {view.dtype}; expected float32, float16 or "
            "bfloat16, or for a group index int32 or int64"
        )
    shape, rank = _int64s(view.shape), ctypes.c_uint64(len(view.shape))
    strides = _int64s(view.strides) if view.strides else None
    layout = shape, rank, _DATA_TYPES[view.dtype], strides, _NO_OFFSET, _BYTE_STRIDES_FORMAT
    return _created(library.aclCreateTensor(*layout, shape, rank, ctypes.c_void_p(view.address)))


def create_int_array(values: Sequence[int]) -> ctypes.c_void_p:
    return _created(library.aclCreateIntArray(_int64s(values), ctypes.c_uint64(len(values))))
