"""Shapes too large to exist, or to loop over, with little memory and CPU time to spare."""

import numpy as np
import pytest

import gradkit
from support import repeated_one as ones
from support import resource_limits, run_isolated, to_jax, to_torch

HUGE = 2**50


def impossible_calls(side):
    """Calls whose results have about side² elements."""
    yield "grouped_bias_add", (ones(side, side), ones(1, side), [side])
    yield "grouped_bias_add_grad", (ones(side, 0, side),)
    yield "swiglu", (ones(side, side),)
    yield "swiglu_grad", (ones(side, side // 2), ones(side, side))
    yield "silu_mul_grad", (ones(side, side),) * 3
    yield "unfold_grad", (ones(1, 1), [side * side], 0, 1, side * side)
    yield "cdist", (ones(side, 0), ones(side, 0))
    yield "cdist_backward", (ones(side, 0), ones(side, side), ones(0, side), ones(side, 0))


@pytest.fixture(params=[np.asarray, to_torch, to_jax])
def convert(request):
    """A kind of array, under limits that start once its framework has loaded."""
    gradkit.swiglu(request.param(np.ones(2)))
    with resource_limits():
        yield request.param


@pytest.mark.parametrize("side", [2**16, 2**22, 2**30])
def test_an_impossible_result_is_a_memory_error(convert, side):
    for name, (first, *rest) in impossible_calls(side):
        if convert is to_jax and first.size > 1:  # JAX has no zero strides.
            continue
        with pytest.raises(MemoryError, match=f"^{name}: .*allocate"):
            getattr(gradkit, name)(convert(first), *rest)


def test_a_size_beyond_64_bits_is_a_memory_error(convert):
    with pytest.raises(MemoryError, match=r"^cdist: "):
        gradkit.cdist(convert(ones(2**40, 0)), ones(2**40, 0))
    with pytest.raises(MemoryError, match=r"^unfold_grad: "):
        gradkit.unfold_grad(convert(ones(1, 1)), [2**63 - 1], 0, 1, 2**63 - 1)
    length = 2**20 if convert is to_jax else 2**40  # JAX's windows are a copy.
    with pytest.raises(MemoryError, match=r"^unfold: "):
        gradkit.unfold(convert(ones(length)), 0, length // 2, 1)


@resource_limits()
def run_calls_with_nothing_to_add():
    pairs, no_rows = ones(HUGE, 2, 0), ones(HUGE, 0, 3)
    calls = [
        ((2, 0), "grouped_bias_add_grad", (ones(HUGE, 0), [1, HUGE])),
        ((HUGE, 0), "grouped_bias_add_grad", (ones(HUGE, 2, 0),)),
        ((0, HUGE), "grouped_bias_add_grad", (ones(0, 2, HUGE),)),
        ((0, HUGE), "grouped_bias_add_grad", (ones(0, HUGE), [])),
        ((HUGE, 0), "grouped_bias_add", (ones(HUGE, 0), ones(1, 0), [HUGE])),
        ((0, HUGE), "grouped_bias_add", (ones(0, HUGE), ones(1, HUGE), [0])),
        ((HUGE, 0, 3), "grouped_bias_add", (no_rows, ones(HUGE, 3))),
        ((HUGE, 0, 3), "swiglu", (no_rows, 1)),
        ((HUGE, 2, 0), "swiglu_grad", (ones(HUGE, 1, 0), pairs, 1)),
        ((HUGE, 0, 3), "silu_mul", (no_rows, no_rows)),
        ((0, HUGE), "unfold_grad", (ones(0, HUGE - 1, 2), (0, HUGE), 1, 2, 1)),
        ((0, HUGE), "unfold_grad", (ones(0, 1, HUGE), (0, HUGE), 1, HUGE, 1)),
        ((HUGE, 0), "unfold_grad", (ones(HUGE, 1, 0), (HUGE, 0), 1, 0, 1)),
        ((HUGE, 0), "cdist", (ones(HUGE, 3), ones(0, 3))),
        ((0, 2), "cdist", (ones(0, HUGE), ones(2, HUGE))),
        ((HUGE, 0, 2), "cdist", (no_rows, ones(2, 3))),
        ((2, 3), "cdist_backward", (pairs, ones(2, 3), no_rows, pairs)),
        ((2, 0), "cdist_backward", (ones(2, HUGE), ones(2, 0), ones(HUGE, 0), ones(2, HUGE))),
        ((0, 3), "cdist_backward", (ones(0, HUGE), ones(0, 3), ones(HUGE, 3), ones(0, HUGE))),
    ]
    for shape, name, args in calls:
        print(name, shape, flush=True)
        result = getattr(gradkit, name)(*args)
        assert result.shape == shape
        assert not result.any()
    assert gradkit.grouped_bias_add_grad(ones(HUGE, 1), [3], padded=True) == 3


def test_an_empty_call_is_quick_however_large_its_other_sizes():
    run_isolated(run_calls_with_nothing_to_add)
