"""Small calls of every function, shared by the tests of JAX's transforms."""

from functools import partial

import jax
import pytest

import gradkit.jax
from support import normal

# Each function, and the shapes of its arguments.
CALLS = {
    "cdist": (partial(gradkit.jax.cdist, p=3), [(4, 5), (6, 5)]),
    "cdist-broadcast": (gradkit.jax.cdist, [(4, 5), (3, 6, 5)]),
    "cdist-squared": (partial(gradkit.jax.cdist, squared=True), [(4, 5), (6, 5)]),
    "knn": (lambda x1, x2: gradkit.jax.knn(x1, x2, 2, 3).distances, [(4, 5), (2, 6, 5)]),
    "chamfer": (partial(gradkit.jax.chamfer, lengths2=[6, 3]), [(2, 4, 5), (6, 5)]),
    "softmin": (
        lambda x1, x2: gradkit.jax.softmin(x1, x2, 2 + x1[0, 0] ** 2, x2[..., 0]),
        [(4, 5), (2, 6, 5)],
    ),
    "kernel_sum": (
        lambda x1, x2: gradkit.jax.kernel_sum(x1, x2, x2, 9.0, squared=True),
        [(4, 5), (6, 5)],
    ),
    "unfold": (partial(gradkit.jax.unfold, dim=0, size=3, step=2), [(8, 2)]),
    "im2col": (partial(gradkit.jax.im2col, kernel_size=(2, 3), padding=1, stride=2), [(2, 3, 4)]),
    "col2im": (partial(gradkit.jax.col2im, output_size=[5], kernel_size=2), [(2, 4, 4)]),
    "swiglu-first": (partial(gradkit.jax.swiglu, dim=0), [(4, 6)]),
    "swiglu-last": (gradkit.jax.swiglu, [(4, 6)]),
    "silu_mul": (gradkit.jax.silu_mul, [(), ()]),
    "gated": (
        partial(gradkit.jax.gated, dim=0, alpha=1.702, limit=0.7, offset=1, interleaved=True),
        [(4, 6)],
    ),
    "gated_mul": (partial(gradkit.jax.gated_mul, activation="gelu"), [(3,), (3,)]),
    "grouped": (partial(gradkit.jax.grouped_bias_add, group_idx=[2, 2, 5]), [(5, 4), (3, 4)]),
    "grouped-dense": (gradkit.jax.grouped_bias_add, [(2, 3, 4), (2, 4)]),
}
every_call = pytest.mark.parametrize(("function", "shapes"), CALLS.values(), ids=CALLS)


def arguments(shapes, batch=()):
    return [normal((*batch, *shape), seed=seed) for seed, shape in enumerate(shapes)]


def with_gradients(function):
    """The value and the gradients, with the value itself as the result's gradient."""

    def step(*arrays):
        value, pullback = jax.vjp(function, *arrays)
        return value, *pullback(value)

    return jax.jit(step)
