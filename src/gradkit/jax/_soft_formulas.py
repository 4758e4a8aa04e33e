"""softmin, kernel_sum and their gradients in `jnp`, a block of x1's rows at a time.

Operands are (x1, x2, weights, eps), where the weights are the bias or v, and have batches of equal
rank. Results are in the compute type.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradkit.jax._norm import differences, differentiable_norm, slope
from gradkit.jax._tracing import Arrays, widened

# The differences that a block may hold.
_BLOCK_VALUES = 2**24
_EXACT = jax.lax.Precision.HIGHEST


def _by_blocks(
    function: Callable[..., tuple[Arrays, Arrays]],
    x1: jax.Array,
    x2: jax.Array,
    *per_row: jax.Array,
) -> tuple[Arrays, Arrays]:
    """`function(x1's rows, *theirs of per_row)` gives results for each row, and sums over them."""
    axis, rows = x1.ndim - 2, x1.shape[-2]
    sizes = (*jnp.broadcast_shapes(x1.shape[:-2], x2.shape[:-2]), *x2.shape[-2:])
    if (
        any(map(jax.export.is_symbolic_dim, (rows, *sizes)))
        or rows * math.prod(sizes) <= _BLOCK_VALUES
    ):
        return function(x1, *per_row)
    height = min(rows, max(1, _BLOCK_VALUES // math.prod(sizes)))
    later = (rows - 1) // height
    first = rows - later * height

    def block(start: Any, count: int) -> tuple[Arrays, Arrays]:
        return function(
            *[jax.lax.dynamic_slice_in_dim(x, start, count, axis) for x in (x1, *per_row)]
        )

    @jax.checkpoint
    def step(sums: Arrays, start: jax.Array) -> tuple[Arrays, Arrays]:
        results, parts = block(start, height)
        return tuple(a + b for a, b in zip(sums, parts, strict=True)), results

    heads, sums = block(0, first)
    sums, tails = jax.lax.scan(step, sums, first + height * jnp.arange(later))
    joined = [
        jnp.concatenate([head, jax.lax.collapse(jnp.moveaxis(tail, 0, axis), axis, axis + 2)], axis)
        for head, tail in zip(heads, tails, strict=True)
    ]
    return tuple(joined), sums


def _scale(eps: jax.Array, like: jax.Array) -> jax.Array:
    limits = np.finfo(like.dtype)
    bounded = jnp.clip(eps, float(limits.tiny), float(limits.max)).astype(like.dtype)
    # Only the CPU can raise an error for a traced value.
    return jnp.where((eps > 0) & jnp.isfinite(eps), bounded, math.nan)[..., None, None]


def _powers(gaps: jax.Array, eps: jax.Array, kept: Any = True) -> tuple[jax.Array, jax.Array]:
    """exp(gaps / eps) and its exponents. Those of powers that are 0 are 0, not to make a NaN."""
    live = kept & ~(jnp.exp(jax.lax.stop_gradient(gaps / eps)) == 0)
    exponents = jnp.where(live, gaps, 0) / eps
    return jnp.where(live, jnp.exp(exponents), 0), exponents


class _Softmin:
    def __init__(
        self, x1: jax.Array, x2: jax.Array, bias: Any, eps: jax.Array, p: float, squared: bool
    ) -> None:
        x1, x2, bias = widened(
            x1, x2, jnp.zeros_like(x2[..., :, :0].sum(-1)) if bias is None else bias
        )
        kept = bias != -math.inf
        # A dropped column, and a row with no column, must reach no arithmetic.
        x1 = jnp.where(kept.any(-1)[..., None, None], x1, 0)
        self.d = differences(x1, jnp.where(kept[..., None], x2, 0))
        self.bias, kept = jnp.where(kept, bias, 0)[..., None, :], kept[..., None, :]
        self.eps = _scale(eps, x1)
        self.distances = differentiable_norm(self.d, p, squared)
        # XLA may round a cost differently at each use, and at a small eps that would decide all.
        costs = jax.lax.optimization_barrier(self.distances - self.eps * self.bias)
        self.least = jax.lax.stop_gradient(costs).min(
            -1, keepdims=True, where=kept, initial=math.inf
        )
        self.powers, self.exponents = _powers(
            self.least - costs, self.eps, kept & (costs != math.inf)
        )
        self.total = self.powers.sum(-1, keepdims=True)
        self.safe_total = jnp.where(self.total == 0, 1, self.total)


def softmin(
    x1: jax.Array, x2: jax.Array, bias: Any, eps: jax.Array, p: float, squared: bool
) -> Arrays:
    """With the two parts that the kernel gives too."""

    def block(rows: jax.Array) -> tuple[Arrays, Arrays]:
        pairs = _Softmin(rows, x2, bias, eps, p, squared)
        result = pairs.least - pairs.eps * jnp.log(pairs.safe_total)
        return tuple(x[..., 0] for x in (result, pairs.least, pairs.total)), ()

    return _by_blocks(block, x1, x2)[0]


def softmin_gradients(
    x1: jax.Array,
    x2: jax.Array,
    bias: jax.Array,
    eps: jax.Array,
    grad: jax.Array,
    p: float,
    squared: bool,
) -> Arrays:
    def block(rows: jax.Array, grad: jax.Array) -> tuple[Arrays, Arrays]:
        pairs = _Softmin(rows, x2, bias, eps, p, squared)
        grad = jnp.where(pairs.total == 0, 0, grad[..., None])
        weighted = grad * (pairs.powers / pairs.safe_total)
        terms = weighted[..., None] * slope(pairs.d, pairs.distances, p, squared)
        eps_slopes = pairs.exponents - jnp.log(pairs.safe_total) - pairs.bias
        sums = (
            -terms.sum(-3),
            -(pairs.eps * weighted).sum(-2),
            (weighted * eps_slopes).sum((-2, -1)),
        )
        return (terms.sum(-2),), sums

    own, sums = _by_blocks(block, x1, x2, *widened(grad))
    return *own, *sums


def kernel_sum(
    x1: jax.Array, x2: jax.Array, v: jax.Array, eps: jax.Array, p: float, squared: bool
) -> Arrays:
    def block(rows: jax.Array) -> tuple[Arrays, Arrays]:
        distances = differentiable_norm(differences(rows, x2), p, squared)
        powers, _ = _powers(-distances, _scale(eps, distances))
        return (jnp.matmul(powers, *widened(v), precision=_EXACT),), ()

    return _by_blocks(block, x1, x2)[0]


def kernel_sum_gradients(
    x1: jax.Array,
    x2: jax.Array,
    v: jax.Array,
    eps: jax.Array,
    grad: jax.Array,
    p: float,
    squared: bool,
) -> Arrays:
    def block(rows: jax.Array, grad: jax.Array) -> tuple[Arrays, Arrays]:
        d = differences(rows, x2)
        distances, scale = differentiable_norm(d, p, squared), _scale(eps, d)
        powers, exponents = _powers(-distances, scale)
        weighted = -powers * jnp.matmul(grad, widened(v)[0].mT, precision=_EXACT) / scale
        terms = weighted[..., None] * slope(d, distances, p, squared)
        v_grad = jnp.matmul(powers.mT, grad, precision=_EXACT)
        return (terms.sum(-2),), (-terms.sum(-3), v_grad, (weighted * exponents).sum((-2, -1)))

    own, sums = _by_blocks(block, x1, x2, *widened(grad))
    return *own, *sums
