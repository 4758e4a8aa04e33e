"""16-bit values are widened, computed in float32 and rounded once, to nearest even."""

import math

import ml_dtypes
import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import as_tuple, assert_same_bits, cases, every_value, relayout, using_isa

pytestmark = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


@pytest.fixture(autouse=True)
def quiet_overflow():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("isa", _native.available_isas())
@pytest.mark.parametrize("layout", ["contiguous", "stepped"])
def test_every_value_plus_another(isa, layout, dtype):
    x = every_value(dtype)
    wide = x.astype(np.float32)
    half_unit = np.ldexp(np.float32(ml_dtypes.finfo(dtype).eps), np.frexp(wide)[1] - 2)
    shuffled = np.random.default_rng(0).permutation(wide)
    near_ties = [half_unit * factor for factor in (1, -1, 0.5, -0.5, 0.99, 1.01, 3)]
    for addend in (np.zeros_like(wide), wide, shuffled, *near_ties):
        bias = addend.astype(dtype)[None]
        with using_isa(isa):
            result = gradkit.grouped_bias_add(relayout(x[None], layout), bias, [1])
        assert_same_bits(result, (wide + bias.astype(np.float32)).astype(dtype))


@pytest.mark.parametrize("isa", _native.available_isas())
@pytest.mark.parametrize("factor", [1.0, -0.37, 2.0**-13, 300.0])
def test_every_gate(isa, factor, dtype):
    gate = every_value(dtype)
    other = np.full_like(gate, factor)
    wide_gate, wide_other = gate.astype(np.float32), other.astype(np.float32)
    with using_isa(isa):
        narrow = gradkit.silu_mul(gate, other), *gradkit.silu_mul_grad(other, gate, other)
    wide = (
        gradkit.silu_mul(wide_gate, wide_other),
        *gradkit.silu_mul_grad(wide_other, wide_gate, wide_other),
    )
    assert_same_bits(narrow, [array.astype(dtype) for array in wide])


def test_every_value_survives_a_sum_of_one_term(dtype):
    x = every_value(dtype)
    grouped = gradkit.grouped_bias_add_grad(x[None], [1])[0]
    unfolded = gradkit.unfold_grad(x[:, None], x.shape, 0, 1, 1)
    for result in (grouped, unfolded):
        np.testing.assert_array_equal(result.astype(np.float32), x.astype(np.float32))


def test_every_operator_gives_its_float32_result_rounded(dtype):
    def widened(array):
        return array.astype(np.float32) if array.dtype == dtype else array

    for case in cases():
        args = case.args(dtype)
        if case.name == "cdist_backward" and args[-1] == math.inf:
            continue  # With 16-bit distances the maximum is found again.
        wide = as_tuple(case.run(case.args(dtype, widened)))
        assert_same_bits(case.run(args), [array.astype(dtype) for array in wide], case)
