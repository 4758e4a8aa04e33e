"""Sharded arrays, on four CPU devices in a process of their own."""

import re
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax_calls import with_gradients

import gradkit
import gradkit.jax as gk
from support import assert_same_bits, normal, run_isolated

GROUPED = partial(gk.grouped_bias_add, group_idx=[1, 4])
# A function, each argument's shape and spec, and the spec that the result should have.
FREE = [
    (gk.cdist, [((8, 3), P(("b", "a"))), ((6, 3), P())], P(("b", "a"))),
    (partial(gk.cdist, p=1), [((8, 3), P("b")), ((6, 3), P("a"))], P("b", "a")),
    (gk.cdist, [((4, 3), P()), ((2, 6, 3), P("b"))], P("b")),
    (lambda *x: gk.knn(*x, 2).distances, [((2, 8, 3), P("a", "b")), ((6, 3), P())], P("a", "b")),
    (partial(gk.chamfer, lengths2=[6, 1]), [((2, 4, 3), P("a")), ((6, 3), P())], P("a")),
    (partial(gk.im2col, kernel_size=2), [((4, 2, 3, 4), P("a"))], P("a")),
    (partial(gk.col2im, output_size=[5], kernel_size=2), [((4, 6, 4), P("b"))], P("b")),
    (partial(gk.softmin, eps=2.0), [((2, 8, 3), P("a", "b")), ((6, 3), P())], P("a", "b")),
    (partial(gk.swiglu, dim=1), [((2, 6, 4), P("b", None, "a"))], P("b", None, "a")),
    (partial(gk.gated, limit=1, interleaved=True), [((4, 6), P("a"))], P("a")),
    (gk.silu_mul, [((4, 6), P("a", "b")), ((4, 6), P("a", "b"))], P("a", "b")),
    (partial(gk.unfold, dim=0, size=3, step=2), [((8, 4), P(None, "a"))], P(None, "a")),
    (GROUPED, [((4, 6), P(None, "b")), ((2, 6), P(None, "b"))], P(None, "b")),
    (gk.grouped_bias_add, [((2, 4, 3), P("a", "b")), ((2, 3), P("a"))], P("a", "b")),
    (jax.vmap(GROUPED, (0, None)), [((2, 4, 3), P("a")), ((2, 3), P())], P("a")),
]
# Sharded where a kernel needs all of an axis, or in ways that clash.
NOT_FREE = [
    (gk.cdist, [((4, 6), P("a", "b")), ((6, 6), P("a"))]),
    (lambda *x: gk.knn(*x, exclude_self=True).distances, [((4, 3), P("a")), ((4, 3), P("b"))]),
    (partial(gk.im2col, kernel_size=2), [((4, 6, 3), P("a", "b"))]),
    (gk.swiglu, [((4, 8), P("a", "b"))]),
    (GROUPED, [((4, 6), P("a")), ((2, 6), P("b"))]),
]


def assert_close(results, expected):
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value, rtol=1e-5, atol=1e-5)


def run_sharded(mesh, function, arguments):
    """The results, after comparing them with one device's, and the compiled program."""
    arrays = [normal(shape, seed=seed) for seed, (shape, _) in enumerate(arguments)]
    placed = jax.device_put(arrays, [NamedSharding(mesh, spec) for _, spec in arguments])
    step = with_gradients(function)
    compiled = step.lower(*placed).compile()
    results, expected = compiled(*placed), step(*arrays)
    assert_same_bits(results[0], expected[0])
    assert_close(results, expected)
    return results, compiled.as_text()


def check_plain_jit(mesh):
    for function, arguments, result_spec in FREE:
        results, program = run_sharded(mesh, function, arguments)
        assert not re.search("all-gather|all-to-all|collective-permute", program), program
        specs = [result_spec, *(spec for _, spec in arguments)]
        for result, spec in zip(results, specs, strict=True):
            assert result.sharding.is_equivalent_to(NamedSharding(mesh, spec), result.ndim), spec
    for function, arguments in NOT_FREE:
        run_sharded(mesh, function, arguments)


def check_uneven_split(mesh):
    """Five rows on two devices are padded to six, and the padding must not reach a sum."""

    def five_rows(x1, x2):
        return gk.cdist(jax.lax.with_sharding_constraint(x1, NamedSharding(mesh, P("a"))), x2)

    arrays = normal((5, 3)), normal((4, 3), seed=1)
    with jax.set_mesh(mesh):
        results = with_gradients(five_rows)(*arrays)
    assert_close(results, with_gradients(gk.cdist)(*arrays))


def check_gradients_for_each_element(mesh):
    """With no mesh set, and of an argument that is on none."""
    gradient = jax.grad(lambda x, centres: gk.cdist(x, centres).sum(), 1)
    for_each = jax.jit(jax.vmap(gradient, (0, None)))
    x, centres = normal((4, 3, 2)), normal((5, 2), seed=1)
    found = for_each(jax.device_put(x, NamedSharding(mesh, P("a"))), centres)
    assert found.sharding.spec[0] == "a"
    assert_same_bits(found, for_each(x, centres))


def model(x, centres, bias):
    windows = gk.unfold(gk.swiglu(x), 1, 3, 2).reshape(len(x), -1)
    distances = gk.cdist(gk.silu_mul(windows, windows), centres, 1.5)
    return gk.grouped_bias_add(distances, bias, [len(x)])


def derivatives(order, function, *arrays):
    gradients = jax.grad(lambda *a: (function(*a) ** 2).sum(), (0, 1, 2))
    second = lambda *arrays: jax.jvp(gradients, arrays, arrays)[1]  # noqa: E731
    return jax.jit(gradients if order == 1 else second)(*arrays)


def check_a_model(meshes, order):
    x, *shared = normal((8, 10)), normal((4, 6), seed=1), normal((1, 4), seed=2)
    expected = derivatives(order, model, x, *shared)

    def check(function, rows):
        for result, value in zip(
            derivatives(order, function, rows, *shared), expected, strict=True
        ):
            np.testing.assert_allclose(result, value, rtol=1e-4, atol=1e-3)

    specs = {"in_specs": (P("a"), P(), P()), "out_specs": P("a")}
    for mesh, explicit in zip(meshes, (False, True), strict=True):
        with jax.set_mesh(mesh):
            rows = jax.device_put(x, NamedSharding(mesh, P(("a", "b"))))
            if explicit:
                check(model, rows)
                check(jax.vmap(lambda x, *rest: model(x[None], *rest), (0, None, None)), rows)
                check(jax.shard_map(model, **specs), jax.device_put(x, P("a")))
            else:
                check(jax.shard_map(model, check_vma=False, **specs), rows)
                # Mesh axis b is left to XLA.
                check(jax.shard_map(model, axis_names={"a"}, **specs), rows)
            assert np.array_equal(gradkit.swiglu(rows), gradkit.swiglu(x))


def start_meshes():
    """An automatic mesh and an explicit one."""
    jax.config.update("jax_num_cpu_devices", 4)
    return [
        jax.make_mesh((2, 2), ("a", "b"), axis_types=(kind, kind))
        for kind in (AxisType.Auto, AxisType.Explicit)
    ]


def check_second_order():
    check_a_model(start_meshes(), 2)


def check_first_order():
    meshes = start_meshes()
    for mesh in meshes:
        check_plain_jit(mesh)
    check_uneven_split(meshes[0])
    check_gradients_for_each_element(meshes[1])
    check_a_model(meshes, 1)
    # The partitioner from before Shardy, where JAX still has it.
    jax.config.update("jax_use_shardy_partitioner", False)
    jax.clear_caches()
    run_sharded(meshes[0], *FREE[1][:2])


def test_four_devices_match_one_and_gather_nothing_along_free_axes():
    run_isolated(check_first_order, cwd=Path(__file__).parent)


@pytest.mark.slow
def test_second_derivatives_on_four_devices_match_one():
    run_isolated(check_second_order, cwd=Path(__file__).parent)
