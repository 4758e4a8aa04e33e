"""Streams and events."""

import ctypes
from typing import Final

from gradkit.aclnn import _in_flight
from gradkit.aclnn._in_flight import call_and_release
from gradkit.aclnn._library import (
    ACL_ERROR_INVALID_PARAM,
    Handle,
    call,
    integer_within,
    library,
    pointer_of,
    returns_status,
)

ACL_STREAM_FAST_LAUNCH: Final = 1
ACL_STREAM_FAST_SYNC: Final = 2
ACL_STREAM_STATUS_COMPLETE: Final = 0
ACL_STREAM_STATUS_NOT_READY: Final = 1
ACL_STREAM_STATUS_RESERVED: Final = 0xFFFF

ACL_EVENT_SYNC: Final = 1
ACL_EVENT_CAPTURE_STREAM_PROGRESS: Final = 2
ACL_EVENT_TIME_LINE: Final = 8
ACL_EVENT_RECORDED_STATUS_NOT_READY: Final = 0
ACL_EVENT_RECORDED_STATUS_COMPLETE: Final = 1


class aclrtStream(Handle):
    """A stream from `aclrtCreateStream`. It lasts until it or its context is destroyed."""

    __slots__ = ()


class aclrtEvent(Handle):
    """An event from `aclrtCreateEvent`. Dropping it destroys it."""

    __slots__ = ()
    _destroy = library.aclrtDestroyEvent

    def __del__(self) -> None:
        self._destroy(self._pointer)


def stream_pointer(function: str, stream: aclrtStream | None) -> ctypes.c_void_p:
    return pointer_of(function, "stream", stream, aclrtStream)


def _event_pointer(function: str, event: aclrtEvent | None, name: str = "event") -> ctypes.c_void_p:
    return pointer_of(function, name, event, aclrtEvent)


def _uint32(function: str, name: str, value: int) -> ctypes.c_uint32:
    return ctypes.c_uint32(integer_within(function, name, value, 0, 2**32 - 1))


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSynchronizeDevice() -> int:
    """Wait for every stream, and report their failed tasks."""
    return call_and_release("aclrtSynchronizeDevice")


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtCreateStream() -> tuple[int, aclrtStream | None]:
    """The status and a new asynchronous, in-order stream."""
    pointer = ctypes.c_void_p()
    return call("aclrtCreateStream", ctypes.byref(pointer)), aclrtStream(pointer)


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtCreateStreamWithConfig(priority: int, flag: int) -> tuple[int, aclrtStream | None]:
    """Like `aclrtCreateStream`. `ACL_STREAM_FAST_LAUNCH` starts the stream's thread at once."""
    function, pointer = "aclrtCreateStreamWithConfig", ctypes.c_void_p()
    config = _uint32(function, "priority", priority), _uint32(function, "flag", flag)
    return call(function, ctypes.byref(pointer), *config), aclrtStream(pointer)


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtDestroyStream(stream: aclrtStream | None) -> int:
    """Wait for the stream's work, destroy it, and report a task that failed."""
    pointer = stream_pointer("aclrtDestroyStream", stream)
    try:
        return call("aclrtDestroyStream", pointer)
    finally:
        _in_flight.forget_stream(pointer)


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSynchronizeStream(stream: aclrtStream | None = None) -> int:
    """Wait for the stream's work, and report the first task to fail since the last report."""
    return call_and_release(
        "aclrtSynchronizeStream", stream_pointer("aclrtSynchronizeStream", stream)
    )


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSynchronizeStreamWithTimeout(stream: aclrtStream | None, timeout: int) -> int:
    """Like `aclrtSynchronizeStream`, for at most `timeout` milliseconds, or with no limit if -1."""
    function = "aclrtSynchronizeStreamWithTimeout"
    timeout = integer_within(function, "timeout", timeout, -1, 2**31 - 1)
    return call_and_release(function, stream_pointer(function, stream), timeout)


@returns_status(ACL_ERROR_INVALID_PARAM, ACL_STREAM_STATUS_RESERVED)
def aclrtStreamQuery(stream: aclrtStream | None = None) -> tuple[int, int]:
    """The status, and `ACL_STREAM_STATUS_COMPLETE` or `_NOT_READY`. It does not wait."""
    function, state = "aclrtStreamQuery", ctypes.c_int()
    status = call_and_release(function, stream_pointer(function, stream), ctypes.byref(state))
    return status, state.value


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtCreateEventWithFlag(flag: int) -> tuple[int, aclrtEvent | None]:
    """Like `aclrtCreateEvent`. The flags limit the event's uses if GRADKIT_ACL_STRICT is 1."""
    function, pointer = "aclrtCreateEventWithFlag", ctypes.c_void_p()
    status = call(function, ctypes.byref(pointer), _uint32(function, "flag", flag))
    return status, aclrtEvent(pointer)


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtCreateEvent() -> tuple[int, aclrtEvent | None]:
    """The status and a new event, which counts as complete until it is recorded."""
    pointer = ctypes.c_void_p()
    return call("aclrtCreateEvent", ctypes.byref(pointer)), aclrtEvent(pointer)


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtDestroyEvent(event: aclrtEvent | None) -> int:
    """Streams that already wait for the event go on waiting."""
    return call("aclrtDestroyEvent", _event_pointer("aclrtDestroyEvent", event))


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtRecordEvent(event: aclrtEvent | None, stream: aclrtStream | None = None) -> int:
    """Make the event stand for the work queued on the stream so far."""
    function = "aclrtRecordEvent"
    return call(function, _event_pointer(function, event), stream_pointer(function, stream))


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtResetEvent(event: aclrtEvent | None, stream: aclrtStream | None = None) -> int:
    """Make the event forget its recording once the stream's work so far is done."""
    function = "aclrtResetEvent"
    return call(function, _event_pointer(function, event), stream_pointer(function, stream))


@returns_status(ACL_ERROR_INVALID_PARAM, ACL_EVENT_RECORDED_STATUS_NOT_READY)
def aclrtQueryEventStatus(event: aclrtEvent | None) -> tuple[int, int]:
    """The status, and 1 if the event is complete or else 0. It does not wait."""
    function, state = "aclrtQueryEventStatus", ctypes.c_int()
    return call_and_release(
        function, _event_pointer(function, event), ctypes.byref(state)
    ), state.value


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSynchronizeEvent(event: aclrtEvent | None) -> int:
    """Wait for the event. A failed task before it is reported here, and again by its stream."""
    return call_and_release("aclrtSynchronizeEvent", _event_pointer("aclrtSynchronizeEvent", event))


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtStreamWaitEvent(stream: aclrtStream | None, event: aclrtEvent | None) -> int:
    """Hold back the stream's later work until the event's latest recording is complete."""
    function = "aclrtStreamWaitEvent"
    return call(function, stream_pointer(function, stream), _event_pointer(function, event))


@returns_status(ACL_ERROR_INVALID_PARAM, 0.0)
def aclrtEventElapsedTime(start: aclrtEvent | None, end: aclrtEvent | None) -> tuple[int, float]:
    """The status and the milliseconds between two recorded, complete events."""
    function, elapsed = "aclrtEventElapsedTime", ctypes.c_float()
    events = _event_pointer(function, start, "start"), _event_pointer(function, end, "end")
    return call(function, ctypes.byref(elapsed), *events), elapsed.value
