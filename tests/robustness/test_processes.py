"""Forks, threads, import order, exit and leaks."""

import concurrent.futures
import contextlib
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import gradkit
from support import (
    FLOAT_MODES,
    OPERATORS,
    WRITERS,
    BareDLPack,
    assert_same_bits,
    large_cases,
    normal,
    run_isolated,
    run_python,
    to_torch,
    typical_case,
    using_float_mode,
    using_threads,
)


def threaded_calls(convert=np.asarray):
    """A call of each operator that is large enough for several threads."""
    chosen = [next(case for case in large_cases() if case.name == name) for name in WRITERS]
    return [(case, case.args("float32", convert)) for case in chosen]


def fork_after_threads():
    gradkit.set_num_threads(4)
    calls = threaded_calls()
    expected = [case.run(args) for case, args in calls]
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(60)  # Ends a child that hangs.
            gradkit.set_num_threads(4)
            assert_same_bits([case.run(args) for case, args in calls], expected)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert gradkit.get_num_threads() == 4
    assert_same_bits([case.run(args) for case, args in calls], expected)


def test_a_forked_child_after_threads_were_used():
    run_isolated(fork_after_threads)


def load_data_after_threads():
    import torch

    torch.set_num_threads(3)
    calls = threaded_calls(to_torch) + threaded_calls()
    expected = [case.run(args) for case, args in calls]
    loader = torch.utils.data.DataLoader(
        range(len(calls)),
        batch_size=None,
        collate_fn=lambda index: calls[index][0].run(calls[index][1]),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_same_bits(list(loader), expected)


def test_data_loader_workers_after_threads_were_used():
    run_isolated(load_data_after_threads)


def test_many_python_threads_at_once():
    calls = threaded_calls() + [(case, case.args()) for case in map(typical_case, OPERATORS)]
    expected = [case.run(args) for case, args in calls]
    start = threading.Barrier(16)

    def work(seed):
        start.wait()
        for index in np.random.default_rng(seed).permutation(2 * len(calls)) % len(calls):
            case, args = calls[index]
            assert_same_bits(case.run(args), expected[index], case)
            with pytest.raises(ValueError, match=f"dim is {seed + 1};"):
                gradkit.swiglu(np.ones(2), seed + 1)

    with using_threads(2), concurrent.futures.ThreadPoolExecutor(start.parties) as pool:
        list(pool.map(work, range(start.parties)))


def test_groups_that_another_thread_is_changing():
    """Whatever the call reads from group_idx, it must be the same values that it checked."""
    rows, ends, stop = np.ones((4096, 16), np.float32), np.arange(1, 4097), threading.Event()

    def scribble():
        while not stop.is_set():
            ends[-2] = 2**40
            time.sleep(0)
            ends[-2] = 4095
            time.sleep(0)

    writer = threading.Thread(target=scribble)
    writer.start()
    try:
        for _ in range(300):
            with contextlib.suppress(ValueError):
                assert (gradkit.grouped_bias_add_grad(rows, ends) == 1).all()
    finally:
        stop.set()
        writer.join()


@pytest.mark.parametrize("imports", ["gradkit, torch", "torch, gradkit"])
def test_either_import_order_shares_one_thread_pool(imports):
    """OpenMP keeps a team's threads, so a second pool would show as more threads."""
    code = f"""
        import os, {imports}

        x = torch.ones(512, 1024)
        gradkit.set_num_threads(7)  # Calls on tensors follow PyTorch's count instead.
        torch.set_num_threads(3)
        others = len(os.listdir("/proc/self/task")) - 1
        result = gradkit.swiglu(x)
        print(len(os.listdir("/proc/self/task")) - others)
        assert torch.allclose(result, torch.nn.functional.silu(x[:, :512]))
        print(len(os.listdir("/proc/self/task")) - others)
    """
    assert run_python(code, env={"OMP_NUM_THREADS": "1"}).split() == ["3", "3"]


def exit_while_daemons_are_inside_calls():
    x = np.broadcast_to(np.float32(1), (2, 2**40))

    def call_for_ever(args):
        while True:
            gradkit.cdist(*args)

    # One call that outlasts the process, and some that return while the interpreter shuts down.
    for args in [(x, x, 1.5), *[(normal((n, 64)),) * 2 for n in (1, 2, 8, 100, 300)]]:
        threading.Thread(target=call_for_ever, args=(args,), daemon=True).start()
    time.sleep(0.05)


def test_exit_with_daemon_threads_inside_calls():
    for _ in range(2):
        run_isolated(exit_while_daemons_are_inside_calls, timeout=60)


def start_the_thread_pool_under_flush_to_zero():
    """New threads inherit their parent's mode, so here every thread of the pool flushes."""
    tiny = normal((100, 400), scale=1e-39)
    gate, pairs = normal(tiny.shape, seed=1), abs(tiny[:, :100])
    calls = [
        lambda: gradkit.grouped_bias_add_grad(np.tile(tiny, (10, 1)), [7, 1000]),
        lambda: gradkit.silu_mul(gate, tiny),
        lambda: gradkit.unfold_grad(np.tile(tiny, (10, 1, 1)), (10, 499), 1, 400, 1),
        lambda: gradkit.cdist(tiny, tiny),
        lambda: gradkit.cdist_backward(pairs, tiny, tiny, pairs, 1),
    ]
    gradkit.set_num_threads(1)
    expected = [call() for call in calls]
    assert all(np.count_nonzero(result) > result.size / 2 for result in expected)
    gradkit.set_num_threads(4)
    with using_float_mode("flush"):
        assert not (tiny * gate).any()
        results = [call() for call in calls]
    assert_same_bits(results, expected)


@pytest.mark.skipif(not FLOAT_MODES, reason="does not know this CPU's control register")
def test_a_process_that_flushes_to_zero():
    run_isolated(start_the_thread_pool_under_flush_to_zero)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def call_100000_times():
    calls = []
    for case in map(typical_case, OPERATORS):
        for convert in (np.asarray, to_torch, BareDLPack):
            calls.append((case, case.args("float32", convert), {}))
        if case.name in WRITERS:
            out = case.run(case.args())
            calls.append((case, case.args(), {"out": to_torch(out)}))
            calls.append((case, case.args("float32", BareDLPack), {"out": out[1:]}))
    calls.append((typical_case("grouped_bias_add_grad"), (np.ones((3, 2)), [2, 1, 3]), {}))

    def repeat(count):
        for index in range(count):
            case, args, out = calls[index % len(calls)]
            with contextlib.suppress(ValueError):
                case.run(args, **out)

    def reference_counts():
        return [sys.getrefcount(a) for _, args, out in calls for a in (args[0], *out.values())]

    repeat(2000)
    before, counts = resident_bytes(), reference_counts()
    repeat(100_000)
    assert resident_bytes() - before < 2**18, resident_bytes() - before
    assert reference_counts() == counts


def test_memory_is_flat_over_100000_calls():
    run_isolated(call_100000_times)
