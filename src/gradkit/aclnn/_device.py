"""The device and its contexts."""

import ctypes
import os
from typing import Final

from gradkit._arguments import integer
from gradkit.aclnn._in_flight import call_and_release
from gradkit.aclnn._library import (
    ACL_ERROR_INVALID_PARAM,
    ACLNN_ERR_PARAM_INVALID,
    Handle,
    call,
    library,
    native_failure,
    pointer_of,
    remember,
    returns_status,
)

ACL_DEVICE: Final = 0
ACL_HOST: Final = 1


class aclrtContext(Handle):
    """A context. It lasts until it is destroyed or the device is reset, and equals its aliases."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, aclrtContext) and self._pointer.value == other._pointer.value

    def __hash__(self) -> int:
        return hash(self._pointer.value)


def _device(function: str, device_id: int) -> int:
    number = integer(function, "deviceId", device_id)
    if ctypes.c_int32(number).value != number:
        raise ValueError(f"{function}: deviceId is {number}; expected 0, the only device")
    return number


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclInit(configPath: str | os.PathLike[str] | None = None) -> int:
    """Optional here. The path is not read."""
    return call("aclInit", None)


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclFinalize() -> int:
    """Undo one `aclInit`. Undoing the last waits for all work and destroys the streams."""
    return call_and_release("aclFinalize")


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSetDevice(deviceId: int) -> int:
    """Optional here. The only device is 0."""
    return call("aclrtSetDevice", _device("aclrtSetDevice", deviceId))


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtResetDevice(deviceId: int) -> int:
    """Undo one `aclrtSetDevice`. Undoing the last waits for all work and destroys the streams."""
    return call_and_release("aclrtResetDevice", _device("aclrtResetDevice", deviceId))


@returns_status(ACL_ERROR_INVALID_PARAM, 0)
def aclrtGetDeviceCount() -> tuple[int, int]:
    """The status and the number of devices."""
    count = ctypes.c_uint32()
    return call("aclrtGetDeviceCount", ctypes.byref(count)), count.value


@returns_status(ACL_ERROR_INVALID_PARAM, -1)
def aclrtGetDevice() -> tuple[int, int]:
    """The status and the number of this thread's device."""
    number = ctypes.c_int32()
    return call("aclrtGetDevice", ctypes.byref(number)), number.value


@returns_status(ACL_ERROR_INVALID_PARAM, ACL_HOST)
def aclrtGetRunMode() -> tuple[int, int]:
    """The status and `ACL_HOST`."""
    mode = ctypes.c_int()
    return call("aclrtGetRunMode", ctypes.byref(mode)), mode.value


def aclrtGetSocName() -> str | None:
    """A chip of the product that GRADKIT_ACL_PRODUCT picks, or None if it picks none."""
    name: bytes | None = library.aclrtGetSocName()
    if name is None:
        remember(str(native_failure(ACL_ERROR_INVALID_PARAM)))
        return None
    return name.decode()


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnInit(configPath: str | os.PathLike[str] | None = None) -> int:
    """Optional here. Check the environment's settings, and that the file can be opened."""
    path = b"" if configPath is None else os.fsencode(configPath)
    if b"\0" in path:
        raise ValueError(f"configPath is {configPath!r}; expected a path with no null character")
    return call("aclnnInit", path)


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnFinalize() -> int:
    """Undo one `aclnnInit`. Undoing the last waits for all work."""
    return call_and_release("aclnnFinalize")


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtCreateContext(deviceId: int) -> tuple[int, aclrtContext | None]:
    """The status and a new context, with a default stream of its own. It becomes this thread's."""
    function, pointer = "aclrtCreateContext", ctypes.c_void_p()
    return call(function, ctypes.byref(pointer), _device(function, deviceId)), aclrtContext(pointer)


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtDestroyContext(context: aclrtContext | None) -> int:
    """Wait for the context's streams, destroy them and it, and report a task that failed."""
    function = "aclrtDestroyContext"
    return call_and_release(function, pointer_of(function, "context", context, aclrtContext))


@returns_status(ACL_ERROR_INVALID_PARAM)
def aclrtSetCurrentContext(context: aclrtContext | None) -> int:
    """Choose the context of this thread's default stream, and of the streams that it creates."""
    function = "aclrtSetCurrentContext"
    return call(function, pointer_of(function, "context", context, aclrtContext))


@returns_status(ACL_ERROR_INVALID_PARAM, None)
def aclrtGetCurrentContext() -> tuple[int, aclrtContext | None]:
    """The status and this thread's context."""
    pointer = ctypes.c_void_p()
    return call("aclrtGetCurrentContext", ctypes.byref(pointer)), aclrtContext(pointer)
