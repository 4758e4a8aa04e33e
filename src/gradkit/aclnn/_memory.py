"""Memory calls. Any array serves as device memory, so a block is an array and cannot dangle."""

import ctypes
import os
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
    ACL_ERROR_RT_MEMORY_ALLOCATION,
    ACL_SUCCESS,
    Failure,
    call,
    integer_within,
    returns_status,
)
from gradkit.aclnn._runtime import aclrtStream, stream_pointer

ACL_MEMCPY_HOST_TO_HOST: Final = 0
ACL_MEMCPY_HOST_TO_DEVICE: Final = 1
ACL_MEMCPY_DEVICE_TO_HOST: Final = 2
ACL_MEMCPY_DEVICE_TO_DEVICE: Final = 3
ACL_MEMCPY_DEFAULT: Final = 4
ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE: Final = 5
ACL_MEMCPY_INNER_DEVICE_TO_DEVICE: Final = 6
ACL_MEMCPY_INTER_DEVICE_TO_DEVICE: Final = 7

ACL_MEM_MALLOC_HUGE_FIRST: Final = 0
ACL_MEM_MALLOC_HUGE_ONLY: Final = 1
ACL_MEM_MALLOC_NORMAL_ONLY: Final = 2
ACL_MEM_MALLOC_HUGE_FIRST_P2P: Final = 3
ACL_MEM_MALLOC_HUGE_ONLY_P2P: Final = 4
ACL_MEM_MALLOC_NORMAL_ONLY_P2P: Final = 5
ACL_MEM_MALLOC_HUGE1G_ONLY: Final = 6
ACL_MEM_MALLOC_HUGE1G_ONLY_P2P: Final = 7
ACL_MEM_TYPE_LOW_BAND_WIDTH: Final = 0x100
ACL_MEM_TYPE_HIGH_BAND_WIDTH: Final = 0x1000

ACL_DDR_MEM: Final = 0
ACL_HBM_MEM: Final = 1

_Block: TypeAlias = npt.NDArray[np.uint8]

# The blocks that have not been freed, by allocator and id.
_blocks: dict[str, weakref.WeakValueDictionary[int, _Block]] = {
    "aclrtMalloc": weakref.WeakValueDictionary(),
    "aclrtMallocHost": weakref.WeakValueDictionary(),
}


def byte_count(function: str, name: str, value: int) -> int:
    number = integer(function, name, value)
    if number < 0:
        raise ValueError(f"{function}: {name} is {number}; expected a number of bytes")
    return number


def _require_policy(function: str, policy: int) -> None:
    flags = ACL_MEM_TYPE_LOW_BAND_WIDTH | ACL_MEM_TYPE_HIGH_BAND_WIDTH
    if not 0 <= integer(function, "policy", policy) & ~flags <= ACL_MEM_MALLOC_HUGE1G_ONLY_P2P:
        raise ValueError(
            f"{function}: policy is {policy}; "
            "expected 0 to 7, with or without the flags 0x100 and 0x1000"
        )


def _allocate(function: str, size: int, allocator: str) -> tuple[int, _Block]:
    try:
        block = np.empty(byte_count(function, "size", size), np.uint8)
    except MemoryError:
        message = f"{function}: size is {size}; expected a number of bytes that is available"
        strict = os.environ.get("GRADKIT_ACL_STRICT") == "1"
        status = ACL_ERROR_RT_MEMORY_ALLOCATION if strict else ACL_ERROR_BAD_ALLOC
        raise Failure(status, message) from None
    _blocks[allocator][id(block)] = block
    return ACL_SUCCESS, block


def _free(function: str, name: str, block: _Block | None, allocator: str) -> int:
    if block is not None:
        if _blocks[allocator].pop(id(block), None) is None:
            raise ValueError(
                f"{function}: {name} was never allocated or has already been freed; "
                f"expected a live block from {allocator}"
            )
        _in_flight.wait_for_all()
    return ACL_SUCCESS


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtMalloc(size: int, policy: int = ACL_MEM_MALLOC_HUGE_FIRST) -> tuple[int, _Block | None]:
    """The status and an array of `size` bytes. `view` and `reshape` make a tensor of it."""
    _require_policy("aclrtMalloc", policy)
    return _allocate("aclrtMalloc", size, "aclrtMalloc")


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtMallocAlign32(
    size: int, policy: int = ACL_MEM_MALLOC_HUGE_FIRST
) -> tuple[int, _Block | None]:
    """Like `aclrtMalloc`, with `size` rounded up to a multiple of 32."""
    function = "aclrtMallocAlign32"
    _require_policy(function, policy)
    return _allocate(function, (byte_count(function, "size", size) + 31) // 32 * 32, "aclrtMalloc")


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtFree(devPtr: _Block | None) -> int:
    """Wait for all queued work. The memory itself goes with the array's last reference."""
    return _free("aclrtFree", "devPtr", devPtr, "aclrtMalloc")


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtMallocHost(size: int) -> tuple[int, _Block | None]:
    """Like `aclrtMalloc`."""
    return _allocate("aclrtMallocHost", size, "aclrtMallocHost")


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtFreeHost(ptr: _Block | None) -> int:
    """Like `aclrtFree`, for a block from `aclrtMallocHost`."""
    return _free("aclrtFreeHost", "ptr", ptr, "aclrtMallocHost")


@returns_status(ACL_ERROR_INVALID_PARAM, 0, 0)
def aclrtGetMemInfo(attr: int = ACL_HBM_MEM) -> tuple[int, int, int]:
    """The status, the bytes that `aclrtMalloc`'s blocks leave free, and the machine's total."""
    function, free, total = "aclrtGetMemInfo", ctypes.c_size_t(), ctypes.c_size_t()
    attr = integer_within(function, "attr", attr, 0, 2**31 - 1)
    call(function, attr, ctypes.byref(free), ctypes.byref(total))
    # Unlike values(), valuerefs() takes one step, so other threads may be allocating.
    blocks = (reference() for reference in _blocks["aclrtMalloc"].valuerefs())
    used = sum(block.size for block in blocks if block is not None)
    return ACL_SUCCESS, max(free.value - used, 0), total.value


def _fill(
    function: str, ptr: Array, max_count: int, value: int, count: int
) -> tuple[View, tuple[object, ...]]:
    """The array's view, and the C function's arguments."""
    count = byte_count(function, "count", count)
    target = bytes_of(function, "ptr", ptr, count, written=True)
    return target, (
        ctypes.c_void_p(target.address),
        ctypes.c_size_t(byte_count(function, "maxCount", max_count)),
        integer(function, "value", value) & 0xFF,
        ctypes.c_size_t(count),
    )


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtMemset(ptr: Array, maxCount: int, value: int, count: int) -> int:
    """Set the first `count` bytes of a contiguous array to `value`'s low byte, at once."""
    target, arguments = _fill("aclrtMemset", ptr, maxCount, value, count)
    call("aclrtMemset", *arguments)
    target.mark_written()
    return ACL_SUCCESS


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtMemsetAsync(
    ptr: Array, maxCount: int, value: int, count: int, stream: aclrtStream | None = None
) -> int:
    """Queue an `aclrtMemset`."""
    function = "aclrtMemsetAsync"
    target, arguments = _fill(function, ptr, maxCount, value, count)
    _in_flight.launch(function, arguments, stream_pointer(function, stream), target)
    target.mark_written()
    return ACL_SUCCESS


def _copy(
    function: str, dst: Array, dest_max: int, src: Array, count: int, kind: int
) -> tuple[tuple[View, View], tuple[object, ...]]:
    """The two arrays' views, and the C function's arguments."""
    integer_within(function, "kind", kind, 0, ACL_MEMCPY_INTER_DEVICE_TO_DEVICE)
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
    if kind == ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE:
        staged = np.empty(count, np.uint8)
        call("aclrtMemcpy", *_copy(function, staged, count, src, count, kind)[1])
        views, arguments = _copy(function, dst, destMax, staged, count, kind)
    _in_flight.launch(function, arguments, stream_pointer(function, stream), views)
    views[0].mark_written()
    return ACL_SUCCESS
