"""The C library, and how a call's failure becomes a status and a message."""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any, Final, ParamSpec, TypeVar, cast

from gradkit._arguments import integer, wrong_kind
from gradkit._installed import ACL_LIBRARY

ACL_SUCCESS: Final = 0
ACL_ERROR_NONE: Final = 0
ACL_ERROR_INVALID_PARAM: Final = 100000
ACL_ERROR_REPEAT_INITIALIZE: Final = 100002
ACL_ERROR_RT_CONTEXT_NULL: Final = 107002
ACL_ERROR_BAD_ALLOC: Final = 200000
ACL_ERROR_RT_MEMORY_ALLOCATION: Final = 207001
ACL_ERROR_INTERNAL_ERROR: Final = 500000
ACL_ERROR_RT_STREAM_SYNC_TIMEOUT: Final = 507046
ACLNN_SUCCESS: Final = 0
ACLNN_ERR_PARAM_NULLPTR: Final = 161001
ACLNN_ERR_PARAM_INVALID: Final = 161002
ACLNN_ERR_INNER_TILING_ERROR: Final = 561002
ACLNN_ERR_INNER_NULLPTR: Final = 561103

# No function has argtypes: every argument but a C int is passed as a ctypes object. Calls through
# `library` keep the GIL, so any call that may wait for a stream goes through `waiting_library`.
library = ctypes.PyDLL(str(ACL_LIBRARY))
waiting_library = ctypes.CDLL(str(ACL_LIBRARY))
library.aclGetRecentErrMsg.restype = ctypes.c_char_p
library.aclrtGetSocName.restype = ctypes.c_char_p
library.aclCreateTensor.restype = ctypes.c_void_p
library.aclCreateIntArray.restype = ctypes.c_void_p

_recent = threading.local()

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Failure(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Handle:
    """One of the library's handles. The library knows whether it is still live."""

    __slots__ = ("_pointer",)

    def __init__(self, pointer: ctypes.c_void_p) -> None:
        self._pointer = pointer

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._pointer.value:#x}>"

    def __reduce__(self) -> Any:
        raise TypeError(f"{self!r} is a handle, which cannot be copied or pickled")


def pointer_of(function: str, name: str, handle: object, kind: type[Handle]) -> ctypes.c_void_p:
    if handle is None:
        return ctypes.c_void_p()
    if not isinstance(handle, kind):
        raise wrong_kind(function, name, handle, f"an {kind.__name__}")
    return handle._pointer


def integer_within(function: str, name: str, value: int, least: int, most: int) -> int:
    number = integer(function, name, value)
    if not least <= number <= most:
        raise ValueError(f"{function}: {name} is {number}; expected a value from {least} to {most}")
    return number


def remember(message: str) -> None:
    """Leave the message for aclGetRecentErrMsg."""
    _recent.message = message


def native_failure(status: int) -> Failure:
    return Failure(status, library.aclGetRecentErrMsg().decode(errors="replace"))


def call(function: str, *arguments: Any) -> int:
    """Call the C function of this name, and raise unless it succeeds."""
    if status := getattr(waiting_library, function)(*arguments):
        raise native_failure(status)
    return ACL_SUCCESS


def returns_status(
    invalid: int, *failed_results: object
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """Make a function return a status, followed by `failed_results`, where it would raise.

    `invalid` is the status of an argument that cannot be handed to the library.
    """

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def entrance(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            try:
                return function(*args, **kwargs)
            except Failure as failure:
                status, message = failure.status, str(failure)
            except (TypeError, ValueError) as error:
                if error.__traceback__ and not error.__traceback__.tb_next:
                    raise  # The arguments did not fit the signature, so the body never started.
                prefix = f"{function.__name__}: "
                status, message = invalid, prefix + str(error).removeprefix(prefix)
            remember(message)
            return cast(_Result, (status, *failed_results) if failed_results else status)

        return entrance

    return decorate


def aclGetRecentErrMsg() -> str | None:
    """The message of this thread's latest failure, or None."""
    return getattr(_recent, "message", None)
