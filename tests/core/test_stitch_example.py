import re
import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "stitch_volume.py"


def test_stitching_restores_the_volume_and_denoises_it(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    noisy, denoised = map(float, re.findall(r"error (\S+)", capsys.readouterr().out))
    assert noisy == pytest.approx(0.3, abs=0.005)
    assert denoised < 0.06
