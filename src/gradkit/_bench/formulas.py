"""The operators as a careful user writes them, for `xp` = numpy, torch or jax.numpy.

These are the peers that `torch.compile` and `jax.jit` compile, and the demo's NumPy versions.
"""

import math
from typing import Any


def swiglu(xp: Any, x: Any) -> Any:
    half = x.shape[-1] // 2
    gate, up = x[..., :half], x[..., half:]
    return gate / (1 + xp.exp(-gate)) * up


def swiglu_halves_grad(xp: Any, y_grad: Any, x: Any) -> tuple[Any, Any]:
    half = x.shape[-1] // 2
    gate, up = x[..., :half], x[..., half:]
    sigmoid = 1 / (1 + xp.exp(-gate))
    silu = gate * sigmoid
    return y_grad * up * (sigmoid + silu * (1 - sigmoid)), y_grad * silu


def _differences(x1: Any, x2: Any) -> Any:
    return x1[..., :, None, :] - x2[..., None, :, :]


def cdist(xp: Any, x1: Any, x2: Any, p: float) -> Any:
    d = _differences(x1, x2)
    if p == 1:
        return abs(d).sum(-1)
    if p == 2:
        return xp.sqrt((d * d).sum(-1))
    if p == math.inf:
        return xp.amax(abs(d), -1)
    return (abs(d) ** (int(p) if p % 1 == 0 else p)).sum(-1) ** (1 / p)


def cdist_backward(xp: Any, grad: Any, x1: Any, x2: Any, distances: Any, p: float) -> Any:
    d = _differences(x1, x2)
    if p == 1:
        return (grad[..., None] * xp.sign(d)).sum(-2)
    if p == math.inf:
        return xp.where(abs(d) == distances[..., None], grad[..., None] * xp.sign(d), 0).sum(-2)
    weights = xp.where(distances == 0, 0, grad / distances ** (p - 1))[..., None]
    if p == 2:
        return (weights * d).sum(-2)
    if p == 3:
        return (weights * d * abs(d)).sum(-2)
    return xp.where(d == 0, 0, weights * xp.sign(d) * abs(d) ** (p - 1)).sum(-2)


def cdist_by_matmul(xp: Any, x1: Any, x2: Any) -> Any:
    """p = 2 only. It cancels for close points and for points far from the origin."""
    squares = (x1 * x1).sum(-1)[..., :, None] + (x2 * x2).sum(-1)[..., None, :]
    return xp.sqrt(xp.clip(squares - 2 * (x1 @ x2.swapaxes(-1, -2)), 0, None))


def cdist_backward_by_matmul(xp: Any, grad: Any, x1: Any, x2: Any, distances: Any) -> Any:
    """p = 2 only, and inexact in the same way."""
    weights = xp.where(distances == 0, 0, grad / distances)
    return x1 * weights.sum(-1)[..., None] - weights @ x2
