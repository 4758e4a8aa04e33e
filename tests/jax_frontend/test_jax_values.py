"""gradkit.jax's results and gradients."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import gradkit
import gradkit.jax
from support import (
    DTYPES,
    OPERATORS,
    assert_same_bits,
    assert_within_bound,
    cases,
    normal,
    typical_case,
)
from support.cases import ADJOINTS, adjoint_args

FORWARDS = [name for name in gradkit.jax.__all__ if name in OPERATORS]


def split(case, dtype):
    """The call as a function of its floating arrays, and those arrays."""
    args = case.args(dtype)
    count = 1 if case.name in ("swiglu", "gated", "unfold", "im2col", "col2im") else 2
    function = getattr(gradkit.jax, case.name)
    return lambda *arrays: function(*arrays, *args[count:], **case.kwargs), args[:count]


def check_gradients(case, dtype, grad, gradients):
    args = case.args(dtype)
    if case.name == "cdist":
        x1, x2, p = args
        wide = np.empty(grad.shape, "float64" if dtype == "float64" else "float32")
        distances = gradkit.cdist(x1, x2, p, out=wide, **case.kwargs)
        swapped = (grad.swapaxes(-1, -2), x2, x1, distances.swapaxes(-1, -2), p)
        assert_within_bound("cdist_backward", gradients[1], *swapped, **case.kwargs)
        backward, gradients = (grad, x1, x2, distances, p), gradients[0]
    elif case.name == "grouped_bias_add":
        assert_same_bits(gradients[0], grad)
        backward, gradients = (grad, *args[2:]), gradients[1]
    elif case.name == "unfold":
        backward = (grad, args[0].shape, *args[1:])
    elif case.name in ADJOINTS:
        backward = adjoint_args(case.name, grad, *args)
    else:
        backward = (grad, *args)
    name = {"cdist": "cdist_backward", **ADJOINTS}.get(case.name, f"{case.name}_grad")
    assert_within_bound(name, gradients, *backward, **case.kwargs)
    assert_same_bits(gradients, getattr(gradkit, name)(*backward, **case.kwargs))


def check_case(case, dtype):
    function, arrays = split(case, dtype)
    expected = case.run(case.args(dtype))
    grad = normal(expected.shape, dtype, 2)

    @jax.jit
    def everything(grad, *arrays):
        value, pullback = jax.vjp(function, *arrays)
        return function(*arrays), value, pullback(grad)

    with jax.enable_x64(dtype == "float64"):
        plain, value, gradients = everything(grad, *arrays)
    assert_same_bits((plain, value), (expected, expected))
    check_gradients(case, dtype, grad, gradients)


@pytest.mark.parametrize("case", cases(*FORWARDS), ids=str)
def test_every_shape_has_the_bits_of_the_numpy_functions(case):
    check_case(case, "float32")


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("name", FORWARDS)
def test_every_dtype_has_the_bits_of_the_numpy_functions(name, dtype):
    check_case(typical_case(name), dtype)


@pytest.mark.parametrize("name", sorted(set(FORWARDS) - {"cdist"}))
def test_gradients_match_finite_differences(name):
    with jax.enable_x64(True):
        check_grads(*split(typical_case(name), "float64"), order=1, modes=["rev"])


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, math.inf])
def test_cdist_gradients_match_finite_differences(p):
    points = normal((2, 4, 3), "float64"), normal((5, 3), "float64", 1)
    with jax.enable_x64(True):
        function = lambda x1, x2: gradkit.jax.cdist(x1, x2, p)  # noqa: E731
        check_grads(function, points, order=1, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize("wanted", [0, 1])
def test_one_cdist_gradient_has_the_bits_that_it_has_among_both(wanted):
    points = normal((5, 3)), normal((40, 3), seed=1)

    def total(x1, x2):
        return gradkit.jax.cdist(x1, x2, 3).sum()

    assert_same_bits(jax.grad(total, wanted)(*points), jax.grad(total, (0, 1))(*points)[wanted])


def test_zero_distance_has_a_zero_gradient():
    points = jnp.array([[0.0, 0.0], [3.0, 4.0]])
    gradient = jax.grad(lambda x: gradkit.jax.cdist(x, x).sum())(points)
    np.testing.assert_allclose(gradient, [[-1.2, -1.6], [1.2, 1.6]], rtol=1e-6)


def test_bfloat16_sums_do_not_stall():
    x, bias = jnp.zeros((1000, 1), jnp.bfloat16), jnp.zeros((1, 1), jnp.bfloat16)
    _, pullback = jax.vjp(lambda bias: gradkit.jax.grouped_bias_add(x, bias, [1000]), bias)
    assert pullback(jnp.ones_like(x))[0].item() == 1000
    windows, pullback = jax.vjp(lambda x: gradkit.jax.unfold(x, 0, 300, 1), x[:, 0])
    assert pullback(jnp.ones_like(windows))[0].max() == 300


def test_subnormals_survive_although_xla_flushes_them():
    tiny = np.full((1, 1, 3), 1e-40, np.float32)
    assert_same_bits(jax.jit(gradkit.jax.grouped_bias_add)(tiny, tiny[0]), tiny + tiny)
    assert_same_bits(gradkit.jax.unfold(tiny, 2, 2, 1), gradkit.unfold(tiny, 2, 2, 1))


def test_a_step_beyond_32_bits_gives_one_window():
    x = jnp.arange(4.0)
    windows, pullback = jax.vjp(lambda x: gradkit.jax.unfold(x, 0, 2, 2**40), x)
    assert windows.tolist() == [[0, 1]]
    assert pullback(jnp.ones((1, 2)))[0].tolist() == [1, 1, 0, 0]


def test_xla_neither_copies_operands_nor_holds_the_differences():
    x1, x2 = (jax.ShapeDtypeStruct((rows, 64), jnp.float32) for rows in (256, 512))
    grad = jax.ShapeDtypeStruct((256, 512), jnp.float32)
    step = jax.jit(lambda grad, *points: jax.vjp(gradkit.jax.cdist, *points)[1](grad))
    compiled = step.lower(grad, x1, x2).compile()
    distances = 256 * 512 * 4
    assert compiled.memory_analysis().temp_size_in_bytes < distances + 1024
    assert " copy(" not in compiled.as_text()


@pytest.mark.parametrize("dtypes", [("bfloat16", "float32"), ("float16", "bfloat16")], ids=str)
@pytest.mark.parametrize("name", ["grouped_bias_add", "silu_mul"])
def test_mixed_types_promote_and_each_gradient_has_its_arguments_type(name, dtypes):
    function, arrays = split(typical_case(name), "float32")
    mixed = [array.astype(dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
    value, pullback = jax.vjp(function, *mixed)
    expected, wide_pullback = jax.vjp(function, *[array.astype("float32") for array in mixed])
    assert_same_bits(value, expected)
    rounded = [g.astype(dtype) for g, dtype in zip(wide_pullback(value), dtypes, strict=True)]
    assert_same_bits(pullback(value), rounded)


def test_a_weak_type_gives_way_and_strict_promotion_is_obeyed():
    gate = jnp.ones(3, jnp.bfloat16)
    assert gradkit.jax.silu_mul(gate, jnp.full(3, 2.0)).dtype == jnp.bfloat16
    with jax.numpy_dtype_promotion("strict"), pytest.raises(ValueError, match="promotion"):
        gradkit.jax.silu_mul(gate, jnp.ones(3, jnp.float32))
