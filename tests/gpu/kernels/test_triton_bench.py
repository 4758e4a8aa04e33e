"""`gradkit bench --device cuda`. Under the interpreter the host's clock stands in for events."""

import json
import time
from dataclasses import replace

import pytest
import torch
from triton_device import INTERPRETED

from gradkit._bench import cuda, runner
from gradkit._bench.problems import Cdist, Grouped, SwiGlu, Unfold
from gradkit._bench.rows import Row
from gradkit._cli import main

ROWS = [
    Row("grouped", Grouped((40, 8), 3), 99),
    Row("SwiGLU", SwiGlu(4, 16, dtype="bfloat16"), 99),
    Row("unfold", Unfold((2, 20), size=4, step=2), 99),
    Row("cdist, p = 1", Cdist(4, 5, 3, p=1), 99),
    Row("cdist, p = 2", Cdist(4, 5, 3, p=2), 99),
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

    def run(rows, *options):
        monkeypatch.setattr(runner, "select", lambda *_: [("main", row) for row in rows])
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
    assert "only the suites main, forward and cdist" in capsys.readouterr().err
