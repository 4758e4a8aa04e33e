"""gradkit.jax under JAX's transforms."""

import re
import runpy
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_calls import CALLS, arguments, every_call, with_gradients

import gradkit
import gradkit.jax
from support import assert_same_bits, normal


@every_call
def test_nested_vmap_matches_a_loop(function, shapes):
    """The outer map takes the first argument's last axis, and the inner the last's first."""
    step = with_gradients(function)
    count = len(shapes)
    grid = arguments(shapes, (2, 3))
    if count == 1:
        mapped = jax.vmap(jax.vmap(step), -1)(np.moveaxis(grid[0], 0, -1))
    else:
        first, last = np.moveaxis(grid[0][:, 0], 0, -1), grid[1][0]
        mapped = jax.vmap(jax.vmap(step, (None, 0)), (-1, None))(first, last)
    for i, j in np.ndindex(2, 3):
        one = [grid[0][i, j]] if count == 1 else [grid[0][i, 0], grid[1][0, j]]
        assert_same_bits([np.asarray(array)[i, j] for array in mapped], step(*one))


@pytest.mark.parametrize("name", ["cdist", "silu_mul", "grouped"])
def test_gradient_of_vmap_sums_over_an_unmapped_argument(name):
    function, shapes = CALLS[name]
    batch, shared = arguments(shapes, (3,))[0], arguments(shapes)[1]
    _, _, gradient = with_gradients(jax.vmap(function, (0, None)))(batch, shared)
    step = with_gradients(function)
    expected = sum(np.asarray(step(element, shared)[2]) for element in batch)
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["cdist", "grouped"])
def test_vmap_over_nothing(name):
    function, shapes = CALLS[name]
    _, *gradients = jax.vmap(with_gradients(function))(*arguments(shapes, (0,)))
    assert [gradient.shape for gradient in gradients] == [(0, *shape) for shape in shapes]


@every_call
def test_checkpoint_inside_scan_matches_a_loop(function, shapes):
    def scanned(*sequences):
        body = jax.checkpoint(lambda carry, arrays: (carry, function(*arrays)))
        return jax.lax.scan(body, 0, sequences)[1]

    sequences = arguments(shapes, (2,))
    results, step = with_gradients(scanned)(*sequences), with_gradients(function)
    for index in range(2):
        expected = step(*[sequence[index] for sequence in sequences])
        assert_same_bits([np.asarray(result)[index] for result in results], expected)


@pytest.mark.parametrize("kind", ["ends", "counts"])
def test_group_idx_may_be_traced_and_mapped(kind):
    counts = np.array([[2, 0, 3], [0, 1, 1]], np.int32)
    indices = counts.cumsum(1, np.int32) if kind == "ends" else counts
    x, bias = arguments([(5, 4), (3, 4)])
    options = {"group_idx_type": kind, "padded": True}

    def bias_gradient(index):
        add = partial(gradkit.jax.grouped_bias_add, x, group_idx=index, **options)
        return jax.vjp(add, bias)[1](x)[0]

    expected = [gradkit.grouped_bias_add_grad(x, index, **options) for index in indices]
    assert_same_bits(jax.jit(jax.vmap(bias_gradient))(indices), np.stack(expected))


def test_a_list_may_hold_traced_ends():
    x, bias = arguments([(5, 4), (2, 4)])
    add = jax.jit(lambda end: gradkit.jax.grouped_bias_add(x, bias, [end, 5]))
    assert_same_bits(add(2), gradkit.grouped_bias_add(x, bias, [2, 5]))
    with pytest.raises(TypeError, match=r"group_idx\[1\] is of type float"):
        jax.jit(lambda end: gradkit.jax.grouped_bias_add(x, bias, [end, 5.0]))(2)


@pytest.mark.parametrize(("kind", "index"), [("ends", [2, 5]), ("counts", [2, 3])])
def test_a_branch_not_taken_under_vmap_has_a_valid_group_idx(kind, index):
    x, bias = arguments([(5, 4), (2, 4)])

    def add(bias):
        return gradkit.jax.grouped_bias_add(x, bias, index, group_idx_type=kind).sum()

    gradient = jax.grad(lambda bias, taken: jax.lax.cond(taken, add, jnp.sum, bias))
    gradients = jax.jit(jax.vmap(gradient, (None, 0)))(bias, np.array([True, False]))
    assert gradients[:, :, 0].tolist() == [[2, 3], [1, 1]]


@every_call
def test_strict_promotion_modes_are_obeyed(function, shapes):
    arrays = [array.astype(jnp.bfloat16) for array in arguments(shapes)]
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        results = jax.eval_shape(with_gradients(function), *arrays)
    assert all(result.dtype == jnp.bfloat16 for result in results)


def test_jacrev_of_cdist():
    others = jnp.array([[3.0, 4.0], [-4.0, 3.0]])
    jacobian = jax.jacrev(gradkit.jax.cdist)(jnp.zeros((1, 2)), others)
    np.testing.assert_allclose(jacobian.reshape(2, 2), [[-0.6, -0.8], [0.8, -0.6]], rtol=1e-6)


def test_works_with_jit_disabled():
    x = normal((2, 4))
    with jax.disable_jit():
        gradient = jax.grad(lambda x: gradkit.jax.swiglu(x).sum())(x)
    assert_same_bits(gradient, gradkit.swiglu_grad(np.ones((2, 2), np.float32), x))


def test_debug_nans_names_the_operator():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="gradkit_swiglu"):
        gradkit.jax.swiglu(np.float32([np.inf, 0]))


def test_the_example_lowers_the_stress_where_the_formula_gives_nan(capsys):
    pytest.importorskip("sklearn")
    example = Path(__file__).parents[2] / "examples/jax_embedding.py"
    runpy.run_path(str(example), run_name="__main__")
    ours, formula = re.findall(r"-> (\S+)", capsys.readouterr().out)
    assert float(ours) < 0.15
    assert formula == "nan"


@pytest.mark.slow
def test_the_transport_example_trains_as_the_stock_cost_does(capsys):
    pytest.importorskip("ott")
    example = Path(__file__).parents[2] / "examples/jax_transport.py"
    runpy.run_path(str(example), run_name="__main__")
    ours, stock = np.array(re.findall(r"loss (\S+) -> (\S+),", capsys.readouterr().out), float)
    assert ours[1] < ours[0] / 2
    np.testing.assert_allclose(ours, stock, rtol=1e-3)
