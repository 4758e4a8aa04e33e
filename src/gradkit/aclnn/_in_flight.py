"""Keeps arrays alive while queued work uses them.

Each launch is followed by a private event, and its arrays are dropped by the first call that finds
the event complete. There is no lock, because dropping an array can run any code. Each step on a
queue is atomic, and one that another thread has already taken is harmless.
"""

import collections
import ctypes
import dataclasses

from gradkit.aclnn._library import call, library, native_failure, waiting_library

_NOT_READY = 0


@dataclasses.dataclass(eq=False, slots=True)
class _Work:
    event: ctypes.c_void_p
    arrays: object


# By stream handle, oldest first.
_queues: dict[int | None, collections.deque[_Work]] = {}

# Never freed, not even as the interpreter shuts down: the library stops its work only later.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_queues))


def launch(
    function: str, arguments: tuple[object, ...], stream: ctypes.c_void_p, arrays: object
) -> None:
    """Call a C function that queues work on `stream`, and hold `arrays` until that is done."""
    release_finished()
    work = _Work(ctypes.c_void_p(), arrays)
    if status := library.aclrtCreateEvent(ctypes.byref(work.event)):
        raise native_failure(status)
    # KeyboardInterrupt can follow any call, and by then the work may be queued.
    try:
        call(function, *arguments, stream)
    finally:
        try:
            # Refused only for a destroyed stream, which has no work left.
            refused = waiting_library.aclrtRecordEvent(work.event, stream)
        finally:
            _queues.setdefault(stream.value, collections.deque()).append(work)
        if refused:
            forget_stream(stream)


def _is_finished(work: _Work) -> bool:
    state = ctypes.c_int()
    already_released = library.aclrtQueryEventStatus(work.event, ctypes.byref(state))
    return bool(already_released) or state.value != _NOT_READY


def _release(queue: collections.deque[_Work]) -> None:
    try:
        while queue and _is_finished(work := queue[0]):
            queue.remove(work)
            library.aclrtDestroyEvent(work.event)
    except (IndexError, ValueError):
        pass  # Another thread has got there first, and carries on from there.


def release_finished() -> None:
    for queue in _queues.copy().values():
        if queue:
            _release(queue)


def call_and_release(function: str, *arguments: object) -> int:
    """Call a C function after which work may be found to have finished."""
    try:
        return call(function, *arguments)
    finally:
        release_finished()


def forget_stream(stream: ctypes.c_void_p) -> None:
    """For a stream that has been destroyed."""
    release_finished()
    if stream.value is not None and not _queues.get(stream.value):
        _queues.pop(stream.value, None)


def wait_for_all() -> None:
    """Unlike aclrtSynchronizeDevice, leave each failure for its stream to report."""
    for queue in _queues.copy().values():
        for work in queue.copy():
            waiting_library.aclrtSynchronizeEvent(work.event)
    release_finished()
