"""The two phases, for any operator."""

import ctypes
import os
import threading
from typing import Any, TypeAlias

from gradkit._arguments import integer, integers, listed_group_idx, norm_order
from gradkit._frameworks import Array
from gradkit.aclnn import _in_flight
from gradkit.aclnn._arrays import View, bytes_of, create_int_array, create_tensor, view_of
from gradkit.aclnn._library import (
    ACLNN_ERR_PARAM_INVALID,
    ACLNN_ERR_PARAM_NULLPTR,
    ACLNN_SUCCESS,
    Failure,
    Handle,
    call,
    library,
    pointer_of,
    returns_status,
)
from gradkit.aclnn._memory import byte_count
from gradkit.aclnn._runtime import aclrtStream, stream_pointer

# What each of the vendor's argument names stands for. Any other is an input tensor.
_INTEGERS = {"groupIdxType", "dim", "size", "step", "computeMode"}
_OUTPUTS = {"out", "gradIn"}
_REAL, _INT_ARRAY, _OPTIONAL = "p", "inputSizes", "groupIdxOptional"


class aclOpExecutor(Handle):
    """A planned call. It holds its arrays until it is released, and dropping it destroys it."""

    __slots__ = ("_locks", "_repeatable", "_unsettled", "_views", "_workspace_size")
    _destroy = library.aclDestroyAclOpExecutor

    def __init__(self, pointer: ctypes.c_void_p, views: list[View], workspace_size: int) -> None:
        super().__init__(pointer)
        self._views = views
        # Arrays whose exchange for one of those was interrupted.
        self._unsettled: list[View] = []
        self._workspace_size = workspace_size
        self._repeatable = False
        self._locks: dict[int, threading.RLock] = {}

    @property
    def _lock(self) -> "threading.RLock":
        """Keeps `_views` in step with the library's addresses.

        A forked child gets its own, since a thread that it lacks may hold the parent's.
        """
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def __del__(self) -> None:
        # It has views until it is released.
        if self._views:
            self._destroy(self._pointer)


# The status, the workspace's size in bytes and the executor.
Planned: TypeAlias = tuple[int, int, aclOpExecutor | None]


def _plan(function: str, arguments: list[object], views: list[View]) -> Planned:
    size, pointer = ctypes.c_uint64(), ctypes.c_void_p()
    call(function, *arguments, ctypes.byref(size), ctypes.byref(pointer))
    return ACLNN_SUCCESS, size.value, aclOpExecutor(pointer, views, size.value)


def first_phase(operator: str, **arguments: Any) -> Planned:
    """`arguments` are the C function's, by name and in order."""
    function = f"{operator}GetWorkspaceSize"
    for name, value in arguments.items():
        if value is None and name not in _INTEGERS and name not in (_REAL, _OPTIONAL):
            expected = "a sequence of integers" if name == _INT_ARRAY else "an array"
            message = f"{function}: {name} is None, a null pointer; expected {expected}"
            raise Failure(ACLNN_ERR_PARAM_NULLPTR, message)

    views: list[View] = []
    converted: list[object] = []
    to_destroy = []
    try:
        for name, value in arguments.items():
            if name in _INTEGERS:
                value = ctypes.c_int64(integer(function, name, value))
            elif name == _REAL:
                value = ctypes.c_float(norm_order(function, value))
            elif name == _INT_ARRAY:
                value = create_int_array(integers(function, name, value))
                to_destroy.append((library.aclDestroyIntArray, value))
            elif value is not None:
                if name == _OPTIONAL and isinstance(value, (list, tuple, range)):
                    value = listed_group_idx(function, value)
                views.append(view_of(function, name, value, written=name in _OUTPUTS))
                value = create_tensor(function, views[-1])
                to_destroy.append((library.aclDestroyTensor, value))
            converted.append(value)
        return _plan(function, converted, views)
    finally:
        for destroy, handle in to_destroy:
            destroy(handle)


def second_phase(
    function: str,
    workspace: Array | None,
    workspace_size: int,
    executor: aclOpExecutor | None,
    stream: aclrtStream | None,
) -> int:
    pointer = pointer_of(function, "executor", executor, aclOpExecutor)
    if executor is None:
        message = f"{function}: executor is None, a null pointer; expected an aclOpExecutor"
        raise Failure(ACLNN_ERR_PARAM_NULLPTR, message)
    size = byte_count(function, "workspaceSize", workspace_size)
    with executor._lock:
        views = [*executor._views, *executor._unsettled]
        for view in views:
            view.require_in_place(function)
        address = None
        if workspace is not None and executor._workspace_size > 0:
            views.append(bytes_of(function, "workspace", workspace, size, written=True))
            address = views[-1].address
        arguments = ctypes.c_void_p(address), ctypes.c_uint64(size), pointer
        _in_flight.launch(function, arguments, stream_pointer(function, stream), views)
        if not executor._repeatable:
            executor._views = []
    for view in views:
        view.mark_written()
    return ACLNN_SUCCESS


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclSetAclOpExecutorRepeatable(executor: aclOpExecutor | None) -> int:
    """Let the executor run any number of times, on its arrays' contents at each run."""
    function = "aclSetAclOpExecutorRepeatable"
    pointer = pointer_of(function, "executor", executor, aclOpExecutor)
    # First, so that a run on another thread cannot let go of a repeatable executor's arrays.
    if executor is not None:
        executor._repeatable = True
    return call(function, pointer)


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclDestroyAclOpExecutor(executor: aclOpExecutor | None) -> int:
    """Release the executor and its arrays. Its queued runs still take place."""
    function = "aclDestroyAclOpExecutor"
    call(function, pointer_of(function, "executor", executor, aclOpExecutor))
    if executor is not None:
        with executor._lock:
            executor._views = []
    return ACLNN_SUCCESS
