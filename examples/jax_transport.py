"""Summarise scikit-learn's handwritten digits by a few prototypes, through optimal transport.

ott-jax solves each transport problem and Optax moves the prototypes. gradkit supplies only the cost
matrix and its gradient; the same training then runs with ott-jax's own Euclidean cost.
Needs gradkit[jax], ott-jax and scikit-learn.
"""

import time

import jax
import jax.numpy as jnp
import optax
from ott.geometry import costs, pointcloud
from ott.solvers import linear
from sklearn.datasets import load_digits

import gradkit.jax

PROTOTYPES = 50
STEPS = 40


@jax.tree_util.register_pytree_node_class
class GradkitEuclidean(costs.Euclidean):
    def all_pairs(self, x, y):
        return gradkit.jax.cdist(x, y)


def train(images, cost):
    """The loss at each step, and the seconds that a step takes once it is compiled."""
    optimiser = optax.adam(0.03)

    def transport_cost(prototypes):
        geometry = pointcloud.PointCloud(prototypes, images, cost_fn=cost, epsilon=0.1)
        return linear.solve(geometry).reg_ot_cost

    @jax.jit
    def step(prototypes, state):
        loss, gradient = jax.value_and_grad(transport_cost)(prototypes)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(prototypes, updates), state, loss

    prototypes = jax.random.uniform(jax.random.key(0), (PROTOTYPES, images.shape[1]))
    state, losses = optimiser.init(prototypes), []
    jax.block_until_ready(step(prototypes, state))
    start = time.perf_counter()
    for _ in range(STEPS):
        prototypes, state, loss = step(prototypes, state)
        losses.append(float(loss))
    return losses, (time.perf_counter() - start) / STEPS


def main():
    images = jnp.asarray(load_digits().data[:600] / 16, jnp.float32)
    for name, cost in [("gradkit", GradkitEuclidean()), ("stock", costs.Euclidean())]:
        losses, seconds = train(images, cost)
        print(f"{name}: loss {losses[0]:.4f} -> {losses[-1]:.4f}, {seconds * 1e3:.1f} ms a step")


if __name__ == "__main__":
    main()
