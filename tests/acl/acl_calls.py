"""Calls of gradkit.aclnn, for its tests."""

import numpy as np

from gradkit import aclnn

NULL, INVALID, TILING = 161001, 161002, 561002


def plan(operator, *arguments):
    return getattr(aclnn, f"aclnn{operator}GetWorkspaceSize")(*arguments)


def queue(operator, *arguments, stream=None):
    """Both phases, with a workspace that holds garbage and that nothing else keeps alive."""
    status, size, executor = plan(operator, *arguments)
    assert status == 0, aclnn.aclGetRecentErrMsg()
    workspace = np.full(size, 0xFF, np.uint8) if size else None
    assert getattr(aclnn, f"aclnn{operator}")(workspace, size, executor, stream) == 0


def compute(operator, *arguments):
    """Run to the end, and check that nothing beside the workspace was written."""
    status, size, executor = plan(operator, *arguments)
    assert status == 0, aclnn.aclGetRecentErrMsg()
    memory = np.full(size + 512, 0xFF, np.uint8)
    # One byte past a cache line, aligning the workspace uses up all of its slack.
    start = 128 + (1 - memory.ctypes.data) % 64
    assert getattr(aclnn, f"aclnn{operator}")(memory[start : start + size], size, executor) == 0
    assert aclnn.aclrtSynchronizeStream(None) == 0, aclnn.aclGetRecentErrMsg()
    assert (np.delete(memory, np.s_[start : start + size]) == 0xFF).all()
    return arguments[-1]


def assert_failed(result, status, *words):
    """`result` is a status, or a tuple that starts with one."""
    __tracebackhide__ = True
    message = aclnn.aclGetRecentErrMsg()
    assert (result[0] if isinstance(result, tuple) else result) == status, message
    for word in words:
        assert word in message


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)
