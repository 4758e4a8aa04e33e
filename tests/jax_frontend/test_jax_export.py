"""`jax.export` and the persistent compile cache."""

import re
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from jax import export
from jax.sharding import NamedSharding, PartitionSpec

import gradkit.jax as gk
from support import assert_same_bits, normal, run_isolated

exporting = partial(
    export.export, disabled_checks=[export.DisabledSafetyCheck.custom_call("gradkit")]
)


def model(x, centres, bias):
    windows = gk.unfold(gk.swiglu(x), 1, 3, 2)
    distances = gk.cdist(gk.silu_mul(windows, windows), centres, 1.5)
    rows = gk.grouped_bias_add(distances, distances[:, 0]).reshape(-1, 4)
    return jax.vmap(partial(gk.grouped_bias_add, group_idx=[1, 2], padded=True), (None, 0))(
        rows, bias
    )


def arguments(rows, width):
    return normal((rows, width)), normal((4, 3), seed=1), normal((3, 2, 4), seed=2)


def step(function, *arrays):
    value, pullback = jax.vjp(function, *arrays)
    return value, *pullback(value)


def test_symbolic_sizes_serve_every_shape():
    x = jax.ShapeDtypeStruct(export.symbolic_shape("n, 4 * w + 6"), np.float32)
    exported = exporting(jax.jit(partial(step, model)))(x, *arguments(1, 1)[1:])
    for arrays in (arguments(1, 10), arguments(5, 18)):
        assert_same_bits(exported.call(*arrays), jax.jit(partial(step, model))(*arrays))


def test_symbolic_sizes_are_checked_when_the_program_runs():
    shapes = export.symbolic_args_specs((normal((2, 3)),) * 2, ("p, m", "q, n"))
    exported = exporting(jax.jit(gk.cdist))(*shapes)
    with pytest.raises(jax.errors.JaxRuntimeError, match="expected a last dimension of 3"):
        exported.call(normal((2, 3)), normal((2, 4))).block_until_ready()


def symbolic(*shapes, dtype="float32"):
    scope = export.SymbolicScope()
    return [jax.ShapeDtypeStruct(export.symbolic_shape(s, scope=scope), dtype) for s in shapes]


NEVER_VALID = [
    (partial(gk.cdist, p=-1), ("n, 3", "q, m"), "cdist: p is -1"),
    (partial(gk.cdist, p=1, squared=True), ("n, m", "n, m"), "p is 1; expected 2"),
    (gk.cdist, ("n, 1", "q, 3"), "expected a last dimension of 1"),
    (gk.cdist, ("n", "q, 3"), "expected at least 2 dimensions"),
    (partial(gk.knn, k=-1), ("n, 3", "q, 3"), "knn: k is -1"),
    (partial(gk.chamfer, lengths1=[1, 2**32 + 1]), ("2, n, 3", "2, q, 3"), "holds 4294967297"),
    (partial(gk.kernel_sum, eps=1.0), ("n, 3", "q, 3", "q"), "kernel_sum: v has shape"),
    (partial(gk.swiglu, dim=3), ("n, 2",), "swiglu: dim is 3"),
    (gk.swiglu, ("n, 3",), "expected an even size"),
    (partial(gk.gated, limit=-1), ("3, n",), "gated: limit is -1"),
    (gk.silu_mul, ("n, 1", "n, 3"), "silu_mul: up has shape"),
    (gk.grouped_bias_add, ("g, c, 3", "g, 1"), "grouped_bias_add: bias has shape"),
    (partial(gk.unfold, dim=0, size=1, step=0), ("n, 2",), "unfold: step is 0"),
    (partial(gk.unfold, dim=1, size=5, step=1), ("n, 2",), "unfold: size is 5"),
    (partial(gk.im2col, kernel_size=3, stride=0), ("c, h, w",), "im2col: stride"),
    (partial(gk.col2im, output_size=4, kernel_size=2), ("n, 4, 8",), "col2im: columns has"),
    (lambda x, y: gk.col2im(x, y.shape, 2, stride=0), ("4, n", "h, w"), "col2im: stride"),
]


@pytest.mark.parametrize(("function", "shapes", "message"), NEVER_VALID)
def test_a_call_that_no_sizes_suit_is_refused_while_it_is_traced(function, shapes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        jax.eval_shape(function, *symbolic(*shapes))


def test_a_dtype_is_checked_although_sizes_are_symbolic():
    with pytest.raises(TypeError, match="swiglu: x has dtype int32"):
        jax.eval_shape(gk.swiglu, *symbolic("n, 2", dtype="int32"))


SOMETIMES_VALID = [
    (gk.cdist, ("7, n, m", "q, 3"), "(7, n, q)"),
    (gk.swiglu, ("3, n",), "(3, floordiv(n, 2))"),
    (partial(gk.unfold, dim=3, size=10**6, step=1), ("a, b, c, n + 999999",), "n, 1000000)"),
    (partial(gk.im2col, kernel_size=(3, 5), dilation=2), ("c, h + 4, w + 8",), "(15*c, h*w)"),
    (partial(gk.col2im, output_size=5, kernel_size=(2, 3)), ("6*c, n",), "(c, 5, 5)"),
    (lambda x, y: gk.col2im(x, y.shape, 2, padding=3), ("4, 77", "h, w"), "(1, h, w)"),
]


@pytest.mark.parametrize(("function", "shapes", "expected"), SOMETIMES_VALID)
def test_a_call_that_some_sizes_suit_is_traced(function, shapes, expected):
    assert str(jax.eval_shape(function, *symbolic(*shapes)).shape).endswith(expected)


def test_a_symbolic_size_may_be_an_end_or_a_length():
    def step(x):
        rows = x.shape[0]
        both = jax.numpy.stack([x, x])
        return (
            gk.grouped_bias_add(x, x[:2], [1, rows]),
            gk.chamfer(both, x[:2], lengths1=[rows - 1, rows]),
            gk.chamfer(x, x[:2], lengths1=rows),
        )

    x = normal((5, 3))
    assert_same_bits(exporting(jax.jit(step))(*symbolic("n + 2, 3")).call(x), step(x))


def run_and_store(folder):
    """Prints the cache's hits and misses. The first run also exports, and the second loads."""
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_compilation_cache_dir", f"{folder}/cache")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    x, *shared = arguments(4, 10)
    mesh = jax.make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    rows = jax.device_put(x, NamedSharding(mesh, PartitionSpec("rows")))
    results = [jax.jit(partial(step, model))(first, *shared) for first in (x, rows)]
    print(*[sum(e.endswith(f"/cache_{kind}") for e in events) for kind in ("hits", "misses")])

    for first, expected, name in zip((x, rows), results, ("whole", "sharded"), strict=True):
        path = Path(folder, name)
        if path.exists():
            loaded = export.deserialize(bytearray(path.read_bytes()))
            found = jax.jit(partial(step, loaded.call))(first, *shared)
            jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5), found, expected)
            assert_same_bits(found[0], expected[0])
        else:
            path.write_bytes(exporting(jax.jit(model))(first, *shared).serialize(vjp_order=1))


def test_a_second_process_hits_the_cache_and_runs_what_the_first_exported(tmp_path):
    pytest.importorskip("flatbuffers", reason="JAX serialises with it")
    assert run_isolated(run_and_store, str(tmp_path)) == "0 2"
    assert run_isolated(run_and_store, str(tmp_path)) == "2 0"
