"""Memory calls. Any array serves as device memory, so a block is an array and cannot dangle."""

import ctypes
import weakref
from typing import Final, TypeAlias

import numpy as np
import numpy.typing as npt

from gradkit._arguments import integer
from gradkit._frameworks import Array
from gradkit.aclnn import _in_flight
from gradkit.aclnn._arrays import View, bytes_of
from gradkit.aclnn._library import (
    ACL_ERROR_BAD_ALLOC,
    ACL_ERROR_INVALID_PARAM,
    ACL_SUCCESS,
    Failure,
    call,
    returns_status,
)
from gradkit.aclnn._runtime import aclrtStream, stream_pointer

ACL_MEMCPY_HOST_TO_HOST: Final = 0
ACL_MEMCPY_HOST_TO_DEVICE: Final = 1
ACL_MEMCPY_DEVICE_TO_HOST: Final = 2
ACL_MEMCPY_DEVICE_TO_DEVICE: Final = 3

ACL_MEM_MALLOC_HUGE_FIRST: Final = 0
ACL_MEM_MALLOC_HUGE_ONLY: Final = 1
ACL_MEM_MALLOC_NORMAL_ONLY: Final = 2

_Block: TypeAlias = npt.NDArray[np.uint8]

# The blocks that have not been freed, by allocator and id.
_blocks: weakref.WeakValueDictionary[tuple[str, int], _Block] = weakref.WeakValueDictionary()


def _at_most(function: str, name: str, value: int, limit: int) -> int:
    number = integer(function, name, value)
    if not 0 <= number <= limit:
        raise ValueError(f"{function}: {name} is {number}; expected a value from 0 to {limit}")
    return number


def byte_count(function: str, name: str, value: int) -> int:
    number = integer(function, name, value)
    if number < 0:
        raise ValueError(f"{function}: {name} is {number}; expected a number of bytes")
    return number


def _allocate(function: str, size: int) -> tuple[int, _Block]:
    try:
        block = np.empty(byte_count(function, "size", size), np.uint8)
    except MemoryError:
        message = f"{function}: size is {size}; expected a number of bytes that is available"
        raise Failure(ACL_ERROR_BAD_ALLOC, message) from None
    _blocks[function, id(block)] = block
    return ACL_SUCCESS, block


def _free(function: str, name: str, block: _Block | None, allocator: str) -> int:
    if block is not None:
        if _blocks.pop((allocator, id(block)), None) is None:
            raise ValueError(
                f"{function}: {name} was never allocated or has already been freed; "
                f"expected a live block from {allocator}"
            )
        _in_flight.wait_for_all()
    return ACL_SUCCESS


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtMalloc(size: int, policy: int = ACL_MEM_MALLOC_HUGE_FIRST) -> tuple[int, _Block | None]:
    """The status and an array of `size` bytes. `view` and `reshape` make a tensor of it."""
    _at_most("aclrtMalloc", "policy", policy, ACL_MEM_MALLOC_NORMAL_ONLY)
    return _allocate("aclrtMalloc", size)


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtFree(devPtr: _Block | None) -> int:
    """Wait for all queued work. The memory itself goes with the array's last reference."""
    return _free("aclrtFree", "devPtr", devPtr, "aclrtMalloc")


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtMallocHost(size: int) -> tuple[int, _Block | None]:
    """Like `aclrtMalloc`."""
    return _allocate("aclrtMallocHost", size)


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtFreeHost(ptr: _Block | None) -> int:
    """Like `aclrtFree`, for a block from `aclrtMallocHost`."""
    return _free("aclrtFreeHost", "ptr", ptr, "aclrtMallocHost")


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtMemset(ptr: Array, maxCount: int, value: int, count: int) -> int:
    """Set the first `count` bytes of a contiguous array to `value`'s low byte, at once."""
    function = "aclrtMemset"
    count = byte_count(function, "count", count)
    target = bytes_of(function, "ptr", ptr, count, written=True)
    call(
        function,
        ctypes.c_void_p(target.address),
        ctypes.c_size_t(byte_count(function, "maxCount", maxCount)),
        integer(function, "value", value) & 0xFF,
        ctypes.c_size_t(count),
    )
    target.mark_written()
    return ACL_SUCCESS


def _copy(
    function: str, dst: Array, dest_max: int, src: Array, count: int, kind: int
) -> tuple[tuple[View, View], tuple[object, ...]]:
    """The two arrays' views, and the C function's arguments."""
    _at_most(function, "kind", kind, ACL_MEMCPY_DEVICE_TO_DEVICE)
    count = byte_count(function, "count", count)
    target = bytes_of(function, "dst", dst, count, written=True)
    source = bytes_of(function, "src", src, count)
    return (target, source), (
        ctypes.c_void_p(target.address),
        ctypes.c_size_t(byte_count(function, "destMax", dest_max)),
        ctypes.c_void_p(source.address),
        ctypes.c_size_t(count),
        ACL_MEMCPY_HOST_TO_HOST,
    )


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtMemcpy(dst: Array, destMax: int, src: Array, count: int, kind: int) -> int:
    """Copy `count` bytes between contiguous arrays, without waiting for queued work."""
    views, arguments = _copy("aclrtMemcpy", dst, destMax, src, count, kind)
    call("aclrtMemcpy", *arguments)
    views[0].mark_written()
    return ACL_SUCCESS


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtMemcpyAsync(
    dst: Array, destMax: int, src: Array, count: int, kind: int, stream: aclrtStream | None = None
) -> int:
    """Queue a copy of `count` bytes between contiguous arrays."""
    function = "aclrtMemcpyAsync"
    views, arguments = _copy(function, dst, destMax, src, count, kind)
    _in_flight.launch(function, arguments, stream_pointer(function, stream), views)
    views[0].mark_written()
    return ACL_SUCCESS
