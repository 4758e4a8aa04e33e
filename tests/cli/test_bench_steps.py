"""The benchmark of whole steps, on tiny shapes. No test judges a time."""

import importlib.util
import json
import math
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

from gradkit._bench import packages, runner, tables, timing
from gradkit._bench.checking import WrongResultError
from gradkit._bench.rows import PEER_PACKAGES, RowOf, Settings
from gradkit._bench.steps import methods
from gradkit._bench.steps.gates import Experts, Gating
from gradkit._bench.steps.searches import Chamfer, Knn
from gradkit._bench.steps.step import Peer, Step
from gradkit._bench.steps.sums import KernelSum, Sinkhorn, Softmin
from gradkit._bench.steps.windows import Col2im, Convolution, Im2col, Strips
from gradkit._cli import main

TINY = [
    Gating(3, 20, activation="gelu"),
    Gating(3, 20, alpha=1.702, limit=7, offset=1, interleaved=True),
    Experts("gpt_oss", 9, 8, 16, 4, 2),
    Experts("qwen3_moe", 9, 8, 16, 4, 2),
    Chamfer(30, 40, 3, batch=(2,)),
    Knn(30, 40, 20, 3, batch=(2,)),
    Knn(30, 40, 3, p=1),
    Softmin(30, 40, 3),
    Sinkhorn(30, 40, 3, 0.05),
    KernelSum(30, 40, 5, 2),
    Im2col((2, 3, 9, 8), 3, 2, 1, 2, compilers=True, turned=True),
    Col2im((2, 3, 9, 8), 2, 1, 1, 3, compilers=True),
    Convolution((2, 3, 5, 6), 2),
    Strips((2, 1, 4, 9), 4, stride=4),
]
# KeOps runs a compiler for each formula.
FAMILIES = [
    pytest.param(family, marks=[pytest.mark.slow] if family == "keops" else [])
    for family in PEER_PACKAGES
]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_peer_computes_the_step(family, monkeypatch):
    if importlib.util.find_spec(PEER_PACKAGES[family]) is None:
        pytest.skip(f"needs {PEER_PACKAGES[family]}")
    monkeypatch.setattr("torch.compile", lambda function, **options: function)
    monkeypatch.setattr("torch.compiler.reset", lambda: None)
    for step in TINY:
        inputs = step.inputs()
        expected = step.expected(inputs)
        for peer in step.peers(inputs):
            if peer.family == family:
                error = methods.worst_error(peer.prepare()(), expected)
                assert error <= step.tolerance, (step, peer.name)


@pytest.mark.parametrize("step", TINY, ids=str)
def test_gradkit_computes_the_step(step):
    inputs = step.inputs()
    assert methods.worst_error(step.ours(inputs)(), step.expected(inputs)) <= step.tolerance


@pytest.mark.parametrize(("family", "least"), [("gpt_oss", 45), ("qwen3_moe", 20)])
def test_patched_experts_save_less_for_the_backward(family, least):
    row = RowOf("experts", Experts(family, 32, 64, 64, 8, 4))
    assert least < methods.saved_memory(row, Settings(1, (), 1))["value"] < 60


@dataclass(frozen=True)
class Ones(Step):
    """The right answer is 1, and each contender returns a constant."""

    ours_gives: float = 1

    def inputs(self):
        return ()

    def expected(self, inputs):
        return [np.ones(3)]

    def ours(self, inputs):
        return lambda: [np.full(3, self.ours_gives)]

    def peers(self, inputs):
        def giving(value, size=3):
            return lambda: lambda: [np.full(size, value)]

        return [
            Peer("right", "eager", giving(1)),
            Peer("rough", "eager", giving(1.01)),
            Peer("wrong", "eager", giving(2)),
            Peer("not a number", "eager", giving(math.nan)),
            Peer("misshapen", "eager", giving(1, size=1)),
            Peer("slow", "eager", pytest.fail, seconds=60),
            Peer("large", "eager", pytest.fail, bytes=1e11),
            Peer("not installed", "faiss", pytest.fail),
            Peer("not asked for", "jax", pytest.fail),
        ]

    def scaled(self, factor):
        return self

    def describe(self):
        return "3"


def test_each_peer_that_takes_no_part_is_named(monkeypatch):
    monkeypatch.setattr(timing, "_turn", timing.seconds)
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setattr(packages, "absence", packages.absence.__wrapped__)
    row = RowOf("ones", Ones())
    measured = methods.whole_step(row, Settings(1, ("eager", "faiss"), 1))
    assert measured["peer_seconds"].keys() == {"right", "rough"}
    assert measured["inexact"] == ["rough"]
    report = {"setup": {}, "results": [runner.result("steps", row, [measured])]}
    text = tables.render(report, as_markdown=False, every_peer=False)
    assert "Peer 'wrong' failed: WrongResultError: a result is off by 100%" in text
    assert "Peer 'not a number' failed" in text
    assert "Peer 'misshapen' failed: WrongResultError: a result has shape (1,)" in text
    assert "Peer 'faiss' missing: faiss is not installed" in text
    assert "Too slow or too large to run: slow; large (ones, float32)" in text


@pytest.mark.parametrize("value", [1.0001, math.nan])
def test_a_wrong_step_is_not_timed(value):
    with pytest.raises(WrongResultError, match="a result is off by"):
        methods.whole_step(RowOf("ones", Ones(value)), Settings(1, (), 1))


@pytest.mark.parametrize(
    ("knn", "shortcut"), [(Knn(600, 1100, 3), "boxes"), (Knn(40, 200, 32, 2), "screened")]
)
def test_a_shortcut_is_timed_against_the_plain_search(knn, shortcut, monkeypatch):
    monkeypatch.setattr(timing, "_turn", timing.seconds)
    row = RowOf("row", replace(knn, arrangement="blob in a sphere"))
    detail = methods.against_plain(row, Settings(1, (), 1))["detail"]
    assert detail.startswith(shortcut)
    assert ", plain, " in detail


@pytest.mark.skipif(not runner.can_recycle(), reason="needs glibc")
def test_the_peak_memory_tells_a_matrix_from_none(tmp_path, capsys):
    options = ["--suite", "steps", "--rounds", "1", "--scale", "0.02", "--allocator", "default"]
    path = tmp_path / "results.json"
    assert main(["bench", *options, "--peers", "eager", "medium", "--json", str(path)]) == 0
    (result,) = json.loads(path.read_text())["results"]
    assert result["shape"] == "P=Q=2317, M=3"
    # Either peer holds a float32 matrix of at least four million pairs.
    assert 0 < result["measured"]["gradkit_bytes"] < 4e6
    assert 16e6 < result["measured"]["fastest_peer_bytes"] < 64e6
    assert "peer's memory" in capsys.readouterr().out


def test_only_gradkits_turns_run_under_the_patch(monkeypatch):
    def turn(run):
        served.append(torch.cdist(near, far)[0, 0].item() == 1.25)
        return 1 if served[-1] else 2

    torch = pytest.importorskip("torch")
    near, far, served = torch.full((26, 2), 4096.0), torch.tensor([[4096.75, 4097.0]]), []
    monkeypatch.setattr(timing, "_turn", turn)
    row = RowOf("row", Convolution((2, 3, 5, 6), 2))
    assert methods.whole_step(row, Settings(2, ("eager",), 1))["value"] == 2
    assert served == [True, False, False, True]
