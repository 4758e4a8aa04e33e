"""No call copies a whole strided input, or holds every difference of cdist."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest

import gradkit
from support import run_isolated

MIB = 2**20


def peak_bytes():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def check_calls_against_peak():
    side = 3072
    x, out = np.ones((side, side), np.float32).T, np.ones((side, side), np.float32)
    points, small = x[:400, :128], out[:400, :128]
    pairs, half = x[:400, :400], x[:, : side // 2]
    calls = {
        "grouped_bias_add": lambda: gradkit.grouped_bias_add(x, x[:2], [5, side], out=out),
        "grouped_bias_add_grad": lambda: gradkit.grouped_bias_add_grad(x, [5, side], out=out[:2]),
        "swiglu_grad": lambda: gradkit.swiglu_grad(half, x, out=out),
        "silu_mul": lambda: gradkit.silu_mul(x, x, out=out.T[::-1]),
        "unfold_grad": lambda: gradkit.unfold_grad(x, [2 * side - 1], 0, side, 1),
        "im2col": lambda: gradkit.im2col(x[None], 2, stride=2, out=out.reshape(4, -1)),
        "col2im": lambda: gradkit.col2im(x, (side, side), (1, side), out=out[None]),
        "cdist of long points": lambda: gradkit.cdist(x[:2], x),
        "cdist_backward of long points": lambda: gradkit.cdist_backward(x[:2], x[:2], x, x[:2]),
        "cdist_backward of many pairs": lambda: gradkit.cdist_backward(x, x[:, :2], x[:, :2], x),
    }
    for p in (1, 1.5, 2, math.inf):
        calls[f"cdist, p = {p}"] = lambda p=p: gradkit.cdist(points, points, p, out=out[:400, :400])
        calls[f"cdist_backward, p = {p}"] = lambda p=p: gradkit.cdist_backward(
            pairs, points, points, pairs, p, out=small
        )
    gradkit.set_num_threads(2)
    before = peak_bytes()
    for name, call in calls.items():
        call()
        assert peak_bytes() - before < 16 * MIB, f"{name}: {peak_bytes() - before} bytes"


def check_many_points_against_a_few():
    x1, out = np.ones((60_000, 64), np.float32), np.ones((60_000, 64), np.float32)
    pairs = np.ones((60_000, 130), np.float32)
    gradkit.set_num_threads(1)
    before = peak_bytes()
    for p in (1, 2):
        for count in (32, 33, 128, 130):
            few = pairs[:, :count]
            gradkit.cdist_backward(few, x1, x1[:count], few, p, out=out)
            gradkit.cdist(x1, x1[:count], p, out=few)
            few[...] = 1
            assert peak_bytes() - before < 4 * MIB, f"p = {p}, {count} points"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("check", [check_calls_against_peak, check_many_points_against_a_few])
def test_scratch_is_a_few_mebibytes_a_thread(check):
    run_isolated(check)
