"""What a GPU or TPU is given: the formulas. They are lowered for those, and run on the CPU."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax_calls import CALLS, arguments, with_gradients

import gradkit
import gradkit.jax as gk
from support import OPERATORS, assert_same_bits, assert_within_bound, cases, normal, typical_case
from support.cases import ADJOINTS, adjoint_args

FORWARDS = [name for name in gk.__all__ if name in OPERATORS]


def run_as(platform, function, *arrays):
    """Export refuses gradkit's custom call, so this also shows that there is none."""
    anywhere = [export.DisabledSafetyCheck.platform()]
    exporter = export.export(jax.jit(function), platforms=[platform], disabled_checks=anywhere)
    exported = exporter(*arrays)
    # JAX 0.12 gives CUDA a `cumsum` of its own, on which the CPU's compiler aborts.
    if platform == "cuda" and "chlo.scan" in exported.mlir_module():
        return run_as("tpu", function, *arrays)
    return exported.call(*arrays)


def check_case(platform, case, dtype):
    args = case.args(dtype)
    count = 1 if case.name in ("swiglu", "gated", "unfold", "im2col", "col2im") else 2
    grad = normal(case.run(args).shape, dtype, 2)

    def step(grad, *arrays):
        function = getattr(gk, case.name)
        value, pullback = jax.vjp(lambda *a: function(*a, *args[count:], **case.kwargs), *arrays)
        return value, pullback(grad)

    with jax.enable_x64(dtype == "float64"):
        value, gradients = run_as(platform, step, grad, *args[:count])
    assert_within_bound(case.name, value, *args, **case.kwargs)
    if case.name == "cdist":
        x1, x2, p = args
        wide = np.empty(grad.shape, "float64" if dtype == "float64" else "float32")
        distances = gradkit.cdist(x1, x2, p, out=wide, **case.kwargs)
        assert_within_bound(
            "cdist_backward", gradients[0], grad, x1, x2, distances, p, **case.kwargs
        )
        swapped = (grad.swapaxes(-1, -2), x2, x1, distances.swapaxes(-1, -2), p)
        assert_within_bound("cdist_backward", gradients[1], *swapped, **case.kwargs)
    elif case.name == "grouped_bias_add":
        assert_same_bits(gradients[0], grad)
        assert_within_bound("grouped_bias_add_grad", gradients[1], grad, *args[2:], **case.kwargs)
    elif case.name == "unfold":
        assert_within_bound("unfold_grad", gradients, grad, args[0].shape, *args[1:])
    elif case.name in ADJOINTS:
        assert_within_bound(ADJOINTS[case.name], gradients, *adjoint_args(case.name, grad, *args))
    else:
        assert_within_bound(f"{case.name}_grad", gradients, grad, *args, **case.kwargs)


@pytest.mark.parametrize(("platform", "dtype"), [("cuda", "float32"), ("tpu", "bfloat16")])
@pytest.mark.parametrize("name", FORWARDS)
def test_the_formulas_are_within_the_bound(name, platform, dtype):
    check_case(platform, typical_case(name), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("case", cases(*FORWARDS), ids=str)
def test_the_formulas_are_within_the_bound_at_every_shape(case, dtype):
    check_case("cuda", case, dtype)


def test_hard_distances():
    """Equal points, equal coordinates, ties, NaN, and powers that leave float32's range."""
    others = np.float32([[0, 0, 0], [0, 3, -4], [6, 7, -7], [3e19, 4e19, 0], [3e-24, 0, 4e-24]])
    others = np.append(others, np.float32([[np.nan, 1, 2]]), 0)[:, None]

    def at_every_order(x1, x2):
        orders = (0, 0.5, 1, 2, 50, math.inf)
        vjps = [jax.vjp(partial(gk.cdist, x2=x2, p=p), x1) for p in orders]
        return [(value, pullback(jnp.ones_like(value))[0]) for value, pullback in vjps]

    points = np.zeros_like(others), others
    found, expected = run_as("cuda", at_every_order, *points), jax.jit(at_every_order)(*points)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-30), found, expected)


def test_sums_are_in_float32_and_blocked():
    def sums(ones, tenths, ends):
        def bias_gradient(grad, ends):
            add = partial(gk.grouped_bias_add, grad, group_idx=ends)
            return jax.vjp(add, grad[:1])[1](grad)[0]

        windows, pullback = jax.vjp(lambda x: gk.unfold(x, 0, 300, 1), ones[:, 0])
        peak = pullback(jnp.ones_like(windows))[0].max()
        return bias_gradient(ones, ends[:1]), bias_gradient(tenths, ends[1:]), peak

    ones, tenths = np.ones((1000, 1), jnp.bfloat16), np.full((100000, 1), 0.1, np.float32)
    count, total, peak = run_as("tpu", sums, ones, tenths, np.int32([1000, 100000]))
    assert (count.item(), peak.item()) == (1000, 300)
    assert_within_bound("grouped_bias_add_grad", total, tenths, [100000])


def test_padding_is_never_read_and_a_bad_index_gives_nan():
    def step(x, bias, ends):
        return with_gradients(partial(gk.grouped_bias_add, group_idx=ends, padded=True))(x, bias)

    x, bias = np.float32([[1], [2], [3], [np.nan]]), np.zeros((2, 1), np.float32)
    ends = np.int32([[1, 3], [3, 2], [-1, 2], [2, 5]])
    values, _, sums = run_as("cuda", jax.vmap(step, (None, None, 0)), x, bias, ends)
    assert_same_bits((values[0], sums[0]), (x, np.float32([[1], [5]])))
    assert np.isnan(values[1:]).all()
    assert np.isnan(sums[1:]).all()


def test_the_search_promotes_no_rank_or_type():
    def step(x, lengths):
        return gk.knn(x, x, lengths1=lengths, lengths2=lengths, exclude_self=True)

    arrays = normal((2, 4, 3)), np.int32([4, 2])
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert_same_bits(run_as("cuda", step, *arrays).indices, step(*arrays).indices)


def test_one_program_for_several_platforms_keeps_the_kernels_on_the_cpu():
    function, shapes = CALLS["cdist"]
    arrays, step = arguments(shapes), with_gradients(function)
    checks = [export.DisabledSafetyCheck.custom_call("gradkit")]
    exported = export.export(step, platforms=["cuda", "cpu", "tpu"], disabled_checks=checks)(
        *arrays
    )
    assert "@gradkit" in exported.mlir_module()
    assert_same_bits(exported.call(*arrays), step(*arrays))
