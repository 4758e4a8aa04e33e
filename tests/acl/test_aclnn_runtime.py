"""What gradkit.aclnn adds to the C library: arrays' lifetimes, and arguments of any kind."""

import concurrent.futures
import copy
import inspect
import time
import weakref

import numpy as np
import pytest
from acl_calls import INVALID, NULL, assert_failed, compute, ones, plan, queue

import gradkit
from gradkit import aclnn
from support import BareDLPack, assert_same_bits, normal, run_python, to_torch

BAD_PARAM = aclnn.ACL_ERROR_INVALID_PARAM


def made(result):
    status, value = result
    assert status == 0
    return value


@pytest.fixture
def stream():
    created = made(aclnn.aclrtCreateStream())
    yield created
    aclnn.aclrtDestroyStream(created)


def planned_sums(rows=None):
    """A call that needs a workspace: its output, and its second phase's first three arguments."""
    out = ones(2, 2)
    status, size, executor = plan(
        "GroupedBiasAddGrad", ones(5, 2) if rows is None else rows, [2, 5], out
    )
    assert (status, size > 0) == (0, True)
    return out, np.empty(size, np.uint8), size, executor


def queue_slow_work(stream):
    points = np.broadcast_to(np.float32(1), (400, 300))
    queue("Cdist", points, -points, 1.7, 0, ones(400, 400), stream=stream)


def wait_by_event(stream):
    event, other = made(aclnn.aclrtCreateEvent()), made(aclnn.aclrtCreateStream())
    assert aclnn.aclrtRecordEvent(event, stream) == aclnn.aclrtStreamWaitEvent(other, event) == 0
    return aclnn.aclrtDestroyStream(other)


WAITS = {
    "stream": aclnn.aclrtSynchronizeStream,
    "device": lambda _: aclnn.aclrtSynchronizeDevice(),
    "timeout": lambda stream: aclnn.aclrtSynchronizeStreamWithTimeout(stream, 10**6),
    "operators": lambda _: aclnn.aclnnInit() or aclnn.aclnnFinalize(),
    "another stream": wait_by_event,
    "destroy": aclnn.aclrtDestroyStream,
    "free": lambda _: aclnn.aclrtFree(made(aclnn.aclrtMalloc(8))),
    "reset": lambda _: aclnn.aclrtSetDevice(0) or aclnn.aclrtResetDevice(0),
    "finalize": lambda _: aclnn.aclInit() or aclnn.aclFinalize(),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("convert", [np.asarray, BareDLPack, to_torch])
def test_arrays_live_until_the_work_is_done_and_no_longer(stream, wait, convert):
    rows = ones(5, 2)
    out, workspace, size, executor = planned_sums(convert(rows))
    watched = [weakref.ref(rows), weakref.ref(workspace)]
    del rows
    queue_slow_work(stream)
    assert aclnn.aclnnGroupedBiasAddGrad(workspace, size, executor, stream) == 0
    del workspace
    alive = all(array() is not None for array in watched)
    assert alive or out.tolist() == [[2, 2], [3, 3]]
    assert WAITS[wait](stream) == 0
    assert out.tolist() == [[2, 2], [3, 3]]
    assert [array() for array in watched] == [None, None]


def test_an_executor_holds_its_arrays_until_it_is_released():
    for release in (aclnn.aclDestroyAclOpExecutor, lambda _: 0):
        rows = ones(5, 2)
        out, workspace, size, executor = planned_sums(rows)
        watched = weakref.ref(rows)
        del rows
        assert aclnn.aclSetAclOpExecutorRepeatable(executor) == 0
        for value in (1, 4):
            watched()[...] = value
            assert aclnn.aclnnGroupedBiasAddGrad(workspace, size, executor, None) == 0
            assert aclnn.aclrtSynchronizeStream(None) == 0
            assert out[:, 0].tolist() == [2 * value, 3 * value]
        assert release(executor) == 0
        assert (watched() is None) == (release is aclnn.aclDestroyAclOpExecutor)
        del executor
        assert watched() is None


def test_executor_and_workspace_mistakes(stream):
    out, workspace, size, executor = planned_sums()
    run = aclnn.aclnnGroupedBiasAddGrad
    assert_failed(run(workspace, size, None, None), NULL, "executor is None")
    assert_failed(run(None, size, executor, None), NULL, "workspace is null")
    for buffer, claimed, words in [
        (workspace, size - 1, f"workspaceSize is {size - 1}"),
        (workspace, -1, "workspaceSize is -1"),
        (workspace[1:], size, f"workspace holds {size - 1} bytes"),
        (np.empty(2 * size, np.uint8)[::2], size, "contiguous"),
        (to_torch(ones(1)).expand(size), size, "contiguous"),
        (bytes(size), size, "read-only"),
        (np.empty(size, object), size, "Python objects"),
        (workspace.ctypes.data, size, "workspace is of type int"),
    ]:
        assert_failed(run(buffer, claimed, executor, None), INVALID, words)
    assert_failed(run(workspace, size, stream, None), INVALID, "executor is of type aclrtStream")
    assert_failed(aclnn.aclnnSwiGlu(workspace, size, executor, None), INVALID, "executor is for")
    assert aclnn.aclrtDestroyStream(stream) == 0
    assert_failed(run(workspace, size, executor, stream), INVALID, "stream is 0x")
    assert aclnn.aclrtSynchronizeDevice() == 0
    assert (out == 1).all()
    assert run(bytearray(size), size, executor, None) == 0
    assert_failed(run(workspace, size, executor, None), INVALID, "run already")
    assert aclnn.aclrtSynchronizeStream(None) == 0
    assert out.tolist() == [[2, 2], [3, 3]]
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(executor)


def test_array_resized_between_the_phases():
    array, tensor = ones(5, 2), to_torch(ones(5, 2)).clone()
    calls = [planned_sums(rows)[1:] for rows in (array, tensor)]
    array.resize((1,), refcheck=False)
    tensor.resize_(100_000)
    for arguments in calls:
        assert_failed(aclnn.aclnnGroupedBiasAddGrad(*arguments), INVALID, "gradY", "other memory")


def test_pytorch_rules():
    import torch

    x, out = torch.ones(4), torch.ones(2)
    tracked = torch.ones(4, requires_grad=True)
    for bad, words in [
        (tracked, "gradkit.torch"),
        (x.to("meta"), "meta"),
        (x.to_sparse(), "sparse"),
        (x.cfloat(), "complex64"),
    ]:
        assert_failed(plan("SwiGlu", bad, 0, out), INVALID, words)
    with torch.no_grad():
        assert_same_bits(compute("SwiGlu", tracked, 0, out), gradkit.swiglu(x))
    assert out._version == 1
    assert_same_bits(compute("SwiGlu", torch._neg_view(x), 0, out), gradkit.swiglu(-x))
    _, _, size, executor = planned_sums()
    assert aclnn.aclnnGroupedBiasAddGrad(torch.empty(size, dtype=torch.uint8), size, executor) == 0
    assert aclnn.aclrtSynchronizeStream(None) == 0


def test_out_must_be_writable():
    out = np.broadcast_to(ones(2), (2,))
    for frozen in (out, BareDLPack(out)):
        assert_failed(plan("SwiGlu", ones(4), 0, frozen), INVALID, "out is read-only")


def test_no_argument_raises_or_crashes(stream):
    """Every function, with each of its arguments in turn replaced by each odd value."""
    event = made(aclnn.aclrtCreateEvent())
    _, workspace, size, executor = planned_sums()
    assert aclnn.aclSetAclOpExecutorRepeatable(executor) == 0
    usual = {
        "stream": stream, "event": event, "start": event, "end": event, "executor": executor,
        "workspace": workspace, "workspaceSize": size, "inputSizes": [2, 2], "deviceId": 1,
    } | dict.fromkeys(
        ["dim", "size", "step", "p", "computeMode", "groupIdxType", "policy", "kind", "value",
         "count", "maxCount", "destMax", "index", "timeout", "flag", "priority"], 1
    )  # fmt: skip
    released = memoryview(b"")
    released.release()
    odd = [
        None, "text", b"bytes", 1.5, True, -1, 2**31, 2**63 - 1, 2**64, 10**5000, [1, "2"], [2**70],
        object(), np.float32(1), ones(), ones(0), np.zeros(2, "V0"), np.ma.ones(4), released, event,
    ]  # fmt: skip
    unbalanced = {"aclInit", "aclnnInit", "aclGetRecentErrMsg", "aclrtDestroyEvent"}
    refusals = 0
    for name in set(aclnn.__all__) - unbalanced:
        if not inspect.isfunction(function := getattr(aclnn, name)):
            continue
        parameters = inspect.signature(function).parameters
        for parameter in parameters:
            for value in odd:
                arguments = {key: usual.get(key, ones(2, 2)) for key in parameters}
                result = function(**arguments | {parameter: value})
                if result[0] if isinstance(result, tuple) else result:
                    assert aclnn.aclGetRecentErrMsg().startswith((function.__name__, "aclCreate"))
                    refusals += 1
    assert refusals > 1500
    assert aclnn.aclrtSynchronizeDevice() == 0
    with pytest.raises(TypeError, match="missing"):
        aclnn.aclnnSwiGluGetWorkspaceSize(ones(2))


def test_memory_calls(stream):
    block, host = made(aclnn.aclrtMalloc(16)), made(aclnn.aclrtMallocHost(8))
    to_device, to_host = aclnn.ACL_MEMCPY_HOST_TO_DEVICE, aclnn.ACL_MEMCPY_DEVICE_TO_HOST
    assert aclnn.aclrtMemset(block, 16, 0, 16) == 0
    assert aclnn.aclrtMemcpy(block, 16, np.float32([1, 2, 3]), 12, to_device) == 0
    out = made(aclnn.aclrtMalloc(8)).view(np.float32)
    queue("SwiGlu", block.view(np.float32), 0, out, stream=stream)
    assert aclnn.aclrtMemcpyAsync(host, 8, out, 8, to_host, stream) == 0
    assert aclnn.aclrtFree(block) == 0
    assert_same_bits(host.view(np.float32), gradkit.swiglu(np.float32([1, 2, 3, 0])))

    assert_failed(aclnn.aclrtFree(block), BAD_PARAM, "already been freed")
    assert_failed(aclnn.aclrtFree(host), BAD_PARAM, "from aclrtMalloc")
    assert_failed(aclnn.aclrtMemcpy(host, 16, block, 9, to_host), BAD_PARAM, "dst holds 8 bytes")
    assert_failed(aclnn.aclrtMemcpy(block, 16, host, 9, to_device), BAD_PARAM, "src holds 8 bytes")
    assert_failed(aclnn.aclrtMemcpy(host, 4, block, 8, to_host), BAD_PARAM, "destMax")
    assert_failed(aclnn.aclrtMemcpy(host, 8, block, 8, 8), BAD_PARAM, "kind is 8")
    assert_failed(aclnn.aclrtMalloc(2**62), aclnn.ACL_ERROR_BAD_ALLOC, f"size is {2**62}")
    assert aclnn.aclrtFreeHost(host) == 0


def test_more_memory_calls(stream):
    status, free, total = aclnn.aclrtGetMemInfo(aclnn.ACL_HBM_MEM)
    policy = aclnn.ACL_MEM_MALLOC_HUGE1G_ONLY_P2P | aclnn.ACL_MEM_TYPE_HIGH_BAND_WIDTH
    block = made(aclnn.aclrtMallocAlign32(33, policy))
    assert (status, block.size) == (0, 64)
    assert aclnn.aclrtGetMemInfo(aclnn.ACL_DDR_MEM) == (0, free - 64, total)
    assert_failed(aclnn.aclrtMalloc(8, 8), BAD_PARAM, "policy is 8")

    queue_slow_work(stream)
    source, staged = bytearray(b"ab"), aclnn.ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE
    assert aclnn.aclrtMemsetAsync(block, 64, ord("."), 4, stream) == 0
    assert aclnn.aclrtMemcpyAsync(block, 64, source, 2, staged, stream) == 0
    source[:] = b"xy"
    assert_failed(aclnn.aclrtMemsetAsync(block, 99, 0, 65, stream), BAD_PARAM, "ptr holds 64")
    assert aclnn.aclrtFree(block) == 0
    assert block[:4].tobytes() == b"ab.."


def test_the_device_and_strict_mode(monkeypatch, tmp_path):
    assert aclnn.aclrtGetDevice() == (0, 0)
    assert aclnn.aclrtGetRunMode() == (0, aclnn.ACL_HOST)
    assert aclnn.aclrtGetSocName() == "Ascend910B1"
    assert_failed(aclnn.aclnnInit(tmp_path / "acl.json"), INVALID, "acl.json", "No such file")
    assert_failed(aclnn.aclnnInit("a\0b"), INVALID, "null character")
    assert_failed(aclnn.aclnnInit(3), INVALID, "aclnnInit: ")
    monkeypatch.setenv("GRADKIT_ACL_STRICT", "1")
    assert aclnn.aclInit() == 0
    assert_failed(aclnn.aclInit(), aclnn.ACL_ERROR_REPEAT_INITIALIZE, "already")
    assert aclnn.aclFinalize() == 0
    assert_failed(aclnn.aclrtMalloc(2**62), aclnn.ACL_ERROR_RT_MEMORY_ALLOCATION, "size is")
    monkeypatch.setenv("GRADKIT_ACL_PRODUCT", "A1")
    assert aclnn.aclrtGetSocName() is None
    assert "GRADKIT_ACL_PRODUCT is 'A1'" in aclnn.aclGetRecentErrMsg()


def test_a_context_takes_its_streams_and_their_arrays_with_it():
    usual, context = made(aclnn.aclrtGetCurrentContext()), made(aclnn.aclrtCreateContext(0))
    assert usual != context
    assert {made(aclnn.aclrtGetCurrentContext())} == {context}
    own = made(aclnn.aclrtCreateStreamWithConfig(0, aclnn.ACL_STREAM_FAST_LAUNCH))
    x, outs = ones(4), [ones(2), ones(2)]
    for chosen, out in zip([None, own], outs, strict=True):
        queue_slow_work(chosen)
        queue("SwiGlu", x, 0, out, stream=chosen)
    held = weakref.ref(x)
    del x
    assert aclnn.aclrtSetCurrentContext(usual) == aclnn.aclrtDestroyContext(context) == 0
    assert held() is None
    for out in outs:
        assert_same_bits(out, gradkit.swiglu(ones(4)))
    assert_failed(aclnn.aclrtStreamQuery(own), BAD_PARAM, "not live")
    assert_failed(aclnn.aclrtSetCurrentContext(context), BAD_PARAM, "not live")


def test_polling_a_stream_and_resetting_an_event(stream):
    event = made(aclnn.aclrtCreateEventWithFlag(aclnn.ACL_EVENT_SYNC | aclnn.ACL_EVENT_TIME_LINE))
    queue_slow_work(stream)
    assert aclnn.aclrtRecordEvent(event, stream) == 0
    while status := aclnn.aclrtSynchronizeStreamWithTimeout(stream, 1):
        assert status == aclnn.ACL_ERROR_RT_STREAM_SYNC_TIMEOUT
    assert aclnn.aclrtStreamQuery(stream) == (0, aclnn.ACL_STREAM_STATUS_COMPLETE)
    assert aclnn.aclrtEventElapsedTime(event, event) == (0, 0)
    assert aclnn.aclrtResetEvent(event, stream) == 0
    assert_failed(aclnn.aclrtEventElapsedTime(event, event), BAD_PARAM, "not been recorded")


def test_events(stream):
    assert aclnn.aclrtGetDeviceCount() == (0, 1)
    start, end = made(aclnn.aclrtCreateEvent()), made(aclnn.aclrtCreateEvent())
    assert_failed(aclnn.aclrtEventElapsedTime(start, end), BAD_PARAM, "not been recorded")
    assert aclnn.aclrtRecordEvent(start, stream) == 0
    queue_slow_work(stream)
    assert aclnn.aclrtRecordEvent(end, stream) == 0
    while made(aclnn.aclrtQueryEventStatus(end)) != aclnn.ACL_EVENT_RECORDED_STATUS_COMPLETE:
        time.sleep(0.001)
    assert aclnn.aclrtSynchronizeEvent(end) == 0
    assert made(aclnn.aclrtEventElapsedTime(start, end)) > 0
    assert aclnn.aclrtDestroyEvent(end) == 0
    assert_failed(aclnn.aclrtSynchronizeEvent(end), BAD_PARAM, "not live")


def test_several_threads_each_with_its_own_message(stream):
    def work(seed):
        for call in range(40):
            x, out = normal((3, 8), seed=100 * seed + call), ones(3, 4)
            chosen = stream if call % 2 else None
            queue("SwiGlu", x.copy(), 1, out, stream=chosen)
            assert plan("SwiGlu", x, 10 + seed, out)[0] == INVALID
            assert aclnn.aclrtSynchronizeStream(chosen) == 0
            assert f"dim is {10 + seed};" in aclnn.aclGetRecentErrMsg()
            assert_same_bits(out, gradkit.swiglu(x))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert pool.submit(aclnn.aclGetRecentErrMsg).result() is None
        list(pool.map(work, range(6)))


def test_flat_memory_fork_and_exit_with_work_queued():
    code = """
        import os, sys
        import numpy as np
        from gradkit import aclnn

        def queue(points, out):
            _, size, executor = aclnn.aclnnCdistGetWorkspaceSize(points, -points, 1.0, 0, out)
            assert aclnn.aclnnCdist(np.empty(size, np.uint8), size, executor, None) == 0
            return out

        def resident_bytes(calls):
            for _ in range(calls):
                queue(np.ones((1, 1), "f"), np.ones((1, 1), "f"))
                aclnn.aclnnSwiGluGetWorkspaceSize(np.ones(2, "f"), 0, np.ones(1, "f"))
                assert aclnn.aclrtSynchronizeStream(None) == 0
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")

        warm = resident_bytes(300)
        assert resident_bytes(4000) - warm < 256 * 1024

        out = queue(np.ones((300, 50), "f"), np.ones((300, 300), "f"))
        if os.fork() == 0:
            again = queue(np.ones((300, 60), "f"), np.ones((300, 300), "f"))
            assert aclnn.aclrtSynchronizeStream(None) == 0
            os._exit(int((out != 100).any() or (again != 120).any()))
        assert os.wait()[1] == 0

        points, out = np.ones((2000, 2000), "f"), np.empty((2000, 2000), "f")
        _, size, executor = aclnn.aclnnCdistGetWorkspaceSize(points, -points, 1.7, 0, out)
        workspace = np.empty(size, np.uint8)
        aclnn.aclSetAclOpExecutorRepeatable(executor)
        for _ in range(2000):
            assert aclnn.aclnnCdist(workspace, size, executor, None) == 0
        print("torch" in sys.modules)
    """
    assert run_python(code) == "False"
