"""Shared by the examples on point clouds: their options, a target shape and a plot."""

import argparse
import importlib.util
import math
from pathlib import Path

import torch

MOST_PLOTTED_POINTS = 5000


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected at least 1")
    return int(text)


def add_arguments(parser):
    def picture(text):
        path = Path(text)
        if importlib.util.find_spec("matplotlib") is None:
            raise argparse.ArgumentTypeError("needs matplotlib")
        if path.suffix not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
            raise argparse.ArgumentTypeError("expected a .png, .svg or .pdf in an existing folder")
        return path

    parser.add_argument("--points", type=positive, default=2048, help="a cloud's; default: 2048")
    parser.add_argument("--plot", type=picture, metavar="FILE", help="draw the fit")


def torus(count):
    around, across = 2 * math.pi * torch.rand(2, count)
    radius = 1 + 0.35 * across.cos()
    return torch.stack([radius * around.cos(), radius * around.sin(), 0.35 * across.sin()], 1)


def plot(stages, target, path):
    """A panel for each titled cloud in `stages`, over the target in grey."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5 * len(stages), 4), layout="constrained")
    for place, (title, cloud) in enumerate(stages.items(), 1):
        axes = figure.add_subplot(1, len(stages), place, projection="3d", computed_zorder=False)
        for points, color in ((target, "#b8bec6"), (cloud, "#2a6fb0")):
            axes.scatter(*points[:MOST_PLOTTED_POINTS].T.numpy(), s=3, color=color, linewidths=0)
        axes.set(title=title, xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), zlim=(-1.5, 1.5))
        axes.set_box_aspect((1, 1, 1), zoom=1.4)
        axes.view_init(elev=40)
        axes.set_axis_off()
    figure.savefig(path, dpi=150)
    print(f"wrote {path}")
