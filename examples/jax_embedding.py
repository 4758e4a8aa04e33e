"""Lay scikit-learn's handwritten digits out in a plane, keeping their distances (metric MDS).

The loss holds each point's distance to itself, where the usual formula's gradient is NaN.
Needs gradkit[jax] and scikit-learn.
"""

import jax
import jax.numpy as jnp
from sklearn.datasets import load_digits

import gradkit.jax

STEPS = 150


def formula_cdist(x1, x2):
    return jnp.linalg.norm(x1[:, None] - x2[None], axis=-1)


def stress(points, target, cdist):
    return jnp.sum((cdist(points, points) - target) ** 2) / jnp.sum(target**2)


def embed(target, cdist):
    # At this rate a gradient step is the SMACOF update, which never raises the stress.
    rate = jnp.sum(target**2) / (4 * len(target))

    def step(points, _):
        loss, gradient = jax.value_and_grad(stress)(points, target, cdist)
        return points - rate * gradient, loss

    start = jax.random.normal(jax.random.key(0), (len(target), 2))
    return jax.lax.scan(step, start, length=STEPS)


def main():
    images = jnp.asarray(load_digits().data[:600], jnp.float32)
    target = gradkit.jax.cdist(images, images)
    for name, cdist in [("gradkit.jax.cdist", gradkit.jax.cdist), ("formula", formula_cdist)]:
        _, losses = jax.jit(embed, static_argnums=1)(target, cdist)
        print(f"{name}: stress {losses[0]:.3f} -> {losses[-1]:.3f} in {STEPS} steps")


if __name__ == "__main__":
    main()
