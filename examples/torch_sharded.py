"""Fits cluster centres to points that are sharded across processes.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/torch_sharded.py

Each process measures its own points against every centre. The centres' gradient arrives as a
partial sum, so one all-reduce of it is all that a step sends.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

import gradkit.torch


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def fit(cdist, points, centres, steps):
    """Gradient descent on the mean distance to the nearest centre. Returns the last loss too."""
    for _ in range(steps):
        centres = centres.detach().requires_grad_()
        loss = cdist(points, centres).min(1).values.sum() / len(points)
        (gradient,) = torch.autograd.grad(loss, centres)
        if isinstance(gradient, DTensor):
            gradient = gradient.redistribute(placements=[Replicate()])
        centres = centres - 4 * gradient
    return whole(centres.detach()), whole(loss.detach()).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=30, help="default: 30")
    steps = max(parser.parse_args().steps, 1)
    if "RANK" not in os.environ:
        parser.error(f"start it with: {__doc__.splitlines()[2].strip()}")
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    torch.manual_seed(0)
    true_centres = 4 * torch.randn(8, 16)
    points = true_centres.repeat(512, 1) + torch.randn(4096, 16)
    start = points[:8] + torch.randn(8, 16)

    sharded_points = distribute_tensor(points, mesh, [Shard(0)])
    replicated_start = distribute_tensor(start, mesh, [Replicate()])
    centres, loss = fit(gradkit.torch.cdist, sharded_points, replicated_start, steps)
    if dist.get_rank() == 0:
        stock_centres, stock_loss = fit(torch.cdist, points, start, steps)
        print(f"loss with gradkit on {mesh.size()} processes: {loss:.6f}")
        print(f"loss with PyTorch on one process: {stock_loss:.6f}")
        print(f"the centres differ by at most {(centres - stock_centres).abs().max():.1e}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
