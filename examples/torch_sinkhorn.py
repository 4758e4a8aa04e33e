"""Moves a cloud of points onto a torus by the debiased Sinkhorn divergence.

No matrix of distances is held, so `--points 100000` needs little memory. On smaller clouds, the
first step's loss and gradient are checked against geomloss, if it is installed.
"""

import argparse
import importlib.util
import math
import time

import torch
import torch_clouds

import gradkit.torch

MOST_CHECKED_POINTS = 8192
TOLERANCE = 1e-3


def blurs(x, y, blur, scaling):
    """From the clouds' diameter, where any start is good, down to the blur that is wanted."""
    low, high = torch.cat([x.detach(), y.detach()]).aminmax(dim=0)
    diameter = (high - low).norm().item()
    count = math.ceil(math.log(blur / diameter, scaling))
    return [diameter, *(diameter * scaling**n for n in range(count)), blur]


def divergence(x, y, blur, scaling):
    """OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2, for equal weights and the cost |x - y|^2."""
    clouds = {"x": x, "y": y}

    def updated(potentials, eps):
        """`potentials[a, b]` has a value at each point of a, for the transport from a to b."""
        return {
            (a, b): gradkit.torch.softmin(
                clouds[a],
                clouds[b].detach(),
                eps,
                potentials[b, a] / eps - math.log(len(clouds[b])),
                squared=True,
            )
            for a, b in potentials
        }

    schedule = [2 * size**2 for size in blurs(x, y, blur, scaling)]
    with torch.no_grad():
        zeros = {(a, b): clouds[a].new_zeros(len(clouds[a])) for a in clouds for b in clouds}
        potentials = updated(zeros, schedule[0])
        for eps in schedule:
            new = updated(potentials, eps)
            potentials = {pair: (potentials[pair] + new[pair]) / 2 for pair in new}
    # At the optimum the potentials' own change adds nothing, so only one update is differentiated.
    last = updated(potentials, schedule[-1])
    return (last["x", "y"] - last["x", "x"]).mean() + (last["y", "x"] - last["y", "y"]).mean()


def timed_gradient(find_loss, cloud):
    start = time.perf_counter()
    loss = find_loss(cloud.requires_grad_())
    (gradient,) = torch.autograd.grad(loss, cloud)
    return loss.detach(), gradient, time.perf_counter() - start


def check_against_geomloss(find_loss, cloud, target, options):
    if options.points > MOST_CHECKED_POINTS:
        print(f"geomloss is left out: one matrix would take {4e-9 * options.points**2:.1f} GB")
        return
    if importlib.util.find_spec("geomloss") is None:
        print("geomloss is left out: it is not installed")
        return
    from geomloss import SamplesLoss

    theirs = SamplesLoss(blur=options.blur, scaling=options.scaling, backend="tensorized")
    # Its cost is half the squared distance.
    *expected, seconds = timed_gradient(lambda x: 2 * theirs(x, target), cloud)
    *found, _ = timed_gradient(find_loss, cloud)
    errors = [((a - b).norm() / b.norm()).item() for a, b in zip(found, expected, strict=True)]
    print(
        f"geomloss takes {1000 * seconds:.0f} ms; "
        f"its loss differs by {errors[0]:.1e}, and its gradient by {errors[1]:.1e}"
    )
    if not all(error <= TOLERANCE for error in errors):
        raise SystemExit(f"expected agreement to {TOLERANCE}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    torch_clouds.add_arguments(parser)
    add = parser.add_argument
    add("--steps", type=torch_clouds.positive, default=20, help="default: 20")
    add("--blur", type=float, default=0.05, help="finer detail is ignored; default: 0.05")
    add("--scaling", type=float, default=0.5, help="the blur's factor an iteration; default: 0.5")
    options = parser.parse_args()
    if not (0 < options.blur < math.inf and 0 < options.scaling < 1):
        parser.error("expected a positive --blur, and a --scaling between 0 and 1")
    torch.manual_seed(0)
    target, cloud = torch_clouds.torus(options.points), 0.3 * torch.randn(options.points, 3)

    def find_loss(cloud):
        return divergence(cloud, target, options.blur, options.scaling)

    check_against_geomloss(find_loss, cloud, target, options)
    stages = {"start": cloud.detach()}
    print("step      divergence        ms")
    for step in range(1, options.steps + 1):
        loss, gradient, seconds = timed_gradient(find_loss, cloud)
        print(f"{step:4} {loss:15.6f} {1000 * seconds:9.0f}", flush=True)
        # A point's gradient is twice the way from its destination, over the number of points.
        cloud = cloud.detach() - 0.25 * options.points * gradient
        if step in (1, options.steps):
            stages[f"step {step}"] = cloud.detach()
    if options.plot:
        torch_clouds.plot(stages, target, options.plot)


if __name__ == "__main__":
    main()
