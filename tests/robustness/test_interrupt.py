"""Ctrl-C stops a call that would run for hours, whichever of its dimensions is the long one."""

import os
import signal
import threading
import time

import numpy as np
import pytest

import gradkit
from support import assert_same_bits, normal, resource_limits, run_isolated
from support import repeated_one as ones

LONG = 2**40


def endless_calls():
    def backward(batch, rows, others, width, p):
        pairs = ones(*batch, rows, others)
        x1, x2 = np.zeros((rows, width), np.float32), ones(*batch, others, width)
        return lambda: gradkit.cdist_backward(pairs, x1, x2, pairs, p)

    cloud, wide = normal((2**20, 3)), normal((2**18, 32))
    # No box is ever far enough from the centre to be skipped.
    sphere, centre = cloud / np.linalg.norm(cloud, axis=1, keepdims=True), 0 * cloud

    return {
        "many pairs": lambda: gradkit.cdist(ones(2000, 2**20), ones(2000, 2**20), 1.5),
        "one long pair": lambda: gradkit.cdist(ones(1, LONG), ones(1, LONG)),
        "gradient of many pairs": backward((), 2**14, 2**26, 64, 2),
        "gradient of one point": backward((), 1, LONG, 3, 1.5),
        "gradient of a broadcast point": backward((LONG,), 1, 2, 20, 1),
        "many queries": lambda: gradkit.knn(ones(2**20, 8), ones(2**26, 8), 2),
        "one query": lambda: gradkit.knn(ones(1, 3), ones(LONG, 3)),
        "one long neighbour": lambda: gradkit.knn(ones(1, LONG), ones(1, LONG)),
        "screened search": lambda: gradkit.knn(wide, wide, 4),
        "building of boxes": lambda: gradkit.knn(centre, sphere),
        "search of boxes": lambda: gradkit.knn(centre, sphere[: 2**16]),
        "chamfer": lambda: gradkit.chamfer(ones(2**20, 8), ones(2**20, 8)),
        "softmin": lambda: gradkit.softmin(cloud, cloud, 1.0),
        "softmin of one row": lambda: gradkit.softmin(ones(1, 3), ones(2**36, 3), 1.0),
        "kernel_sum": lambda: gradkit.kernel_sum(wide, wide, wide, 1.0, squared=True),
        "one long group": lambda: gradkit.grouped_bias_add_grad(ones(LONG, 3), [LONG]),
        "long windows": lambda: gradkit.unfold_grad(ones(2**20, 2**20), [2**21 - 1], 0, 2**20, 1),
        "large windows": lambda: gradkit.col2im(ones(2**20, 2**20), 2**11 - 1, 2**10),
    }


@resource_limits(more_seconds=30)
def interrupt_each_call(threads):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gradkit.set_num_threads(threads)
    x = normal((100, 64))
    expected = gradkit.cdist(x, x)
    sent = []

    def press_ctrl_c():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    for name, call in endless_calls().items():
        print(name, flush=True)
        threading.Timer(0.05, press_ctrl_c).start()
        with pytest.raises(KeyboardInterrupt):
            call()
        assert time.monotonic() - sent.pop() < 1
    assert_same_bits(gradkit.cdist(x, x), expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_call_within_a_second(threads):
    run_isolated(interrupt_each_call, threads)


@resource_limits()
def call_from_a_signal_handler():
    x, results = normal((100, 64)), []

    def handler(*_):
        results.append(gradkit.cdist(x, x))
        if len(results) == 2:
            raise TimeoutError

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.09)
    with pytest.raises(TimeoutError):
        endless_calls()["many pairs"]()
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert_same_bits(results[:2], [gradkit.cdist(x, x)] * 2)


def test_a_signal_handler_may_call_return_or_raise():
    run_isolated(call_from_a_signal_handler)
