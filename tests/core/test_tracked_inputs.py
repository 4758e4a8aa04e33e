"""The top-level functions are not differentiable, and say so rather than lose a gradient."""

import jax
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import gradkit
from support import OPERATORS, BareDLPack, as_tuple, assert_same_bits, to_torch, typical_case


def calls_of_each_floating_argument(name, convert):
    """The call as a function of one argument, and that argument. The others stay NumPy's."""
    case = typical_case(name)
    args = case.args()
    for position, array in enumerate(args):
        if isinstance(array, np.ndarray) and array.dtype == np.float32:
            before, after = args[:position], args[position + 1 :]
            yield lambda x, b=before, a=after: case.run([*b, x, *a]), convert(array)


def with_dual(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, torch.ones_like(x)))


def with_grad_inside_no_grad(function, x):
    with torch.no_grad():
        return torch.func.grad(function)(x)


TORCH_TRACKERS = {
    "requires_grad": lambda f, x: f(x.requires_grad_()),
    "parameter": lambda f, x: f(torch.nn.Parameter(x)),
    "dual": with_dual,
    "dual_under_no_grad": lambda f, x: with_dual(torch.no_grad()(f), x),
    "func.grad": with_grad_inside_no_grad,
    "func.jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    "func.vmap": lambda f, x: torch.func.vmap(f)(x[None]),
    "func.functionalize": lambda f, x: torch.func.functionalize(f)(x),
    "fake": lambda f, x: f(torch._subclasses.FakeTensorMode().from_tensor(x)),
    "jit.trace": lambda f, x: torch.jit.trace(f, x),
}

JAX_TRACKERS = {
    "jit": lambda f, x: jax.jit(f)(x),
    "vjp": lambda f, x: jax.vjp(f, x),
    "jvp": lambda f, x: jax.jvp(f, (x,), (x,)),
    "vmap": lambda f, x: jax.vmap(f)(x[None]),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("tracker", TORCH_TRACKERS)
def test_pytorch(tracker):
    for name in OPERATORS:
        for function, x in calls_of_each_floating_argument(name, to_torch):
            with pytest.raises(TypeError, match=rf"^{name}: \w+ .* use gradkit\.torch"):
                TORCH_TRACKERS[tracker](function, x)


@pytest.mark.parametrize("tracker", JAX_TRACKERS)
def test_jax(tracker):
    for name in OPERATORS:
        for function, x in calls_of_each_floating_argument(name, np.asarray):
            with pytest.raises(TypeError, match=rf"^{name}: \w+ .* use gradkit\.jax"):
                JAX_TRACKERS[tracker](function, x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", OPERATORS)
def test_requiring_grad_is_fine_while_grad_mode_is_off(name, mode):
    for function, x in calls_of_each_floating_argument(name, to_torch):
        expected = function(x)
        x.requires_grad_()
        with mode():
            result = function(x)
        assert_same_bits(result, expected)
        assert all(getattr(array, "grad_fn", None) is None for array in as_tuple(result))


def test_an_out_that_requires_grad():
    with pytest.raises(TypeError, match=r"^swiglu: out requires grad"):
        gradkit.swiglu(torch.ones(4), out=torch.ones(2, requires_grad=True))


def test_dlpack_does_not_hide_a_gradient():
    with pytest.raises(TypeError, match=r"^swiglu: x refused to be exported"):
        gradkit.swiglu(BareDLPack(torch.ones(4, requires_grad=True)))


def test_concrete_arrays_give_a_concrete_result_inside_jit():
    x = jax.numpy.ones(4)
    results = []
    jax.make_jaxpr(lambda: results.extend([gradkit.swiglu(x), gradkit.unfold(x, 0, 2, 2)]))()
    assert_same_bits(results, [gradkit.swiglu(x), gradkit.unfold(x, 0, 2, 2)])
