"""Both aclnn phases and a synchronisation, against the Python call with `out=`."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from gradkit._bench import timing
from gradkit._bench.checking import Checker
from gradkit._bench.data import Array
from gradkit._bench.problems import Call
from gradkit._bench.rows import Measurement, Row, Settings
from gradkit._bench.tables import listed_times

_NAMES = {
    "grouped_bias_add_grad": "aclnnGroupedBiasAddGrad",
    "swiglu_grad": "aclnnSwiGluGrad",
    "unfold_grad": "aclnnUnfoldGrad",
    "cdist_backward": "aclnnCdistBackward",
}


def _through_c(call: Call, out: Array, cleanup: ExitStack) -> Callable[[], None]:
    """The three calls that host code makes, on tensors that it has already created."""
    from gradkit.aclnn import _arrays, _library

    name = _NAMES[call.function]

    def converted(value: object) -> object:
        if isinstance(value, np.ndarray):
            handle = _arrays.create_tensor(name, _arrays.view_of(name, "a tensor", value))
            cleanup.callback(_library.library.aclDestroyTensor, handle)
        elif isinstance(value, tuple):
            handle = _arrays.create_int_array(value)
            cleanup.callback(_library.library.aclDestroyIntArray, handle)
        else:
            return value if value is None else _number(call, value)
        return handle

    size, executor = ctypes.c_uint64(), ctypes.c_void_p()
    arguments = [converted(value) for value in (*call.arrays, *call.attributes, out)]
    arguments += [ctypes.byref(size), ctypes.byref(executor)]
    plan = partial(_library.call, name + "GetWorkspaceSize", *arguments)
    plan()
    _library.call("aclDestroyAclOpExecutor", executor)
    workspace = np.empty(size.value, np.uint8).ctypes.data_as(ctypes.c_void_p)

    def run() -> None:
        plan()
        _library.call(name, workspace, size, executor, None)
        _library.call("aclrtSynchronizeStream", None)

    return run


def _number(call: Call, value: Any) -> object:
    return ctypes.c_float(value) if call.function == "cdist_backward" else ctypes.c_int64(value)


def _through_python(call: Call, out: Array) -> Callable[[], None]:
    from gradkit import aclnn

    name = _NAMES[call.function]
    plan, launch = getattr(aclnn, name + "GetWorkspaceSize"), getattr(aclnn, name)
    workspace = np.empty(0, np.uint8)

    def run() -> None:
        nonlocal workspace
        status, size, executor = plan(*call.arrays, *call.attributes, out)
        if size > workspace.size:
            workspace = np.empty(size, np.uint8)
        status = status or launch(workspace if size else None, size, executor, None)
        if status := status or aclnn.aclrtSynchronizeStream(None):
            raise RuntimeError(f"status {status}: {aclnn.aclGetRecentErrMsg()}")

    return run


def two_phases(row: Row, settings: Settings) -> Measurement:
    """The figure is the C library's. `gradkit.aclnn` also wraps its arrays on every call."""
    call = row.problem.call()
    out = call()
    checker = Checker(call, row.problem)
    with ExitStack() as cleanup:
        runs: timing.Runs = {
            "out=": partial(call, out),
            "C": _through_c(call, out, cleanup),
            "gradkit.aclnn": _through_python(call, out),
        }
        for run in runs.values():
            out.fill(np.nan)
            run()
            checker.require_exact(out)
        times = timing.medians(runs, settings.rounds)
    return {"value": times["C"] / times["out="], "unit": "x", "detail": listed_times(times)}
