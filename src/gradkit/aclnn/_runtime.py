"""The device, its streams and its events."""

import ctypes
import os
from typing import Final

from gradkit._arguments import integer
from gradkit.aclnn import _in_flight
from gradkit.aclnn._library import (
    ACL_ERROR_INVALID_PARAM,
    Handle,
    call,
    library,
    pointer_of,
    returns_status,
)

ACL_EVENT_RECORDED_STATUS_NOT_READY: Final = 0
ACL_EVENT_RECORDED_STATUS_COMPLETE: Final = 1


class aclrtStream(Handle):
    """A stream from `aclrtCreateStream`. It lasts until it is destroyed or the device is reset."""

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


def _device(function: str, device_id: int) -> int:
    number = integer(function, "deviceId", device_id)
    if ctypes.c_int32(number).value != number:
        raise ValueError(f"{function}: deviceId is {number}; expected 0, the only device")
    return number


def _wait(function: str, *arguments: object) -> int:
    try:
        return call(function, *arguments)
    finally:
        _in_flight.release_finished()


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclInit(configPath: str | os.PathLike[str] | None = None) -> int:
    """Optional here. The path is not read."""
    return call("aclInit", None)


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclFinalize() -> int:
    """Undo one `aclInit`. Undoing the last waits for all work and destroys the streams."""
    return _wait("aclFinalize")


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSetDevice(deviceId: int) -> int:
    """Optional here. The only device is 0."""
    return call("aclrtSetDevice", _device("aclrtSetDevice", deviceId))


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtResetDevice(deviceId: int) -> int:
    """Undo one `aclrtSetDevice`. Undoing the last waits for all work and destroys the streams."""
    return _wait("aclrtResetDevice", _device("aclrtResetDevice", deviceId))


@returns_status(ACL_ERROR_INVALID_PARAM, 0)
def aclrtGetDeviceCount() -> tuple[int, int]:
    """The status and the number of devices."""
    count = ctypes.c_uint32()
    return call("aclrtGetDeviceCount", ctypes.byref(count)), count.value


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSynchronizeDevice() -> int:
    """Wait for every stream, and report their failed tasks."""
    return _wait("aclrtSynchronizeDevice")


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtCreateStream() -> tuple[int, aclrtStream | None]:
    """The status and a new asynchronous, in-order stream."""
    pointer = ctypes.c_void_p()
    return call("aclrtCreateStream", ctypes.byref(pointer)), aclrtStream(pointer)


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
    return _wait("aclrtSynchronizeStream", stream_pointer("aclrtSynchronizeStream", stream))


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


@returns_status(ACL_ERROR_INVALID_PARAM, ACL_EVENT_RECORDED_STATUS_NOT_READY)
def aclrtQueryEventStatus(event: aclrtEvent | None) -> tuple[int, int]:
    """The status, and 1 if the event is complete or else 0. It does not wait."""
    function, state = "aclrtQueryEventStatus", ctypes.c_int()
    return _wait(function, _event_pointer(function, event), ctypes.byref(state)), state.value


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSynchronizeEvent(event: aclrtEvent | None) -> int:
    """Wait for the event. A failed task before it is reported here, and again by its stream."""
    return _wait("aclrtSynchronizeEvent", _event_pointer("aclrtSynchronizeEvent", event))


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
