"""The XLA handler: its view of XLA's structures, and the calls that stored programs hold."""

import ctypes
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from jax_calls import CALLS, arguments, with_gradients

import gradkit
from gradkit import _native
from gradkit.jax import _custom_call
from support import assert_same_bits, normal, using_threads

HERE = Path(__file__).parent


def test_the_declared_structures_have_the_layout_of_jaxlibs():
    includes = ["-I", HERE.parents[1] / "csrc", "-isystem", jax.ffi.include_dir()]
    # The header names some fields as their types, which is C and not quite C++.
    flags = ["-std=c++20", "-fsyntax-only", "-fpermissive"]
    command = [os.environ.get("CXX", "c++"), *flags, *includes, HERE / "ffi_layout.cpp"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_runtime_that_refuses_the_handler_is_explained():
    """A handler that describes nothing claims version 0.0, which no runtime takes."""
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda frame: None)
    with pytest.raises(ImportError, match=r"jaxlib \S+ refuses .* JAX 0\.10 to 0\.12.*version"):
        _custom_call.register("gradkit_refused", jax.ffi.pycapsule(handler))


def stored_calls(function, *arrays):
    """The attributes of each custom call, less the axes and with integers' types left out."""
    text = with_gradients(function).lower(*arrays).as_text()
    assert "callback" not in text
    calls = re.findall(r"custom_call @gradkit\(.*backend_config = \{(.*?)\}", text)
    return [re.sub(r"gradkit\.axes = .*?xi64>, | : i64", "", call) for call in calls]


# Exported programs and compile caches hold these. Add to them, and change none.
STORED = {
    "cdist": [
        'gradkit.operator = "cdist", p = 3.000000e+00 : f64, unrounded = true',
        'gradkit.operator = "cdist_backward_both", p = 3.000000e+00 : f64',
    ],
    "unfold": [
        'dim = 0, gradkit.operator = "unfold_grad", gradkit.result_shape = "input_sizes", '
        "size = 3, step = 2"
    ],
    "swiglu-last": [
        'dim = -1, gradkit.operator = "swiglu"',
        'dim = -1, gradkit.operator = "swiglu_grad"',
    ],
    "silu_mul": ['gradkit.operator = "silu_mul"', 'gradkit.operator = "silu_mul_grad"'],
    "gated_mul": [
        'activation = 2, alpha = 1.000000e+00 : f64, gradkit.operator = "gated_mul", '
        "limit = 0x7FF0000000000000 : f64, offset = 0.000000e+00 : f64",
        'activation = 2, alpha = 1.000000e+00 : f64, gradkit.operator = "gated_mul_grad", '
        "limit = 0x7FF0000000000000 : f64, offset = 0.000000e+00 : f64",
    ],
    "grouped-dense": [
        'gradkit.absent = 4, gradkit.operator = "grouped_bias_add"',
        'gradkit.absent = 2, gradkit.operator = "grouped_bias_add_grad"',
    ],
}


@pytest.mark.parametrize("name", STORED)
def test_the_stored_format_is_unchanged(name):
    function, shapes = CALLS[name]
    assert stored_calls(function, *arguments(shapes)) == STORED[name]


def test_the_stored_format_of_mapped_calls_and_of_axes_is_unchanged():
    function, shapes = CALLS["grouped"]
    mapped = jax.vmap(partial(function, group_idx_type="counts", padded=True, group_idx=[1, 1, 1]))
    arrays = arguments(shapes, (2,))
    assert stored_calls(mapped, *arrays)[0] == (
        "counts = true, gradkit.batch_rank = 1, gradkit.looped = true, "
        'gradkit.operator = "grouped_bias_add", padded = true'
    )
    axes = "gradkit.axes = dense<[0, -1, 1, 0, -1, 1, -1, -1, 0, -1, 1]> : tensor<11xi64>"
    assert axes in jax.jit(mapped).lower(*arrays).as_text()


def call(operator, result_shape, *operands, **attributes):
    result = jax.ShapeDtypeStruct(result_shape, operands[0].dtype)
    run = partial(jax.ffi.ffi_call("gradkit", result), **{"gradkit.operator": operator})
    return jax.jit(partial(run, **attributes))(*operands).block_until_ready()


def test_what_a_stored_program_lacks_is_zero_or_absent():
    x1, x2, grad = normal((4, 3)), normal((5, 3), seed=1), normal((4, 5), seed=2)
    assert_same_bits(call("cdist", (4, 5), x1, x2), gradkit.cdist(x1, x2, 0))
    expected = gradkit.cdist_backward(grad, x1, x2, gradkit.cdist(x1, x2, 1), 1)
    assert_same_bits(call("cdist_backward", (4, 3), grad, x1, x2, p=np.float64(1)), expected)


def test_an_attribute_may_be_a_list_of_integers():
    grad, window = normal((3, 2)), {"size": np.int64(2), "step": np.int64(1)}
    result = call("unfold_grad", (4,), grad, input_sizes=np.array([4], np.int64), **window)
    assert_same_bits(result, gradkit.unfold_grad(grad, (4,), 0, 2, 1))


@pytest.mark.parametrize(
    ("operator", "result_shape", "operands", "attributes", "message"),
    [
        ("gelu", (2,), 1, {}, "the operator gelu, which this gradkit lacks"),
        ("swiglu", (2,), 1, {"limit": 7.0}, "swiglu: the program has the attribute limit"),
        ("swiglu", (2,), 1, {"dim": 0.0}, "dim has the wrong type; expected an int64"),
        ("swiglu", (3,), 1, {}, r"out has shape \(3,\); expected \(2,\)"),
        ("swiglu", (2,), 2, {}, "got 2 operands; expected at most 1"),
        ("silu_mul", (4,), 1, {}, "up is None"),
        ("silu_mul_grad", (4,), 3, {}, "got 1 results; expected 2"),
        ("silu_mul", (8,), 2, {"gradkit.batch_rank": np.int64(1)}, "size 4 in mapped dimension 0"),
        ("silu_mul", (4,), 2, {"gradkit.batch_rank": np.int64(2)}, "no fewer than are mapped"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(operator, result_shape, operands, attributes, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        call(operator, result_shape, *[normal(4)] * operands, **attributes)


def test_no_operator_takes_a_name_of_the_handlers_or_the_primitives():
    names = {name for operator in _native.operators.values() for name, _ in operator.attributes}
    assert all(name.isidentifier() for name in names)
    assert not names & {"batch", "present", "steps", "changes"}


def test_a_compiled_call_serves_several_callers_and_thread_counts():
    arrays = [normal((64, 2048), seed=seed) for seed in range(8)]
    compiled = jax.jit(gradkit.jax.swiglu).lower(arrays[0]).compile()
    expected = [gradkit.swiglu(x) for x in arrays]
    with ThreadPoolExecutor(4) as callers:
        for count in (1, 3, 1):
            with using_threads(count):
                found = list(callers.map(lambda x: np.asarray(compiled(x)), arrays))
            assert_same_bits(found, expected)
