"""Giving a planned executor other arrays."""

import concurrent.futures
import weakref

import numpy as np
import pytest
from acl_calls import INVALID, assert_failed, ones, plan

import gradkit
from gradkit import aclnn
from gradkit.aclnn import _addresses
from support import assert_same_bits, normal, run_python


def repeatable(operator, *arguments):
    """The executor, and a function that queues it."""
    status, size, executor = plan(operator, *arguments)
    assert status == aclnn.aclSetAclOpExecutorRepeatable(executor) == 0
    second_phase = getattr(aclnn, f"aclnn{operator}")
    return executor, lambda: second_phase(np.empty(size, np.uint8), size, executor)


def test_each_queued_run_keeps_its_arrays():
    executor, run = repeatable("SwiGluGrad", ones(300, 40), ones(300, 80), 1, ones(300, 80))
    outs, inputs = [ones(300, 80) for _ in range(8)], []
    for seed, out in enumerate(outs):
        x = normal((300, 80), seed=seed)
        inputs.append(weakref.ref(x))
        assert aclnn.aclSetInputTensorAddr(executor, 1, x) == 0
        if seed % 2:
            assert aclnn.aclSetOutputTensorAddr(executor, 0, out) == 0
        else:
            assert aclnn.AclSetTensorAddr(executor, 2, out) == 0
        assert run() == 0
        del x
    assert aclnn.aclrtSynchronizeStream(None) == 0
    for seed, out in enumerate(outs):
        assert_same_bits(out, gradkit.swiglu_grad(ones(300, 40), normal((300, 80), seed=seed)))
    assert [array() is not None for array in inputs] == [False] * 7 + [True]


@pytest.mark.parametrize("index", [1, 2])
def test_an_absent_index_may_be_counted_or_not(index):
    executor, run = repeatable("GroupedBiasAddGrad", ones(1, 3, 2), None, ones(1, 2))
    out = ones(1, 2)
    assert aclnn.aclSetTensorAddr(executor, index, out) == run() == 0
    assert aclnn.aclrtSynchronizeStream(None) == 0
    assert out.tolist() == [[3, 3]]


def test_a_refused_array_changes_nothing():
    x, out = normal((2, 4), seed=0), ones(2, 2)
    executor, run = repeatable("SwiGlu", x, 1, out)
    for index, array, status, words in [
        (0, None, 561103, "tensor is None"),
        (2, ones(2, 2), INVALID, "index is 2; expected 0 for x, 1 for out"),
        (-1, ones(2, 2), INVALID, "index is -1"),
        (0, ones(2, 2), INVALID, "expected ACL_FLOAT (2, 4), as x was"),
        (0, ones(2, 4, dtype="float16"), INVALID, "tensor is ACL_FLOAT16"),
        (0, ones(4, 2).T, INVALID, "byte strides (4, 8); expected (16, 4)"),
        (1, np.broadcast_to(ones(2, 2), (2, 2)), INVALID, "out is read-only"),
    ]:
        assert_failed(aclnn.aclSetTensorAddr(executor, index, array), status, words)
    assert_failed(aclnn.aclSetTensorAddr(None, 0, x), 561103, "executor is None")
    assert run() == aclnn.aclrtSynchronizeStream(None) == 0
    assert_same_bits(out, gradkit.swiglu(x))

    assert aclnn.aclSetOutputTensorAddr(executor, 0, x.reshape(4, 2)[:2]) == 0
    assert_failed(run(), INVALID, "out overlaps x")
    assert aclnn.aclDestroyAclOpExecutor(executor) == 0
    assert_failed(aclnn.aclSetTensorAddr(executor, 0, x), INVALID, "has been released")


def test_an_interrupted_exchange_holds_the_new_array(monkeypatch):
    def interrupted(*arguments, call=_addresses.call):
        call(*arguments)
        raise KeyboardInterrupt

    out = ones(2)
    executor, run = repeatable("SwiGlu", ones(4), 0, out)
    x = normal((4,), seed=0)
    held = weakref.ref(x)
    monkeypatch.setattr(_addresses, "call", interrupted)
    with pytest.raises(KeyboardInterrupt):
        aclnn.aclSetInputTensorAddr(executor, 0, x)
    del x
    assert run() == aclnn.aclrtSynchronizeStream(None) == 0
    assert_same_bits(out, gradkit.swiglu(held()))


def test_exchanged_by_one_thread_while_another_runs():
    out = ones(1, 500)
    executor, run = repeatable("GroupedBiasAddGrad", ones(1, 100, 500), None, out)

    def exchange():
        for _ in range(300):
            assert aclnn.aclSetInputTensorAddr(executor, 0, ones(1, 100, 500)) == 0
            np.zeros((1, 100, 500), np.float32).fill(2)  # Would take a dropped array's place.

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        exchanging = pool.submit(exchange)
        for _ in range(100):
            assert run() == aclnn.aclrtSynchronizeStream(None) == 0
            assert (out == 100).all()
        exchanging.result()


def test_a_fork_in_the_middle_of_another_threads_exchange():
    code = """
        import os, signal, threading
        import numpy as np
        from gradkit import aclnn

        x, out = np.float32([0, 1]), np.ones(1, "f")
        _, size, executor = aclnn.aclnnSwiGluGetWorkspaceSize(x, 0, out)
        entered = threading.Event()

        class Stalling:
            __dlpack_device__ = x.__dlpack_device__

            def __dlpack__(self, **options):
                entered.set()
                threading.Event().wait()

        arguments = executor, 0, Stalling()
        threading.Thread(target=aclnn.aclSetTensorAddr, args=arguments, daemon=True).start()
        assert entered.wait(60)
        if os.fork() == 0:
            signal.alarm(60)
            status = aclnn.aclnnSwiGlu(None, size, executor) or aclnn.aclrtSynchronizeStream(None)
            os._exit(bool(status or out[0]))
        print(os.wait()[1])
    """
    assert run_python(code) == "0"
