"""The search for nearest neighbours, and its gradient, in `jnp`. Points are of equal rank."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradkit.jax._norm import norm, slope
from gradkit.jax._tracing import summed_to, widened

# The differences that one step of the search may hold.
_STEP_VALUES = 2**24


def nearest(
    x1: jax.Array,
    x2: jax.Array,
    lengths1: Any,
    lengths2: Any,
    *,
    k: int,
    p: float,
    squared: bool,
    exclude_self: bool,
) -> tuple[jax.Array, jax.Array]:
    """Not for differentiating. It takes a few queries at a time, unless the sizes are symbolic."""
    x1, x2 = widened(x1, x2)
    batch = jnp.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    key_type = jnp.dtype(f"i{x1.dtype.itemsize}")
    empty = np.iinfo(key_type).max
    # Ranks and types are made to agree, since a program may forbid JAX to promote them.
    columns = jnp.expand_dims(jnp.arange(x2.shape[-2]), range(len(batch)))

    def search(query: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        distances = norm(query[..., None, :] - x2, p, squared)
        # As integers, distances keep their order. `top_k` gives a tie to the lowest index.
        keys = jnp.where(jnp.isnan(distances), empty - 1, distances.view(key_type))
        if lengths1 is not None:
            keys = jnp.where((row < lengths1.astype(int))[..., None], keys, empty)
        if lengths2 is not None:
            keys = jnp.where(columns < lengths2.astype(int)[..., None], keys, empty)
        if exclude_self:
            keys = jnp.where(columns == row, empty, keys)
        keys = jnp.concatenate([keys, jnp.full((*batch, k), empty, key_type)], -1)
        negated, indices = jax.lax.top_k(-keys, k)
        found = -negated < empty
        return (
            jnp.where(found, (-negated).view(x1.dtype), math.inf),
            jnp.where(found, indices, -1).astype(int),
        )

    queries = jnp.moveaxis(x1, -2, 0), jnp.arange(x1.shape[-2])
    sizes = (x1.shape[-2], *batch, *x2.shape[-2:])
    if any(map(jax.export.is_symbolic_dim, sizes)) or math.prod(sizes) <= _STEP_VALUES:
        distances, indices = jax.vmap(search)(*queries)
    else:
        step = max(1, _STEP_VALUES // math.prod(sizes[1:]))
        distances, indices = jax.lax.map(lambda query: search(*query), queries, batch_size=step)
    return jnp.moveaxis(distances, 0, -2), jnp.moveaxis(indices, 0, -2)


def gradient(
    own: jax.Array,
    others: jax.Array,
    grad: jax.Array,
    distances: jax.Array,
    indices: jax.Array,
    *,
    p: float,
    squared: bool,
    of_neighbours: bool,
) -> jax.Array:
    """In the compute type. An index of -1 is no pair, and names a spare row after the last."""
    own, others, grad = widened(own, others, grad)
    queries, points = (others, own) if of_neighbours else (own, others)
    batch, (count, width) = indices.shape[:-2], points.shape[-2:]
    table = jnp.broadcast_to(points, (*batch, count, width))
    table = jnp.concatenate([table, jnp.zeros_like(table, shape=(*batch, 1, width))], -2)
    places = [jnp.arange(n).reshape(n, *[1] * (indices.ndim - 1 - i)) for i, n in enumerate(batch)]
    live = indices >= 0
    chosen = (*places, jnp.where(live, indices, count))
    d = jnp.where(live[..., None], queries[..., None, :] - table[chosen], 0)
    terms = jnp.where(live, grad, 0)[..., None] * slope(
        d, jnp.where(live, distances, 0), p, squared
    )
    if not of_neighbours:
        return summed_to(own.shape, terms.sum(-2))
    return -summed_to(own.shape, jnp.zeros_like(table).at[chosen].add(terms)[..., :count, :])
