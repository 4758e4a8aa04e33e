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
from gradkit._frameworks import numpy as numpy_arrays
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
# ND with strides in bytes: see csrc/acl/tensors.cpp.
_BYTE_STRIDES_FORMAT = 0x6E756D70
_INT64_MAX = 2**63 - 1


class Layout:
    """All of a tensor but its address.

    Layouts are cached, because after a large kernel the interpreter runs from cold caches.
    """

    def __init__(
        self, dtype: str, item_size: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        """`strides` are in bytes, and may be empty for a contiguous tensor."""
        self.dtype, self.shape, self.strides = dtype, shape, strides
        self.bytes = math.prod(shape) * item_size
        self.contiguous = self.bytes == 0 or all(
            shape[axis] == 1 or stride == math.prod(shape[axis + 1 :]) * item_size
            for axis, stride in enumerate(strides)
        )
        dims, rank = _int64s(shape), ctypes.c_uint64(len(shape))
        steps, offset = _int64s(strides) or None, ctypes.c_int64(0)
        code = _DATA_TYPES.get(dtype)
        # aclCreateTensor's, less the address.
        self.arguments = dims, rank, code, steps, offset, _BYTE_STRIDES_FORMAT, dims, rank


@functools.lru_cache(maxsize=256)
def _array_layout(dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    return Layout(str(dtype), dtype.itemsize, shape, strides)


@functools.lru_cache(maxsize=256)
def _capsule_layout(
    dtype: str, item_size: int, shape: tuple[int, ...], steps: tuple[int, ...]
) -> Layout:
    strides = tuple(max(-_INT64_MAX, min(step * item_size, _INT64_MAX)) for step in steps)
    return Layout(dtype, item_size, shape, strides)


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
    layout: Layout

    def require_in_place(self, function: str) -> None:
        """Refuse an array that has been resized in place, which frees its old memory."""
        operand = self.operand
        if isinstance(operand, np.ndarray):
            moved = (
                _native.address_of(operand) != self.address or operand.nbytes != self.layout.bytes
            )
        else:
            moved = hasattr(operand, "data_ptr") and operand.data_ptr() != self.address
        if moved and self.layout.bytes:
            raise ValueError(
                f"{function}: {self.name} has been given other memory since the first phase; "
                "expected an array that has stayed in place"
            )

    def mark_written(self) -> None:
        if self.written:
            self.framework.mark_written(self.operand)


def view_of(function: str, name: str, array: Array, *, written: bool = False) -> View:
    framework: ModuleType = numpy_arrays
    operand = array
    if type(array) is not np.ndarray:
        framework = framework_of(function, name, array)
        operand = framework.operand(function, name, array)
        if written:
            operand = framework.output(function, array)
    if isinstance(operand, np.ndarray):
        owner, writable = operand, written and operand.flags.writeable
        address = _native.address_of(operand)
        layout = _array_layout(operand.dtype, operand.shape, operand.strides)
    else:
        exports = hasattr(framework, "export_capsule")
        # A detached tensor keeps the storage even if the original is given another.
        owner = framework.export_capsule(operand.detach()) if exports else operand
        address, dtype, item_size, shape, steps, writable = _native.describe_capsule(
            owner, function, name
        )
        layout = _capsule_layout(dtype, item_size, tuple(shape), tuple(steps or ()))
    if written and not writable:
        raise ValueError(f"{function}: {name} is read-only; expected a writable array")
    return View(name, framework, operand, owner, written, address, layout)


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
    layout = view.layout
    if not layout.contiguous:
        raise ValueError(
            f"{function}: {name} has shape {layout.shape} and byte strides {layout.strides}; "
            "expected a contiguous array"
        )
    if layout.bytes < size:
        raise ValueError(f"{function}: {name} holds {layout.bytes} bytes; expected at least {size}")
    return view


def _int64s(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def _created(handle: int | None) -> ctypes.c_void_p:
    if handle is None:
        raise native_failure(ACLNN_ERR_PARAM_INVALID)
    return ctypes.c_void_p(handle)


def create_tensor(function: str, view: View) -> ctypes.c_void_p:
    if view.layout.dtype not in _DATA_TYPES:
        raise TypeError(
            f"{function}: {view.name} has dtype {view.layout.dtype}; expected float32, float16 "
            "or bfloat16, or for a group index int32 or int64"
        )
    return _created(library.aclCreateTensor(*view.layout.arguments, ctypes.c_void_p(view.address)))


def create_int_array(values: Sequence[int]) -> ctypes.c_void_p:
    return _created(library.aclCreateIntArray(_int64s(values), ctypes.c_uint64(len(values))))
