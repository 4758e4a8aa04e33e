"""Giving an executor other arrays. An array is both a tensor and its address."""

import ctypes

from gradkit._frameworks import Array
from gradkit.aclnn._arrays import create_tensor, view_of
from gradkit.aclnn._executors import aclOpExecutor
from gradkit.aclnn._library import (
    ACLNN_ERR_INNER_NULLPTR,
    ACLNN_ERR_PARAM_INVALID,
    ACLNN_SUCCESS,
    Failure,
    call,
    integer_within,
    library,
    pointer_of,
    returns_status,
)


def _set_array(
    function: str, counted: slice, executor: aclOpExecutor | None, index: int, array: Array | None
) -> int:
    """`counted` picks, from an operator's inputs and then its output, those that `index` counts."""
    pointer = pointer_of(function, "executor", executor, aclOpExecutor)
    if executor is None or array is None:
        name, kind = ("executor", "aclOpExecutor") if executor is None else ("tensor", "array")
        message = f"{function}: {name} is None, a null pointer; expected an {kind}"
        raise Failure(ACLNN_ERR_INNER_NULLPTR, message)
    index = integer_within(function, "index", index, 0, 2**63 - 1)
    with executor._lock:
        before = executor._views
        if not before:
            raise ValueError(
                f"{function}: {executor!r} has been released; expected a live executor"
            )
        # The library judges the index. The only one past the end that it takes means the output.
        old = before[counted][min(index, len(before[counted]) - 1)]
        new = view_of(function, old.name, array, written=old.written)
        tensor = create_tensor(function, new)
        # An empty array may have no address, and needs none.
        arguments = pointer, ctypes.c_size_t(index), tensor, ctypes.c_void_p(new.address or 1)
        after = [new if view is old else view for view in before]
        try:
            # KeyboardInterrupt can follow the call, and then either array may be the one in use.
            executor._unsettled = [*executor._unsettled, new]
            call(function, *arguments)
            executor._views = after
        except Failure:
            executor._unsettled = executor._unsettled[:-1]
            raise
        finally:
            library.aclDestroyTensor(tensor)
        executor._unsettled = executor._unsettled[:-1]
    return ACLNN_SUCCESS


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclSetInputTensorAddr(executor: aclOpExecutor | None, index: int, tensor: Array | None) -> int:
    """Give later runs another array of the planned dtype, shape and strides.

    `index` counts the operator's inputs.
    """
    return _set_array("aclSetInputTensorAddr", slice(-1), executor, index, tensor)


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclSetOutputTensorAddr(executor: aclOpExecutor | None, index: int, tensor: Array | None) -> int:
    """Give later runs another array of the planned dtype, shape and strides.

    `index` counts the operator's outputs.
    """
    return _set_array("aclSetOutputTensorAddr", slice(-1, None), executor, index, tensor)


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclSetTensorAddr(executor: aclOpExecutor | None, index: int, tensor: Array | None) -> int:
    """Give later runs another array of the planned dtype, shape and strides.

    `index` counts the operator's inputs and then its output.
    """
    return _set_array("aclSetTensorAddr", slice(None), executor, index, tensor)


AclSetInputTensorAddr = aclSetInputTensorAddr
AclSetOutputTensorAddr = aclSetOutputTensorAddr
AclSetTensorAddr = aclSetTensorAddr
