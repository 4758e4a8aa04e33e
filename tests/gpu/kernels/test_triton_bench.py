"""`gradkit bench --device cuda`. Under the interpreter the host's clock stands in for events."""

import json
import time
from dataclasses import replace

import pytest
import torch
from triton_device import INTERPRETED

from gradkit._bench import cuda, runner
from gradkit._bench.problems import Cdist, Grouped, SwiGlu, Unfold
from gradkit._bench.rows import Row, RowOf
from gradkit._bench.steps.gates import Gating
from gradkit._bench.steps.searches import Chamfer, Knn
from gradkit._bench.steps.sums import KernelSum, Softmin
from gradkit._bench.steps.windows import Col2im, Convolution
from gradkit._cli import main

ROWS = [
    Row("grouped", Grouped((40, 8), 3), 99),
    Row("SwiGLU", SwiGlu(4, 16, dtype="bfloat16"), 99),
    Row("unfold", Unfold((2, 20), size=4, step=2), 99),
    Row("cdist, p = 1", Cdist(4, 5, 3, p=1), 99),
    Row("cdist, p = 2", Cdist(4, 5, 3, p=2), 99),
]
STEPS = [
    Chamfer(5, 4, 3, batch=(2,)),
    Knn(4, 5, 3, 2),
    Softmin(4, 5, 3),
    KernelSum(4, 5, 3),
    Gating(2, 4, activation="gelu"),
    Col2im((1, 2, 4, 4), 2, turned=True),
    Convolution((1, 2, 4, 4), 2),
]


class HostEvent:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.seconds = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end.seconds - self.seconds)


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """Runs the command on these rows, and returns its status and results."""
    if INTERPRETED:
        monkeypatch.setattr(cuda, "_gpu", lambda: ("cpu", "the interpreter"))
        monkeypatch.setattr(cuda, "_FLUSH_BYTES", 4)
        monkeypatch.setattr(cuda, "_CALLS_A_TURN", 1)
        monkeypatch.setattr(torch.cuda, "Event", HostEvent)
        monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (1 << 30, 1 << 30))
        monkeypatch.setattr(cuda, "_peak_bytes", lambda run: sum(x.nbytes for x in run()))

    def run(rows, *options, suite="main"):
        monkeypatch.setattr(runner, "select", lambda *_: [(suite, row) for row in rows])
        saved = tmp_path / "results.json"
        status = main(["bench", "--device=cuda", "--rounds=1", f"--json={saved}", *options])
        return status, json.loads(saved.read_text())["results"] if saved.exists() else None

    return run


def test_rows_have_peers_a_copy_and_the_gpus_targets(bench, capsys):
    status, results = bench(ROWS, "--peers=eager,jax")
    assert status == 0
    targets = [(result["least_share"], result["at_least"]) for result in results]
    assert targets == [(0.8, None)] * 3 + [(None, 5), (None, None)]
    assert {result["verdict"] for result in results[:4]} <= {"met", "MISSED"}
    for result in results:
        measured = result["measured"]
        assert measured["fastest_peer"] in measured["peer_seconds"]
        assert measured["value"] > 0
        assert measured["peer_host_seconds"].keys() == measured["peer_seconds"].keys()
        if INTERPRETED:  # The one call that is timed lies between the two events.
            assert 0 < measured["gradkit_host_seconds"] <= measured["gradkit_seconds"]
        assert ("limit" in measured) == (not result["name"].startswith("cdist"))
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("80% of limit", "gradkit on host", "peer on host"))


def test_whole_steps_race_the_peers_that_take_tensors(bench):
    rows = [RowOf(type(step).__name__, step, 99, method="whole_step") for step in STEPS]
    status, results = bench(rows, "--peers=eager,jax,scipy", suite="steps")
    assert [result["measured"].get("failure") for result in results] == [None] * len(STEPS)
    assert status == 0
    for result in results:
        measured = result["measured"]
        assert result["at_least"] is None
        assert measured["absent"] == {}
        assert set(measured["peer_seconds"]) <= {"PyTorch", "torch.cdist", "chunked addmm"}
        assert min(measured["gradkit_bytes"], measured["fastest_peer_bytes"]) > 0


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_a_steps_peers_make_no_tensor_on_the_host(step):
    step = replace(step, device="meta")
    peers = [peer for peer in step.peers(step.placed(step.inputs())) if peer.family == "eager"]
    assert {result.device.type for peer in peers for result in peer.prepare()()} == {"meta"}


@pytest.mark.slow
def test_compiled_peers_and_the_chart(bench, tmp_path):
    pytest.importorskip("matplotlib")
    status, (result,) = bench(ROWS[1:2], "--peers=compiled", f"--plot={tmp_path / 'chart.svg'}")
    assert (status, result["measured"]["fastest_peer"]) == (0, "torch.compile")
    assert (tmp_path / "chart.svg").stat().st_size > 0


def test_a_wrong_result_fails_the_run(bench, monkeypatch):
    monkeypatch.setattr("gradkit.swiglu_grad", lambda y_grad, x, dim: x)
    status, (result,) = bench(ROWS[1:2], "--peers=none")
    assert (status, result["verdict"]) == (1, "FAILED")


def test_rows_that_are_not_races_are_refused(bench, capsys):
    status, _ = bench([replace(ROWS[0], method="tenfold")])
    assert status != 0
    assert "only the suites main, forward, cdist and steps" in capsys.readouterr().err
