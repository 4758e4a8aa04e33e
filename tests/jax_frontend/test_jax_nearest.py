"""knn, chamfer and squares in JAX: on the kernels, and as the formulas of other platforms."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from test_jax_platforms import run_as

import gradkit
import gradkit.jax as gk
from gradkit.jax import _search
from support import assert_same_bits, assert_within_bound, normal
from support.nearest import assert_right_neighbours, chosen_gradient, nearest_cases


def run_on(platform, function, *arrays):
    return jax.jit(function)(*arrays) if platform == "cpu" else run_as(platform, function, *arrays)


def is_quick(case):
    return "5,19" in str(case) or "lengths" in str(case) or "exclude" in str(case)


CASES = [
    pytest.param(case, marks=[pytest.mark.slow] * (not is_quick(case)), id=str(case))
    for case in nearest_cases()
]


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, platform):
    x1, x2, *rest = case.args()
    expected = case.run((x1, x2, *rest))
    grad = normal((expected[0] if case.name == "knn" else expected).shape, seed=2)

    def step(*clouds):
        def function(*clouds):
            found = getattr(gk, case.name)(*clouds, *rest, **case.kwargs)
            return (found.distances if case.name == "knn" else found), found

        _, pullback, found = jax.vjp(function, *clouds, has_aux=True)
        return found, pullback(grad)

    found, gradients = run_on(platform, step, x1, x2)
    p, squared = rest[-1], "squared" in case.kwargs
    if case.name == "knn":
        assert found.indices.dtype == jnp.int32
        assert_right_neighbours(found, x1, x2, *rest, **case.kwargs)
        exact = chosen_gradient(grad, x1, x2, found.indices, p, squared)
    else:
        assert_within_bound("chamfer", found, x1, x2, p, **case.kwargs)
        exact = [0, 0]
        lengths = [case.kwargs.get(name) for name in ("lengths1", "lengths2")]
        for way in (slice(None), slice(None, None, -1)):
            own, other = lengths[way]
            indices = gradkit.knn(*(x1, x2)[way], 1, p, lengths1=own, lengths2=other).indices
            share = grad / np.maximum((indices >= 0).sum((-2, -1)), 1)
            weights = np.broadcast_to(np.asarray(share)[..., None, None], indices.shape)
            parts = chosen_gradient(weights, *(x1, x2)[way], indices, p, squared)[way]
            exact = [total + part for total, part in zip(exact, parts, strict=True)]
    if platform == "cpu":
        assert_same_bits(jax.tree.leaves(found)[0], jax.tree.leaves(expected)[0])
    for gradient, reference in zip(gradients, exact, strict=True):
        np.testing.assert_allclose(gradient, reference, atol=1e-5 * abs(reference).max(initial=1))


def test_the_formula_takes_a_few_queries_at_a_time(monkeypatch):
    monkeypatch.setattr(_search, "_STEP_VALUES", 200)
    x1, x2 = normal((2, 11, 3)), normal((2, 11, 3), seed=1)
    x2[0, 4], x2[1, 2] = math.nan, math.inf
    keywords = {"k": 12, "lengths1": [11, 7], "exclude_self": True}
    found = run_as("cuda", partial(gk.knn, **keywords), x1, x2)
    np.testing.assert_array_equal(found.indices, gradkit.knn(x1, x2, **keywords).indices)
    assert_right_neighbours(found, x1, x2, **keywords)


@pytest.mark.parametrize(
    "square",
    [
        partial(gk.cdist, squared=True),
        lambda a, b: gk.knn(a, b, squared=True).distances,
        lambda a, b: gk.chamfer(a, b, squared=True) / 2,
    ],
)
def test_a_gaussian_is_curved_at_equal_points(square):
    point = normal((1, 3))
    found = jax.jit(jax.hessian(lambda x: jnp.exp(-square(x, point) / 2).sum()))(point)
    np.testing.assert_array_equal(found.reshape(3, 3), -np.eye(3))


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_a_point_at_infinity_that_is_not_chosen_spoils_nothing(platform):
    x1, x2 = np.zeros((1, 2), "f"), np.float32([[3, 4], [math.inf, math.inf]])
    step = jax.value_and_grad(lambda *x: gk.knn(*x).distances.sum(), (0, 1))
    distance, (x1_grad, x2_grad) = run_on(platform, step, x1, x2)
    assert distance == 5
    np.testing.assert_allclose(
        np.concatenate([x1_grad, x2_grad]), [[-0.6, -0.8], [0.6, 0.8], [0, 0]], 1e-6
    )


def test_lengths_may_be_traced_and_mapped():
    x1, x2, lengths = normal((4, 2)), normal((6, 2), seed=1), np.int32([6, 0, 2])
    found = jax.jit(jax.vmap(lambda n: gk.chamfer(x1, x2, lengths2=n)))(lengths)
    assert_same_bits(found, gradkit.chamfer(np.stack([x1] * 3), x2, lengths2=lengths))


@pytest.mark.parametrize("function", [gk.knn, gk.chamfer])
def test_bad_lengths_are_named(function):
    x = normal((2, 4, 3))
    with pytest.raises(
        ValueError, match=f"{function.__name__}: lengths2 holds {2**32} for batch 1"
    ):
        function(x, x, lengths2=[4, 2**32])
    with pytest.raises(ValueError, match=r"lengths1 has shape \(\); expected \(2,\)"):
        function(x, x, lengths1=3)
    with pytest.raises(
        Exception, match="lengths1 holds 5 for batch 0; expected a count from 0 to 4"
    ):
        jax.block_until_ready(jax.jit(lambda n: function(x, x, lengths1=[n, 1]))(5))


def test_the_known_entries_of_a_traced_list_are_not_cut_to_32_bits():
    x = normal((2, 2, 4, 3))

    def total(known):
        return jax.jit(lambda row: gk.chamfer(x, x[0], lengths1=[row, known]))(np.int32([4, 1]))

    expected = gradkit.chamfer(x, x[0], lengths1=[[4, 1], [2, 3]])
    assert_same_bits(total(np.int64([2, 3])), expected)
    with pytest.raises(OverflowError):
        total(np.int64([2, 2**32 + 3]))
    with pytest.raises(TypeError, match=r"lengths1\[1\]\[0\] is of type bool"):
        total([True, 3])


def test_an_exported_search_takes_any_number_of_points():
    def step(x1, x2):
        return gk.knn(x1, x2, 3), jax.grad(gk.chamfer)(x1, x2)

    types = [jax.ShapeDtypeStruct((n, 3), "float32") for n in export.symbolic_shape("p, q")]
    checks = [export.DisabledSafetyCheck.custom_call("gradkit")]
    exported = export.export(jax.jit(step), disabled_checks=checks)(*types)
    clouds = normal((5, 3)), normal((9, 3), seed=1)
    assert_same_bits(jax.tree.leaves(exported.call(*clouds)), jax.tree.leaves(step(*clouds)))
