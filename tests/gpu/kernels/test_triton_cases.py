"""The CPU tests' cases, in every type and layout."""

import math

import numpy as np
import pytest
import torch
from triton_device import (
    DEVICE,
    INTERPRETED,
    checked,
    first_without_gpu,
    needs_interpreter,
    on_device,
)

import gradkit
from gradkit import _native
from gradkit._frameworks.torch import run
from gradkit._triton import launch
from support import (
    DTYPES,
    OPERATORS,
    TORCH_LAYOUTS,
    as_tuple,
    assert_same_bits,
    assert_within_bound,
    cases,
    normal,
    relayout,
    to_numpy,
    typical_case,
)
from support.cases import cdist_cases, dense_grouped_cases, swiglu_cases, unfold_cases

NAMES = [name for name in OPERATORS if name != "unfold"]
TYPICAL = [typical_case(name) for name in NAMES]
HIGH_RANK = [
    *swiglu_cases((2, 3, 2, 5), 1),
    *dense_grouped_cases((3, 5, 4)),
    unfold_cases((2, 9, 3, 2), 1, 4, 2)[1],
    *cdist_cases((2, 1, 1, 3, 4), (2, 2, 5, 4), 3.0),
]

SEVERAL_PROGRAMS = [
    *swiglu_cases((3, 700), -1),
    *dense_grouped_cases((3, 11, 128)),
    unfold_cases((3, 700), 1, 4, 2)[1],
    *cdist_cases((3, 2, 4), (3, 2, 4), 2.0),
]


def _marks(number, index):
    """Each case takes one type in turn, and on a GPU float32 too. The rest of the table is slow."""
    chosen = index == number % len(DTYPES) or (index == 0 and not INTERPRETED)
    return [] if chosen else pytest.mark.slow


CASES_AND_TYPES = [
    pytest.param(case, dtype, marks=_marks(number, index))
    for name in NAMES
    for number, case in enumerate(cases(name))
    for index, dtype in enumerate(DTYPES)
]


@pytest.mark.parametrize(("case", "dtype"), CASES_AND_TYPES, ids=str)
def test_within_the_bound(case, dtype):
    for result in as_tuple(checked(case.name, *case.args(dtype), **case.kwargs)):
        assert (result.dtype, result.device.type) == (getattr(torch, dtype), DEVICE)
        assert result.is_contiguous()


@pytest.mark.parametrize("free_padding", [0, math.inf], ids=["fitted", "usual"])
@pytest.mark.parametrize("case", TYPICAL + HIGH_RANK, ids=str)
def test_either_kind_of_tile(case, free_padding, monkeypatch):
    """The other small cases get fitted tiles in the interpreter, and the usual ones on a GPU."""
    monkeypatch.setattr("gradkit._triton.layout.FREE_PADDING", free_padding)
    checked(case.name, *case.args("float32"), **case.kwargs)


@pytest.mark.parametrize("layout", TORCH_LAYOUTS[1:])
@pytest.mark.parametrize("case", TYPICAL + HIGH_RANK, ids=str)
def test_strided_inputs_and_out(case, layout):
    args = case.args("float32", lambda array: relayout(array, layout))
    out = None
    if not case.name.endswith("mul_grad"):
        out = on_device(relayout(np.full_like(case.run(args), np.nan), layout))
    result = checked(case.name, *args, out=out, **case.kwargs)
    assert out is None or result is out


@pytest.mark.parametrize("case", TYPICAL, ids=str)
def test_zero_strides(case):
    first, *rest = case.args("float32", on_device)
    checked(case.name, first[:1].expand(first.shape), *rest, **case.kwargs)


@pytest.mark.parametrize("shape", [(70, 45), (3, 37, 35)])
def test_inputs_that_run_different_ways(shape):
    y_grad, gate, up = (normal(shape, seed=seed) for seed in range(3))
    checked("silu_mul_grad", y_grad, relayout(gate, "transposed"), relayout(up, "rotated"))


@pytest.mark.parametrize(
    ("name", "replaced"),
    [("swiglu_grad", 1), ("silu_mul", 0), ("silu_mul", 1), ("grouped_bias_add", 0)],
)
def test_in_place(name, replaced):
    case = typical_case(name)
    args = case.args("bfloat16", on_device)
    expected, version = case.run(args), args[replaced]._version
    assert case.run(args, out=args[replaced]) is args[replaced]
    assert_same_bits(args[replaced], expected)
    assert args[replaced]._version > version


@pytest.mark.parametrize("case", SEVERAL_PROGRAMS, ids=str)
def test_a_grid_beyond_the_limit_takes_several_launches(case, monkeypatch):
    args = case.args("float32", on_device)
    expected = case.run(args)
    monkeypatch.setattr(launch, "MAX_PROGRAMS", 2)
    launch.plans.clear()
    assert_same_bits(case.run(args), expected)


@pytest.mark.parametrize("case", TYPICAL, ids=str)
def test_bits_do_not_depend_on_alignment(case):
    def shifted(array):
        flat = on_device(np.concatenate([array.ravel()[:1], array.ravel()]))
        return flat[1:].view(array.shape)

    assert_same_bits(
        case.run(case.args("float32", shifted)), case.run(case.args("float32", on_device))
    )


@pytest.mark.parametrize("p", [0.0, 1.0, 2.0, 1.7, math.inf])
@pytest.mark.parametrize("dtype", first_without_gpu("bfloat16", "float16"))
def test_float32_distances_and_both_gradients(dtype, p):
    x1, x2 = on_device(normal((2, 1, 5, 7), dtype)), on_device(normal((3, 6, 7), dtype, 1))
    grad = on_device(normal((2, 3, 5, 6), dtype, 2))
    distances = checked("cdist", x1, x2, p, out=torch.empty_like(grad, dtype=torch.float32))
    both = _native.operators["cdist_backward_both"]
    x1_grad, x2_grad = run(both, (grad, x1, x2, distances), (p,), None)
    assert_same_bits(x1_grad, checked("cdist_backward", grad, x1, x2, distances, p))
    assert_within_bound("cdist_backward", x2_grad, grad.mT, x2, x1, distances.mT, p)


def test_squares_need_no_distances_for_their_gradients():
    x1, x2, grad = normal((5, 3)), normal((6, 3), seed=1), normal((5, 6), seed=2)
    both = _native.operators["cdist_backward_both"]
    x1_grad, x2_grad = run(both, (*map(on_device, (grad, x1, x2)), None), (2.0, True), None)
    assert_within_bound("cdist_backward", x1_grad, grad, x1, x2, grad, squared=True)
    assert_within_bound("cdist_backward", x2_grad, grad.T, x2, x1, grad.T, squared=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sums_are_rounded_as_on_the_cpu(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(2, 256, 128)
    bias = normal((2, 128), dtype)
    result = gradkit.grouped_bias_add(on_device(x), on_device(bias))
    assert_same_bits(result, gradkit.grouped_bias_add(x, bias))


def test_a_nan_of_all_ones_is_still_a_nan_in_bfloat16():
    nan = on_device(np.array([[0x7FFFFFFF]], np.uint32).view(np.float32))
    one = on_device(np.ones((1, 1), "bfloat16"))
    assert gradkit.cdist_backward(one, one, -one, nan, math.inf).isnan().all()


@pytest.mark.parametrize("case", TYPICAL, ids=str)
def test_refusals_are_the_cpus(case):
    def refusal(args, **kwargs):
        with pytest.raises((TypeError, ValueError)) as caught:
            case.run(args, **kwargs)
        return caught.type, str(caught.value)

    first, *rest = case.args()
    for bad in (first.astype(np.int32), first[0, 0, ...]):
        assert refusal([*map(on_device, (bad, *rest))]) == refusal((bad, *rest))


def test_an_overlapping_out_is_refused_and_untouched():
    values = normal(9)
    buffer = on_device(values.copy())
    with pytest.raises(ValueError, match="silu_mul: out overlaps gate"):
        gradkit.silu_mul(buffer[:8], buffer[:8], out=buffer[1:])
    assert_same_bits(to_numpy(buffer), values)


def test_numpy_arrays_are_not_mixed_in():
    gate = on_device(normal(4))
    with pytest.raises(TypeError, match="silu_mul: up is not a PyTorch tensor; expected a tensor"):
        gradkit.silu_mul(gate, normal(4))
    with pytest.raises(TypeError, match="silu_mul: out is not a PyTorch tensor"):
        gradkit.silu_mul(gate, gate, out=normal(4))


@needs_interpreter
@pytest.mark.parametrize("case", TYPICAL, ids=str)
def test_a_small_call_is_one_launch(case, memory):
    case.run(case.args("float32", on_device))
    assert len(memory.kernels) == 1
