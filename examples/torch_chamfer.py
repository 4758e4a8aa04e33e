"""Fits a cloud of points to a torus under the Chamfer distance."""

import math
from functools import partial

import torch
import torch_side_by_side

import gradkit.torch


def torus(count):
    around, across = 2 * math.pi * torch.rand(2, count)
    radius = 1 + 0.35 * across.cos()
    return torch.stack([radius * around.cos(), radius * around.sin(), 0.35 * across.sin()], 1)


def chamfer(cdist, cloud, target):
    """The mean distance from a point to the nearest in the other cloud, both ways."""
    distances = cdist(cloud, target)
    return distances.min(1).values.mean() + distances.min(0).values.mean()


def main():
    parser = torch_side_by_side.parser(__doc__, steps=100)
    parser.add_argument("--points", type=int, default=2048, help="in each cloud; default: 2048")
    options = parser.parse_args()
    torch.manual_seed(0)
    target, start = torus(options.points), 0.5 * torch.randn(options.points, 3)

    runs = {}
    for name, cdist in {"pytorch": torch.cdist, "gradkit": gradkit.torch.cdist}.items():
        cloud = start.clone().requires_grad_()
        runs[name] = torch.optim.Adam([cloud], lr=0.02), partial(chamfer, cdist, cloud, target)
    torch_side_by_side.train(runs, options.steps)


if __name__ == "__main__":
    main()
