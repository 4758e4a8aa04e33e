"""Losses whose matrix of distances could never be held."""

import re
from pathlib import Path

import pytest

from support import run_isolated

POINTS = 1_000_000


def resident_mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1024


def chamfer_step():
    import torch

    import gradkit.torch

    torch.set_num_threads(2)
    torch.manual_seed(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_mebibytes("VmRSS")
    x1, x2 = (torch.randn(POINTS, 3, requires_grad=True) for _ in range(2))
    loss = gradkit.torch.chamfer(x1, x2, squared=True)
    loss.backward()
    print(resident_mebibytes("VmHWM") - before)

    # A sum of squared differences has degree 2, and a shift of both clouds leaves it as it is.
    points, gradient = torch.cat([x1, x2]).detach().double(), torch.cat([x1.grad, x2.grad]).double()
    assert (points * gradient).sum().item() == pytest.approx(2 * loss.item(), rel=1e-4)
    assert (gradient.sum(0).abs() < 1e-6 * gradient.abs().sum(0)).all()
    assert (gradient != 0).any(1).all()


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's /proc")
def test_a_chamfer_step_on_a_million_points_takes_under_200_mebibytes():
    """The clouds and their gradients count."""
    assert 45 < float(run_isolated(chamfer_step)) < 200
