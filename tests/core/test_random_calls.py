"""Seeded calls of every size, layout and value, for the paths that no list thought of."""

import math
import random

import ml_dtypes
import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import (
    DTYPES,
    ORDERS,
    WRITERS,
    assert_same_bits,
    assert_within_bound,
    using_isa,
    using_threads,
)
from support.cases import (
    cdist_cases,
    dense_grouped_cases,
    grouped_cases,
    silu_mul_cases,
    swiglu_cases,
    unfold_cases,
)

MOST_TERMS = 600_000


def sizes(rng, count):
    """Sizes whose product is of any magnitude up to `MOST_TERMS`, often next to a power of two."""
    weights = [rng.random() ** 2 for _ in range(count)]
    product = MOST_TERMS ** (rng.random() ** 0.3)
    drawn = [int(product ** (weight / sum(weights))) for weight in weights]
    return [
        max(1, 2 ** int(math.log2(size)) + rng.randint(-1, 1)) if rng.random() < 0.4 else size
        for size in drawn
    ]


def grouped_calls(rng):
    groups, rows, width = sizes(rng, 3)
    if rng.random() < 0.3:
        return dense_grouped_cases((groups, rows, width))
    counts = [int(rows * rng.expovariate(1) ** 2 / 2) for _ in range(min(groups, 300))]
    kind, index = rng.choice(["ends", "counts"]), rng.choice(["int32", "int64"])
    return grouped_cases(counts, width, kind, index, rng.choice([0, 0, 1, rows]))


def swiglu_calls(rng):
    shape = tuple(sizes(rng, rng.randint(1, 4)))
    return rng.choice([silu_mul_cases(shape), swiglu_cases(shape, rng.randrange(len(shape)))])


def unfold_calls(rng):
    windows, size, *shape = sizes(rng, rng.randint(2, 5))
    step = rng.choice([1, 2, size, size + 1, 1 + size // rng.randint(2, 70), rng.randint(1, size)])
    dim = rng.randint(0, len(shape))
    shape.insert(dim, (windows - 1) * step + size + rng.choice([0, rng.randrange(step)]))
    return unfold_cases(tuple(shape), dim, size, step)[1:]


def cdist_calls(rng):
    rows, others, width, *batch = sizes(rng, rng.choice([3, 3, 4, 5]))
    batch = [min(size, 12) for size in batch]
    batch1, batch2 = ([rng.choice([size, size, 1]) for size in batch] for _ in range(2))
    return cdist_cases((*batch1, rows, width), (*batch2, others, width), rng.choice(ORDERS))


def scattered(array, rng):
    """A copy whose dimensions are stored in any order, each perhaps padded, stepped or reversed."""
    order = rng.sample(range(array.ndim), array.ndim) if rng.random() < 0.6 else range(array.ndim)
    steps = [rng.choice([1, 1, 1, 1, 1, -1, 2]) for _ in order]
    shape = [array.shape[axis] for axis in order]
    stored = [n * abs(step) + rng.choice([0, 0, 1]) for n, step in zip(shape, steps, strict=True)]
    memory = np.full(stored, -1 if array.dtype.kind == "i" else math.nan, array.dtype)
    view = memory[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
    view = view.transpose(np.argsort(order))
    view[...] = array
    return view


def check_random_calls(calls, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        for case in calls(rng):
            dtype = rng.choice(["float32", *DTYPES])
            args = case.args(dtype)
            with using_threads(1):
                expected = case.run(args)
            if dtype != "float64":  # Its reference is slow.
                assert_within_bound(case.name, expected, *args, **case.kwargs)
            for _ in range(3):
                moved = [scattered(a, rng) if isinstance(a, np.ndarray) else a for a in args]
                out = {}
                if case.name in WRITERS and rng.random() < 0.5:
                    out["out"] = scattered(np.full_like(expected, math.nan), rng)
                isa = rng.choice(_native.available_isas())
                with using_threads(rng.choice([1, 2, 3, 16])), using_isa(isa):
                    assert_same_bits(case.run(moved, **out), expected, f"{case}, seed {seed}")


@pytest.mark.parametrize("calls", [grouped_calls, swiglu_calls, unfold_calls, cdist_calls])
@pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 500), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_any_shape_in_any_layout(calls, seeds):
    check_random_calls(calls, seeds)


def wild_values(shape, dtype, generator):
    """Finite values of every exponent that the type has, and some zeros."""
    limits = ml_dtypes.finfo(dtype)
    exponents = generator.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, shape)
    return (generator.choice([-1, -1, 0, 1, 1], shape) * 2**exponents).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_swiglu_of_wild_values(dtype):
    generator = np.random.default_rng(0)
    grad, gate, up = wild_values((3, 20_000), dtype, generator)
    gate[::2] = generator.uniform(-1.1, 0.2, 10_000) * -np.log(float(ml_dtypes.finfo(dtype).tiny))
    assert_within_bound("silu_mul", gradkit.silu_mul(gate, up), gate, up)
    assert_within_bound("silu_mul_grad", gradkit.silu_mul_grad(grad, gate, up), grad, gate, up)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("p", [*ORDERS, 0.1, 0.9, 1.1, 4, 1000])
def test_cdist_of_wild_values(p, dtype):
    generator = np.random.default_rng(0)
    for width in (2, 17):
        x1, x2 = wild_values((4000 // width, width), dtype, generator), np.zeros((1, width), dtype)
        distances = gradkit.cdist(x1, x2, p)
        assert_within_bound("cdist", distances, x1, x2, p)
        grad, unrelated = wild_values((2, *distances.shape), dtype, generator)
        for args in [(grad, x1, x2, distances, p), (grad, x1, x2, abs(unrelated), p)]:
            assert_within_bound("cdist_backward", gradkit.cdist_backward(*args), *args)
