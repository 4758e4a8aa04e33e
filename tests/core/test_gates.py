"""What the general gates add to SwiGLU: activations over their whole range, limits and packing."""

import math

import numpy as np
import pytest

import gradkit
from gradkit import reference
from support import DTYPES, assert_same_bits, assert_within_bound, normal, taking_paths
from support.cases import GATE_RANGES, GATES, gates_over_the_range

each_gate = pytest.mark.parametrize("kind", GATES.values(), ids=GATES)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", GATE_RANGES)
def test_every_gate_value_is_within_the_bound(name, dtype):
    kind, gate = gates_over_the_range(name, dtype, 1500)
    largest = {"float16": 6e4, "float64": 1e308}.get(dtype, 3e38)
    for grad_power, up_power in [(0, 0), (0, 0.95), (0.9, -0.9)]:
        grad = np.full_like(gate, -0.7 * largest**grad_power)
        up = np.full_like(gate, 1.3 * largest**up_power)
        assert_within_bound("gated_mul", gradkit.gated_mul(gate, up, **kind), gate, up, **kind)
        gradients = gradkit.gated_mul_grad(grad, gate, up, **kind)
        assert_within_bound("gated_mul_grad", gradients, grad, gate, up, **kind)


def test_the_reference_follows_erfc_into_the_tail():
    gates = np.linspace(-37, 8, 451)
    expected = [a * math.erfc(-a / math.sqrt(2)) / 2 for a in gates]
    found = reference.gated_mul(gates, np.ones_like(gates), activation="gelu")
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_defaults_are_swiglu_bit_for_bit(dtype):
    x, grad = normal((5, 74), dtype, scale=4), normal((5, 37), dtype, 1)
    x[0, 40] = -0.0
    halves = np.split(x, 2, -1)
    assert_same_bits(gradkit.gated(x), gradkit.swiglu(x))
    assert_same_bits(gradkit.gated_grad(grad, x), gradkit.swiglu_grad(grad, x))
    assert_same_bits(gradkit.gated_mul(*halves), gradkit.silu_mul(*halves))
    assert_same_bits(gradkit.gated_mul_grad(grad, *halves), gradkit.silu_mul_grad(grad, *halves))


@each_gate
@pytest.mark.parametrize("dtype", DTYPES)
def test_interleaved_halves_are_shuffled_apart_and_give_the_same_bits(kind, dtype):
    x, grad = normal((7, 266), dtype, scale=3), normal((7, 133), dtype, 1)
    halves = x[:, ::2].copy(), x[:, 1::2].copy()
    with taking_paths("joined_rows"):
        y = gradkit.gated(x, interleaved=True, **kind)
        gradkit.gated_grad(grad, x, interleaved=True, out=x, **kind)
    assert_same_bits(y, gradkit.gated_mul(*halves, **kind))
    assert_same_bits((x[:, ::2], x[:, 1::2]), gradkit.gated_mul_grad(grad, *halves, **kind))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ["silu", "gelu_tanh", "gelu"])
def test_a_value_at_the_limit_passes_its_gradient_and_a_nan_is_kept(activation, dtype):
    values = np.array([2, 2.5, math.inf, -2, -2.5, math.nan], dtype)
    one, kind = np.ones_like(values), {"activation": activation, "limit": 2}
    gate_grad = gradkit.gated_mul_grad(one, values, one, **kind)[0]
    up_grad = gradkit.gated_mul_grad(one, one, values, **kind)[1]
    assert (gate_grad != 0).tolist() == [True, False, False, True, True, True]
    assert (up_grad != 0).tolist() == [True, False, False, True, False, True]
    of_gate, of_up = gradkit.gated_mul(values, one, **kind), gradkit.gated_mul(one, values, **kind)
    assert of_gate[0] == of_gate[1] == of_gate[2]
    assert of_up[0] == of_up[1] == of_up[2] == -of_up[3] == -of_up[4]
    assert np.isnan([gate_grad[-1], up_grad[-1], of_gate[-1], of_up[-1]]).all()
    assert not np.isnan(gradkit.gated_mul_grad(one, one, values, activation=activation)[1]).any()


@pytest.mark.parametrize("module", [gradkit, reference])
@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"activation": "relu"}, ValueError, "activation is 'relu'; expected 'silu', 'gelu_tanh'"),
        ({"activation": 1}, TypeError, "activation is of type int"),
        ({"activation": "gelu", "alpha": 2}, ValueError, "alpha is 2; expected 1, as the"),
        ({"alpha": math.inf}, ValueError, "alpha is inf; expected a finite"),
        ({"alpha": None}, TypeError, "alpha is of type NoneType; expected a real number"),
        ({"limit": -1}, ValueError, "limit is -1; expected 0 or more"),
        ({"limit": math.nan}, ValueError, "limit is nan"),
        ({"limit": True}, TypeError, "limit is of type bool"),
        ({"offset": 1e39}, ValueError, "offset is 1e.39; expected a finite float32"),
        ({"interleaved": 1}, TypeError, "interleaved is of type int"),
        ({"dim": 0, "interleaved": True}, ValueError, "x has shape .3, 4.; expected an even size"),
    ],
)
def test_refusals(module, keywords, error, message):
    with pytest.raises(error, match=f"^gated: {message}"):
        module.gated(normal((3, 4)), **keywords)
