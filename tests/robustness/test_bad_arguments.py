"""Damaged calls: each gives the right result or a clean refusal, and never a crash or a hang."""

import collections
import inspect
import math
import random

import numpy as np
import pytest

import gradkit
from gradkit import reference
from support import (
    DTYPES,
    LAYOUTS,
    OPERATORS,
    WRITERS,
    assert_within_bound,
    cases,
    relayout,
    resource_limits,
    run_isolated,
)

EDGES = [
    sign * 2**power + step
    for sign in (1, -1)
    for power in (31, 32, 62, 63, 64)
    for step in (-1, 0, 1)
]
ODD_ORDERS = [-1, -0.0, math.nan, math.inf, -math.inf, 5e-324, 1e308, 10**400, 0.3, 40, True, "2"]
ODD_THINGS = [None, "1", 1.5, [], [[1]], object()]


def damaged_integer(value, rng):
    return rng.choice([value + rng.randint(-3, 3), -value, rng.choice(EDGES), value + 2**32])


def damaged_entries(values, rng):
    entries = [int(value) for value in values]
    for _ in range(rng.randint(1, 2)):
        place, action = rng.randint(0, len(entries)), rng.random()
        if place < len(entries) and action < 0.6:
            entries[place] = damaged_integer(entries[place], rng)
        elif action < 0.8:
            entries.insert(place, rng.choice([0, 1, *entries]))
        else:
            del entries[place : place + 1]
    return entries


def damaged_array(array, rng):
    action = rng.random()
    if array.dtype.kind == "i" and array.ndim == 1 and action < 0.7:
        return np.array([n % 2**64 for n in damaged_entries(array, rng)], np.uint64).view(np.int64)
    if action < 0.15:
        with np.errstate(all="ignore"):
            return array.astype(rng.choice([*DTYPES, "int32", "int64", "uint8"]))
    if action < 0.4:
        return relayout(array, rng.choice(LAYOUTS))
    if action < 0.5:
        return array.T
    shape = [size if 0 <= size < 100 else 1 for size in damaged_entries(array.shape, rng)]
    return np.resize(array, shape) if math.prod(shape) < 50_000 else array


def damaged(argument, value, rng):
    if rng.random() < 0.05:
        return rng.choice(ODD_THINGS)
    if isinstance(value, np.ndarray):
        return damaged_array(value, rng)
    choices = {"p": ODD_ORDERS, "padded": [True, False], "group_idx_type": ["ends", "counts", ""]}
    if argument in choices:
        return rng.choice(choices[argument])
    if isinstance(value, tuple):
        return damaged_entries(value, rng)
    return damaged_integer(value, rng) if isinstance(value, int) else value


def throw_damaged_calls(name, count):
    rng, function, verdicts = random.Random(name), getattr(gradkit, name), collections.Counter()
    good_calls = [
        inspect.signature(function).bind(*case.args(dtype), **case.kwargs).arguments
        for case in cases(name)
        for dtype in DTYPES
    ]
    for _ in range(count):
        arguments = dict(rng.choice(good_calls))
        out = {}
        if name in WRITERS and rng.random() < 0.5:
            out["out"] = np.full_like(function(**arguments), 7)
        for argument in rng.choices(list(arguments), k=rng.randint(1, 2)):
            arguments[argument] = damaged(argument, arguments[argument], rng)
        try:
            result = function(**arguments, **out)
        except (TypeError, ValueError, MemoryError) as error:
            check_refusal(name, arguments, out, error)
            verdicts["refused"] += 1
        else:
            if np.size(result) < 10**6:
                assert_within_bound(name, result, **arguments)
            verdicts["accepted"] += 1
    assert min(verdicts["accepted"], verdicts["refused"]) > count / 20, verdicts


def check_refusal(name, arguments, out, error):
    assert str(error).startswith(f"{name}: "), error
    assert all((array == 7).all() for array in out.values()), error
    if type(error) is ValueError and not str(error).startswith(f"{name}: out "):
        with pytest.raises((TypeError, ValueError)):
            getattr(reference, name)(**arguments)


def throw_at_every_operator(count):
    for name in OPERATORS:
        with resource_limits(more_seconds=count // 20):
            throw_damaged_calls(name, count)


def test_damaged_calls():
    run_isolated(throw_at_every_operator, 250)


@pytest.mark.slow
def test_many_damaged_calls():
    run_isolated(throw_at_every_operator, 2500, timeout=1800)
