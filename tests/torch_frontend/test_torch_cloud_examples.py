"""The examples on point clouds, for a few steps each."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(command):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", command.split())
        runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
        return capsys.readouterr().out

    return run


def losses(output):
    return [float(loss) for loss in re.findall(r"^ +\d+ +(\S+)", output, re.MULTILINE)]


def test_a_large_chamfer_fit_runs_without_stock_pytorch(run):
    output = run("torch_chamfer.py --steps 10 --points 20000")
    assert "PyTorch is left out: its matrix would take 1.6 GB" in output
    assert losses(output)[-1] < 0.8 * losses(output)[0]


def test_the_sinkhorn_divergence_vanishes(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "geomloss", None)
    output = run("torch_sinkhorn.py --steps 15 --points 200 --scaling 0.9")
    assert "geomloss is left out: it is not installed" in output
    assert 0 <= losses(output)[-1] < 0.02 * losses(output)[0]


def test_the_sinkhorn_divergence_agrees_with_geomloss(run):
    pytest.importorskip("geomloss")
    output = run("torch_sinkhorn.py --steps 1 --points 300")
    errors = re.search(r"loss differs by (\S+), and its gradient by (\S+)", output).groups()
    assert max(map(float, errors)) <= 1e-3


@pytest.mark.parametrize("example", ["torch_chamfer.py", "torch_sinkhorn.py"])
def test_the_fit_is_drawn(example, run, tmp_path):
    pytest.importorskip("matplotlib")
    run(f"{example} --steps 2 --points 50 --plot fit.svg")
    drawing = (tmp_path / "fit.svg").read_text(encoding="utf-8")
    assert "step 2" in drawing
    assert drawing.count("#2a6fb0") >= 100


@pytest.mark.parametrize(
    "options", ["--points 0", "--plot no/such/fit.png", "--blur 0", "--scaling 1"]
)
def test_a_bad_option_stops_before_any_work(options, run):
    with pytest.raises(SystemExit, match="2"):
        run(f"torch_sinkhorn.py {options}")
