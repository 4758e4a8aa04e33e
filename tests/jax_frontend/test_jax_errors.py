"""What gradkit.jax refuses, and how."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gradkit
import gradkit.jax
from support import run_python


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


BAD_CALLS = [
    ("cdist", (ones(2, 3), ones(2, 4)), {}),
    ("cdist", (ones(3), ones(2, 3)), {}),
    ("cdist", (ones(2, 3), ones(2, 3, dtype="float16")), {}),
    ("cdist", (ones(2, 3), ones(2, 3)), {"p": -1}),
    ("cdist", (ones(2, 3), ones(2, 3)), {"p": "2"}),
    ("swiglu", (ones(2, 3),), {}),
    ("swiglu", (ones(2, 4),), {"dim": 2}),
    ("swiglu", (ones(2, 4, dtype="int32"),), {}),
    ("silu_mul", (ones(2, 3), ones(1, 3)), {}),
    ("silu_mul", (ones(2, 3), ones(2, 3, dtype="int32")), {}),
    ("unfold", (ones(4),), {"dim": 0, "size": 5, "step": 1}),
    ("unfold", (ones(4),), {"dim": 0, "size": 2, "step": 0}),
    ("unfold", (ones(4),), {"dim": 1, "size": 2, "step": 1}),
    ("grouped_bias_add", (ones(4, 2), ones(2, 2)), {}),
    ("grouped_bias_add", (ones(4, 2), ones(3, 2)), {"group_idx": [1, 4]}),
    ("grouped_bias_add", (ones(4, 2), ones(2, 2)), {"group_idx": [3, 2]}),
    ("grouped_bias_add", (ones(4, 2), ones(2, 2)), {"group_idx": [1, 3]}),
    ("grouped_bias_add", (ones(4, 2), ones(2, 2)), {"group_idx": [1, 2**32 + 4]}),
    ("grouped_bias_add", (ones(4, 2), ones(2, 2)), {"group_idx": ones(2)}),
    ("grouped_bias_add", (ones(4, 2), ones(2, 2), ones(2)), {}),
    ("grouped_bias_add", (ones(1, 4, 2), ones(1, 2)), {"group_idx_type": "sizes"}),
]


@pytest.mark.parametrize(("name", "arrays", "options"), BAD_CALLS)
def test_the_top_level_errors_come_at_trace_time(name, arrays, options):
    with pytest.raises((TypeError, ValueError)) as expected:
        getattr(gradkit, name)(*arrays, **options)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        jax.eval_shape(partial(getattr(gradkit.jax, name), **options), *arrays)


def test_a_list_is_not_an_array():
    with pytest.raises(TypeError, match="silu_mul: up is of type list; expected a JAX or NumPy"):
        gradkit.jax.silu_mul(ones(1), [1.0])


def test_p_cannot_be_traced():
    with pytest.raises(TypeError, match=r"cdist: p is of type \w*Tracer; .* static_argnames"):
        jax.jit(gradkit.jax.cdist)(ones(2, 3), ones(2, 3), 1.0)


def test_unfold_refuses_positions_that_32_bits_cannot_hold():
    x = jax.ShapeDtypeStruct((2**31 + 8,), jnp.float16)
    with pytest.raises(ValueError, match="64-bit mode"):
        jax.eval_shape(lambda x: gradkit.jax.unfold(x, 0, 2, 2**30), x)


@pytest.mark.parametrize("backward", [False, True])
def test_bad_traced_ends_raise_when_the_computation_runs(backward):
    def total(bias, ends):
        return gradkit.jax.grouped_bias_add(ones(4, 2), bias, ends).sum()

    function = jax.jit(jax.grad(total) if backward else total)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"group_idx\[1\] is 2; expected at least"):
        function(ones(2, 2), jnp.array([3, 2])).block_until_ready()
    assert function(ones(2, 2), jnp.array([3, 4])).sum() == (8 if backward else 16)


def test_a_function_is_not_transposed_where_it_is_not_linear():
    transposed = jax.linear_transpose(gradkit.jax.swiglu, ones(4))
    with pytest.raises(TypeError, match=r"swiglu: cannot be transposed.*not linear in x"):
        transposed(ones(2))


def test_the_import_names_the_extra_when_jax_is_missing():
    message = run_python(
        """
        import sys
        sys.modules["jax"] = None
        try:
            import gradkit.jax
        except ModuleNotFoundError as error:
            print(error)
        """
    )
    assert "gradkit[jax]" in message
