"""The yardstick of every other test: it must pass what is promised, and fail all else."""

import math
from fractions import Fraction

import numpy as np
import pytest

from gradkit import reference
from gradkit._accuracy import error_ratio
from support import (
    DTYPES,
    OPERATORS,
    as_tuple,
    assert_same_bits,
    assert_within_bound,
    to_jax,
    to_torch,
    typical_case,
)

NAN, INF = math.nan, math.inf


def sum_ratio(result, terms, dtype="float32"):
    rows = np.array(terms, dtype).reshape(1, -1, 1)
    return error_ratio("grouped_bias_add_grad", np.array([[result]], dtype), rows)


def row(*values):
    return np.array([values], np.float32)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", OPERATORS)
def test_passes_the_rounded_reference_and_fails_a_small_error(name, dtype):
    args = typical_case(name).args(dtype)
    exact = as_tuple(getattr(reference, name)(*args))
    assert error_ratio(name, tuple(array.astype(dtype) for array in exact), *args) <= 1
    error = {"float16": 2**-9, "bfloat16": 2**-6, "float32": 2**-15, "float64": 2**-44}[dtype]
    wrong = tuple((array * (1 + error)).astype(dtype) for array in exact)
    assert error_ratio(name, wrong, *args) > 1
    with pytest.raises(AssertionError, match="break the bound"):
        assert_within_bound(name, wrong, *args)


@pytest.mark.parametrize("convert", [to_torch, to_jax])
def test_reads_other_frameworks_and_keywords(convert):
    rows, ends = typical_case("grouped_bias_add_grad").args("bfloat16")
    result = reference.grouped_bias_add_grad(rows, ends).astype("bfloat16")
    keywords = {"grad_y": convert(rows), "group_idx": convert(ends)}
    expected = error_ratio("grouped_bias_add_grad", result, rows, ends)
    assert 0 < error_ratio("grouped_bias_add_grad", convert(result), **keywords) == expected


@pytest.mark.parametrize(("dtype", "e"), [("float32", 2.0**-24), ("float64", 2.0**-53)])
def test_the_bound_follows_the_terms_when_they_cancel(dtype, e):
    assert sum_ratio(64 * e, [1, -1], dtype) == pytest.approx(0.5)


@pytest.mark.parametrize(("p", "roundoffs"), [(0.25, 256), (1, 64), (8, 512), (INF, 64)])
def test_the_bound_follows_p(p, roundoffs):
    ratio = error_ratio("cdist", row(1 + 2**-20), row(1), row(0), p)
    assert ratio == pytest.approx(16 / (1 + roundoffs))


def test_the_references_own_rounding_costs_float64_nothing():
    terms = [0.1] * 30_000
    assert sum_ratio(float(sum(map(Fraction, terms))), terms, "float64") < 1 / 64


@pytest.mark.parametrize(
    ("result", "terms", "dtype", "passes"),
    [
        (NAN, [1, NAN], "float32", True),
        (1, [1, NAN], "float32", False),
        (NAN, [1, 2], "float32", False),
        (INF, [1, 2], "float32", False),
        (1, [INF, -INF], "float32", True),
        (1, [INF, -INF, NAN], "float32", False),
        (1e-30, [], "float32", False),
        (NAN, [3e38, -3e38], "float32", True),
        (INF, [65504, 24], "float16", True),
        (-INF, [65504, 24], "float16", False),
        (65504, [65504, 24], "float16", False),
        (INF, [65504, 8], "float16", False),
        (INF, [65504, 16], "float16", True),
    ],
)
def test_nans_infinities_and_the_end_of_the_range(result, terms, dtype, passes):
    assert (sum_ratio(result, terms, dtype) <= 1) == passes


@pytest.mark.parametrize(
    ("gate", "result", "passes"),
    [(-100, 0, True), (-100, -3.720076e-12, True), (-100, -1.2e-6, False), (-80, 0, False)],
)
def test_a_tiny_sigmoid_may_be_zero_but_not_clamped(gate, result, passes):
    assert (error_ratio("silu_mul", row(result), row(gate), row(1e30)) <= 1) == passes


@pytest.mark.parametrize(
    ("p", "result", "passes"),
    [(2, (NAN, 0), True), (2, (NAN, NAN), True), (2, (0, 0), False), (1, (NAN, 0), False)],
)
def test_only_a_term_set_to_zero_may_drop_a_nan(p, result, passes):
    ratio = error_ratio("cdist_backward", row(*result), row(NAN), row(1, 0), row(0, 0), row(1), p)
    assert (ratio <= 1) == passes


def test_same_bits_tells_zeros_apart_but_not_nans():
    assert_same_bits(row(NAN), -row(NAN))
    with pytest.raises(AssertionError, match="differ"):
        assert_same_bits(row(0.0), row(-0.0))
