"""The activations over their whole range, and the limit's edges."""

import math

import numpy as np
import pytest
from triton_device import checked, on_device

import gradkit
from support import assert_same_bits, normal, to_numpy
from support.cases import GATE_RANGES, gates_over_the_range


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", GATE_RANGES)
def test_every_gate_value_is_within_the_bound(name, dtype):
    kind, gate = gates_over_the_range(name, dtype, 1000)
    checked("gated_mul_grad", np.full_like(gate, -7e20), gate, np.full_like(gate, 1.3), **kind)


def test_a_value_at_the_limit_passes_its_gradient_and_a_nan_is_kept():
    values = np.array([2, 2.5, math.inf, -2, -2.5, math.nan], np.float32)
    one = np.ones_like(values)
    for gate, up in (values, one), (one, values):
        checked("gated_mul", gate, up, limit=2)
        checked("gated_mul_grad", one, gate, up, limit=2)


def test_the_defaults_are_swiglu_bit_for_bit():
    x = on_device(normal((3, 40), scale=4))
    assert_same_bits(to_numpy(gradkit.gated(x)), to_numpy(gradkit.swiglu(x)))
