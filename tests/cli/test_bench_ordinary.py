"""The sweep of ordinary calls: what it draws, what it checks and how it sums up."""

import itertools
import math

import numpy as np
import pytest
import torch

import gradkit.torch
from gradkit._bench import timing
from gradkit._bench.checking import WrongResultError
from gradkit._bench.ordinary import sweep
from gradkit._bench.ordinary.calls import OrdinaryCall, Sweep, drawn
from gradkit._bench.ordinary.wide import Embeddings
from gradkit._bench.rows import UnavailableError

CALLS = list(itertools.islice(drawn(0), 160))
SMALLEST = {call.function: call for call in sorted(CALLS, key=lambda c: -math.prod(c.shapes[0]))}


@pytest.fixture(autouse=True)
def _single_calls(monkeypatch):
    monkeypatch.setattr(sweep, "_turn", timing.seconds)


def test_the_seed_fixes_the_calls():
    assert list(itertools.islice(drawn(0), 160)) == CALLS != list(itertools.islice(drawn(1), 160))


def test_the_calls_have_every_function_type_layout_and_p():
    assert set(SMALLEST) == {"cdist", "unfold", "swiglu", "silu_mul", "grouped_bias_add"}
    assert {call.dtype for call in CALLS} == {"float16", "bfloat16", "float32", "float64"}
    assert {call.layout for call in CALLS} == {"contiguous", "transposed", "sliced"}
    orders = {call.attributes[0] for call in CALLS if call.function == "cdist"}
    assert orders == {0.5, 1, 1.5, 2, 3, math.inf}


@pytest.mark.parametrize("function", sorted(SMALLEST))
def test_only_the_patched_route_runs_under_the_patch(function, monkeypatch):
    patches, patch = [], gradkit.torch.patch
    monkeypatch.setattr(gradkit.torch, "patch", lambda: patches.append(patch()) or patches[-1])
    is_patched = function in ("cdist", "unfold")
    timed = sweep.time_call(SMALLEST[function], rounds=2)
    assert list(timed.seconds) == ["stock", "direct", "patched"][: 2 + is_patched]
    served = [sum(count.gradkit for count in each.counts.values()) for each in patches]
    assert served == [1, 1, 1] * is_patched


def test_a_wrong_gradient_fails_the_sweep(monkeypatch):
    def nearly(x1, x2, p):
        return torch.cdist(x1 + 1e-4 * (x1 - x1.detach()), x2, p)

    monkeypatch.setattr(gradkit.torch, "cdist", nearly)
    with pytest.raises(WrongResultError, match=r"cdist\(4x3, 5x3, 1\), direct: .* by 1.0e-04"):
        sweep.time_call(OrdinaryCall("cdist", ((4, 3), (5, 3)), (1.0,)), rounds=1)


def test_calls_are_summed_up_by_class_and_route():
    def timed(rows, stock, **routes):
        return sweep.Timed(OrdinaryCall("swiglu", ((rows, 2),)), {"stock": stock, **routes})

    timings = [
        timed(1, 1e-4, direct=1e-3),
        timed(2, 4e-4, direct=1e-4, patched=5e-4),
        timed(3, 4e-4, direct=8e-4),
        timed(4, 6e-4, direct=2e-4),
        timed(5, 2e-3, direct=1e-5),
    ]

    def figure(route, statistic, least=2e-4, most=1e-3):
        wanted = Sweep(route=route, statistic=statistic, least=least, most=most)
        return sweep.summed_up(wanted, timings)

    median, worst = figure("direct", "median"), figure("direct", "worst")
    assert (median["value"], worst["value"]) == pytest.approx((3, 0.5))
    assert median["detail"].startswith("3 calls, 1 slower than stock; from 0.500x to 4.00x")
    assert worst["detail"].startswith("swiglu(3x2): 0.500x, 800 us against 400 us; swiglu(4x2)")
    assert figure("patched", "median")["value"] == pytest.approx(0.8)
    with pytest.raises(UnavailableError, match="no call is in this class"):
        figure("patched", "median", 1e-3, math.inf)


@pytest.mark.parametrize("arrangement", ["normal", "clustered", "far from the origin"])
def test_the_wide_rows_expect_what_pytorch_gives_in_float64(arrangement):
    step = Embeddings(20, 40, arrangement, dtype="float64")
    inputs = step.inputs()
    (stock,) = step.peers(inputs)
    for found, expected in zip(stock.prepare()(), step.expected(inputs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)
