"""`jax.export` and the persistent compile cache."""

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
