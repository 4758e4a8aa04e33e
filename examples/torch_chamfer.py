"""Fits a cloud of points to a torus under the Chamfer distance.

Stock PyTorch does the same beside it, as long as its matrix of distances is small enough.
"""

from functools import partial

import torch
import torch_clouds
import torch_side_by_side

import gradkit.torch

MOST_STOCK_POINTS = 8192


def stock_chamfer(cloud, target):
    """The mean distance from a point to the nearest in the other cloud, both ways."""
    distances = torch.cdist(cloud, target)
    return distances.min(1).values.mean() + distances.min(0).values.mean()


def main():
    parser = torch_side_by_side.parser(__doc__, steps=100)
    torch_clouds.add_arguments(parser)
    options = parser.parse_args()
    torch.manual_seed(0)
    target, start = torch_clouds.torus(options.points), 0.5 * torch.randn(options.points, 3)

    losses = {"pytorch": stock_chamfer, "gradkit": gradkit.torch.chamfer}
    if options.points > MOST_STOCK_POINTS:
        print(f"PyTorch is left out: its matrix would take {4e-9 * options.points**2:.1f} GB")
        del losses["pytorch"]
    clouds = {name: start.clone().requires_grad_() for name in losses}
    runs = {
        name: (torch.optim.Adam([clouds[name]], lr=0.02), partial(loss, clouds[name], target))
        for name, loss in losses.items()
    }
    torch_side_by_side.train(runs, options.steps)
    if options.plot:
        stages = {"start": start, f"step {options.steps}": clouds["gradkit"].detach()}
        torch_clouds.plot(stages, target, options.plot)


if __name__ == "__main__":
    main()
