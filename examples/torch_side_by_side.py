"""Shared by the PyTorch examples: trains with stock PyTorch and with gradkit, a step at a time."""

import argparse
import statistics
import time


def parser(description, steps):
    def at_least_two(text):
        if int(text) < 2:
            raise argparse.ArgumentTypeError("expected at least 2, as the first step is not timed")
        return int(text)

    result = argparse.ArgumentParser(description=description)
    result.add_argument("--steps", type=at_least_two, default=steps, help=f"default: {steps}")
    return result


def train(runs, steps):
    """`runs` has an (optimizer, function that gives the loss) for "gradkit", and perhaps "pytorch".

    Prints the losses, and the median time of a whole step: forward, backward and update.
    """
    seconds = {name: [] for name in runs}
    print("step " + "".join(f"{name + ' loss':>16}" for name in runs))
    for step in range(1, steps + 1):
        losses = {}
        # The runs take turns to go first, so that neither always finds the caches warm.
        for name in sorted(runs, reverse=step % 2 == 0):
            optimizer, find_loss = runs[name]
            start = time.perf_counter()
            optimizer.zero_grad()
            loss = find_loss()
            loss.backward()
            optimizer.step()
            seconds[name].append(time.perf_counter() - start)
            losses[name] = loss.item()
        if step in (1, steps) or step % max(steps // 5, 1) == 0:
            print(f"{step:4} " + "".join(f"{losses[name]:16.6f}" for name in runs), flush=True)
    medians = {name: 1000 * statistics.median(seconds[name][1:]) for name in runs}
    figures = [f"{name} {median:.1f} ms" for name, median in medians.items()]
    if "pytorch" in runs:
        figures.append(f"{medians['pytorch'] / medians['gradkit']:.2f}x")
    print("whole step:", ", ".join(figures))
