"""Small calls of softmin and kernel_sum for each front end and back end, and their gradients."""

import math

import numpy as np

from gradkit import _accuracy, reference
from gradkit._accuracy import Bound, to_numpy
from gradkit._frameworks import call
from gradkit._native import operators
from support.arrays import normal
from support.cases import ORDERS, Case


def soft_pair(shape1, shape2, eps=0.7, p=2.0, *, channels=2, weights=None, dropped=0, **keywords):
    """Both functions' calls. `weights` is the weights' batch; `dropped` counts -inf biases."""
    label = f"{shape1}-{shape2}-{weights}-{channels}-{dropped}-eps{eps}-p{p}" + "-squared" * bool(
        keywords
    )
    each = (*(shape2[:-2] if weights is None else weights), shape2[-2])

    def points(dtype):
        x1, x2 = normal(shape1, dtype), normal(shape2, dtype, 1)
        if x1.size and x2.size and x2.shape[-2] > 2:
            x2[(0,) * (x2.ndim - 2)][-1] = x1[(0,) * (x1.ndim - 1)]
        return x1, x2

    def softmin(dtype):
        bias = normal(each, dtype, 3)
        bias.reshape(-1)[:dropped] = -math.inf
        return *points(dtype), eps, bias, p

    def kernel_sum(dtype):
        return *points(dtype), normal((*each, channels), dtype, 3), eps, p

    return Case("softmin", label, softmin, keywords), Case(
        "kernel_sum", label, kernel_sum, keywords
    )


# Each function's first case is its typical one.
_ALL = (
    *soft_pair((5, 19), (7, 19), 3.0),
    *(case for p in (*ORDERS, 1.7) for case in soft_pair((2, 6, 5), (2, 35, 5), 2.0, p)),
    *(case for p in (1.0, 2.0) for case in soft_pair((19, 3), (70, 3), 0.3, p, channels=1)),
    *soft_pair((2, 40, 2), (2, 9, 2), channels=5, dropped=11, squared=True),
    *soft_pair((3, 3), (530, 3), 0.05, dropped=3, squared=True),
    *soft_pair((3, 66), (33, 66), 40.0, channels=35, squared=True),
    *soft_pair((4, 3), (6, 3), 1e-12, squared=True),
    *soft_pair((3, 4, 5), (6, 5), p=1.0),
    *soft_pair((2, 1, 4, 5), (6, 5), weights=(3,)),
    *soft_pair((0, 3), (4, 3)),
    *soft_pair((4, 3), (0, 3)),
    *soft_pair((4, 0), (3, 0), channels=0),
    *soft_pair((1, 4, 3), (0, 2, 3)),
)


def soft_cases(*names):
    return [case for case in _ALL if not names or case.name in names]


def in_native_order(name, args):
    """A call's (x1, x2, weights, eps, p)."""
    x1, x2, third, fourth, p = args
    return (x1, x2, fourth, third, p) if name == "softmin" else (x1, x2, third, fourth, p)


def gradient_bounds(name, grad, x1, x2, weights, eps, p=2.0, squared=False):
    """The bounds of docs/numerics.md on the gradients of x1, x2, the weights and eps."""
    arrays = [_accuracy._with_guard_bits(to_numpy(x)) for x in (grad, x1, x2, weights)]
    grad, x1, x2, weights = arrays
    roundoffs = _accuracy._cdist_roundoffs(reference._rounded_order(p, x1))
    compute = np.finfo(reference._compute_type(x1))
    # What an absolute error counts for in S.
    as_size = 1 / (roundoffs * float(compute.eps) / 2)
    g, values = reference._widen(grad), reference._widen(weights)
    with np.errstate(all="ignore"):
        distances, eps = reference._soft_distances(name, x1, x2, weights, eps, p, squared)
        if name == "softmin":
            shares, factors = _accuracy.softmin_weights(distances, weights, eps)
            factors = factors + (shares * factors).sum(-1, keepdims=True)
            pairs = g[..., None] * shares
            sizes = abs(pairs) * factors + (1 + abs(g[..., None])) * float(compute.tiny) * as_size
            own = -eps * reference._sum(pairs, -2), eps * sizes.sum(-2)
            logs = np.where(shares == 0, 0, np.log(shares))
            bias = np.where(shares == 0, 0, values[..., None, :])
            slopes, slope_sizes = logs - bias, 1 + abs(logs) + abs(bias)
        else:
            powers = np.exp(-distances / eps)
            power_sizes = _accuracy.kernel_sizes(distances, eps, compute, roundoffs)
            pairs = -powers * reference._product(g, values.swapaxes(-1, -2)) / eps
            sizes = power_sizes * reference._product(abs(g), abs(values).swapaxes(-1, -2)) / eps
            sizes = sizes + (1 + 1 / eps) * float(compute.tiny) * as_size
            own = [
                reference._product(a.swapaxes(-1, -2), b)
                for a, b in ((powers, g), (power_sizes, abs(g)))
            ]
            slopes = np.where(powers == 0, 0, -distances / eps)
            slope_sizes = abs(slopes)
        stored = distances if p != math.inf else reference.cdist(x1, x2, p).astype(compute.dtype)
        c = np.full_like(distances, 0.5) if squared else stored
        unit = reference._terms(
            np.ones(1),
            x1[..., None, :],
            x2[..., None, :, :],
            c[..., None],
            reference._rounded_order(p, x1),
        )
        unit = np.where(pairs[..., None] == 0, np.nan_to_num(unit, posinf=0, neginf=0), unit)
        terms, term_sizes = pairs[..., None] * unit, sizes[..., None] * abs(unit)
        found = [
            (reference._sum(terms, -2), term_sizes.sum(-2), x1.shape),
            (-reference._sum(terms, -3), term_sizes.sum(-3), x2.shape),
            (*own, weights.shape),
            (reference._sum((pairs * slopes).reshape(-1), 0), (sizes * slope_sizes).sum(), ()),
        ]
        return [
            Bound(*(reference._sum_to_shape(np.asarray(x), shape) for x in sums), roundoffs)
            for *sums, shape in found
        ]


def assert_right_gradients(name, gradients, grad, *operands, **keywords):
    """`operands` are (x1, x2, weights, eps, p). A gradient that is None is skipped."""
    __tracebackhide__ = True
    bounds = gradient_bounds(name, grad, *operands, **keywords)
    for label, bound, gradient in zip(
        ("x1", "x2", "weights", "eps"), bounds, gradients, strict=True
    ):
        if gradient is not None:
            worst = bound.ratios(gradient, hold_underflow=True).max(initial=0)
            assert worst <= 1, f"{name}: the gradient of {label} is off by {worst:.3g} bounds"


def native_gradients(
    name, grad, x1, x2, weights, eps, p=2.0, squared=False, wanted=(True,) * 4, run=call
):
    """Through the native operators, with all of the batch. `run` may be another back end."""
    own = 1 if name == "softmin" else 2
    batch = grad.shape[: grad.ndim - own]
    whole = [
        np.broadcast_to(x, (*batch, *x.shape[x.ndim - dims :]))
        for x, dims in zip((x1, x2, weights, np.array(float(eps))), (2, 2, own, 0), strict=True)
    ]
    _, *parts = run(operators[name], tuple(whole), (float(p), squared))
    return run(operators[f"{name}_backward"], (*whole, grad, *parts), (float(p), squared, *wanted))


def summed_over_broadcasts(gradients, x1, x2, weights):
    shapes = x1.shape, x2.shape, weights.shape, ()
    return [
        reference._sum_to_shape(to_numpy(x).astype(np.float64), shape).astype(to_numpy(x).dtype)
        for x, shape in zip(gradients, shapes, strict=True)
    ]
