"""The top-level functions on concrete JAX arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gradkit
from gradkit._frameworks import jax as jax_arrays
from gradkit._frameworks import numpy as numpy_arrays
from support import DTYPES, OPERATORS, as_tuple, assert_same_bits, normal, to_jax, typical_case


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", OPERATORS)
def test_results_are_jax_arrays_with_numpys_bits(name, dtype):
    case = typical_case(name)
    results = case.run(case.args(dtype, to_jax))
    assert all(isinstance(result, jax.Array) for result in as_tuple(results))
    assert_same_bits(results, case.run(case.args(dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_nothing_is_copied(dtype, monkeypatch):
    x = to_jax(normal((3, 64), dtype))
    assert jax_arrays.operand("swiglu", "x", x).ctypes.data == x.unsafe_buffer_pointer()

    allocate, allocated = numpy_arrays.allocate_aligned, []

    def recording(shape, dtype):
        allocated.append(allocate(shape, dtype))
        return allocated[-1]

    monkeypatch.setattr(numpy_arrays, "allocate_aligned", recording)
    results = gradkit.swiglu(x), gradkit.unfold(x, 1, 4, 2)
    assert [r.unsafe_buffer_pointer() for r in results] == [a.ctypes.data for a in allocated]


def test_an_input_can_still_be_donated():
    x = jnp.ones((4, 64))
    gradkit.swiglu(x)
    jax.jit(lambda x: x + 1, donate_argnums=0)(x).block_until_ready()
    assert x.is_deleted()


def test_a_constant_stays_concrete_inside_jit():
    x = to_jax(normal(8))
    seen = []
    jax.eval_shape(lambda: seen.extend([gradkit.swiglu(x), gradkit.unfold(x, 0, 2, 1)]))
    assert_same_bits(seen, [gradkit.swiglu(np.asarray(x)), gradkit.unfold(np.asarray(x), 0, 2, 1)])


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
def test_tracers_are_refused(transform):
    with pytest.raises(TypeError, match=r"x is a JAX tracer.*use gradkit\.jax"):
        transform(lambda x: gradkit.swiglu(x).sum())(jnp.ones((2, 4)))
