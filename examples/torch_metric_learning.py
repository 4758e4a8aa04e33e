"""Metric learning on scikit-learn's digits under the L1 distance.

A small network learns an embedding in which each digit's neighbours share its label.
"""

import copy
from functools import partial

import torch
import torch_side_by_side
from sklearn.datasets import load_digits
from torch import nn

import gradkit.torch

TRAINING_DIGITS = 1200


def neighbourhood_loss(cdist, network, images, labels):
    """The negative log chance that a digit's soft nearest neighbour has its label."""
    points = network(images)
    itself = torch.eye(len(points), dtype=torch.bool)
    chances = (-cdist(points, points, p=1)).masked_fill(itself, -torch.inf).softmax(1)
    return -(chances * (labels[:, None] == labels)).sum(1).log().mean()


@torch.no_grad()
def held_out_accuracy(cdist, network, images, labels):
    points = network(images)
    nearest = cdist(points[TRAINING_DIGITS:], points[:TRAINING_DIGITS], p=1).argmin(1)
    return (labels[nearest] == labels[TRAINING_DIGITS:]).float().mean().item()


def main():
    options = torch_side_by_side.parser(__doc__, steps=40).parse_args()
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.data / 16, dtype=torch.float32)[order]
    labels = torch.tensor(digits.target)[order]
    training = images[:TRAINING_DIGITS], labels[:TRAINING_DIGITS]

    start = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64))
    cdists = {"pytorch": torch.cdist, "gradkit": gradkit.torch.cdist}
    networks = {name: copy.deepcopy(start) for name in cdists}
    runs = {
        name: (
            torch.optim.Adam(network.parameters(), lr=3e-3),
            partial(neighbourhood_loss, cdists[name], network, *training),
        )
        for name, network in networks.items()
    }
    torch_side_by_side.train(runs, options.steps)
    for name, network in networks.items():
        before, after = (
            held_out_accuracy(cdists[name], each, images, labels) for each in (start, network)
        )
        print(f"{name} held-out nearest-neighbour accuracy: {before:.1%} before, {after:.1%} after")


if __name__ == "__main__":
    main()
