"""The examples that need no download and no second process, for a few steps each."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    "command", ["torch_metric_learning.py --steps 3", "torch_chamfer.py --steps 10 --points 200"]
)
def test_both_runs_learn_alike(command, monkeypatch, capsys):
    if "metric_learning" in command:
        pytest.importorskip("sklearn")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
    rows = re.findall(r"^ +\d+ +(\S+) +(\S+)$", capsys.readouterr().out, re.MULTILINE)
    stock, ours = ([float(row[column]) for row in rows] for column in (0, 1))
    assert ours == pytest.approx(stock, rel=1e-3)
    assert ours[-1] < 0.8 * ours[0]
