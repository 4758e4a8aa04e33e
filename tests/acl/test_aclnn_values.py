"""The two phases give the Python functions' bits, on every kind of array."""

import functools
import math

import numpy as np
import pytest
from acl_calls import INVALID, assert_failed, compute, ones, plan

import gradkit
from gradkit import aclnn
from support import (
    LAYOUTS,
    BareDLPack,
    assert_same_bits,
    cases,
    normal,
    relayout,
    to_jax,
    to_torch,
    typical_case,
    using_threads,
)

NAMES = ("grouped_bias_add_grad", "swiglu", "swiglu_grad", "unfold_grad", "cdist", "cdist_backward")


def as_aclnn(case, args):
    """The operator and its arguments but the last, or None where the device has no such call."""
    match case.name, args:
        case "grouped_bias_add_grad", (grad_y, *index) if not case.kwargs.get("padded"):
            index = index[0] if index else None
            if case.kwargs.get("group_idx_type") == "counts":
                return "GroupedBiasAddGradV2", grad_y, index, 1
            return "GroupedBiasAddGrad", grad_y, index
        case "swiglu" | "swiglu_grad", _ if case.args()[0].size:
            return ("SwiGlu" if case.name == "swiglu" else "SwiGluGrad", *args)
        case "unfold_grad", (grad, sizes, dim, size, step) if size and sizes:
            dim %= len(sizes)
            return ("UnfoldGrad", grad, sizes, dim, size, step) if dim >= len(sizes) - 2 else None
        case _ if case.kwargs.get("squared"):
            return None
        case "cdist", _ if len({x.ndim for x in case.args()[:2]}) == 1:
            return "Cdist", *args, 2
        case "cdist_backward", _:
            grad, x1, x2 = case.args()[:3]
            if x1.shape[:-1] == grad.shape[:-1] and x2.ndim == grad.ndim:
                return "CdistBackward", *args
    return None


def check(case, dtype, convert):
    expected = case.run(case.args(dtype))
    out = np.full_like(expected, math.nan)
    target = convert(out)
    compute(*as_aclnn(case, case.args(dtype, convert)), target)
    assert_same_bits(target if isinstance(target, np.ndarray) else out, expected)


@pytest.mark.parametrize("case", [c for c in cases(*NAMES) if as_aclnn(c, c.args())], ids=str)
def test_same_bits(case):
    for dtype in ("float32", "float16", "bfloat16"):
        check(case, dtype, lambda array: array)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", NAMES)
def test_any_layout(name, layout):
    for dtype in ("float32", "float16"):
        check(typical_case(name), dtype, functools.partial(relayout, layout=layout))


@pytest.mark.parametrize("convert", [to_torch, BareDLPack])
@pytest.mark.parametrize("name", NAMES)
def test_other_arrays(name, convert):
    for dtype in ("float32", "bfloat16"):
        check(typical_case(name), dtype, convert)


def test_strided_tensors_mixed_with_arrays():
    x, y_grad = normal((6, 5)), normal((5, 3), seed=1)
    out = to_torch(ones(5, 12))[:, ::2]
    compute("SwiGluGrad", y_grad, to_torch(x).T, 1, out)
    assert_same_bits(out, gradkit.swiglu_grad(y_grad, x.T))


def test_jax_arrays_are_inputs_only():
    x = normal((3, 8))
    assert_same_bits(compute("SwiGlu", to_jax(x), 1, ones(3, 4)), gradkit.swiglu(x))
    assert_failed(plan("SwiGlu", x, 1, to_jax(ones(3, 4))), INVALID, "immutable")


@pytest.mark.parametrize("threads", [1, 3])
def test_large_calls_on_gradkits_threads(threads):
    grad_y, ends = normal((40_000, 30)), [1, 39_000, 40_000]
    x1, x2, grad = normal((150, 40)), normal((170, 40), seed=1), normal((150, 170), seed=2)
    distances = gradkit.cdist(x1, x2, 3.0)
    with using_threads(threads):
        sums = compute("GroupedBiasAddGrad", grad_y, ends, ones(3, 30))
        gradient = compute("CdistBackward", grad, x1, x2, distances, 3.0, np.empty_like(x1))
    assert_same_bits(sums, gradkit.grouped_bias_add_grad(grad_y, ends))
    assert_same_bits(gradient, gradkit.cdist_backward(grad, x1, x2, distances, 3.0))


def test_the_workspace_is_the_scratch_and_follows_the_thread_count():
    before, sizes = gradkit.get_num_threads(), []
    points, out = normal((300, 40)), ones(300, 300)
    for threads in (1, 4):
        with using_threads(threads):
            _, size, executor = plan("Cdist", points, points, 1.0, 0, out)
        workspace = np.full(size + 128, 0xAB, np.uint8)
        assert aclnn.aclnnCdist(workspace[63:], size, executor, None) == 0
        assert aclnn.aclrtSynchronizeStream(None) == 0
        touched = np.flatnonzero(workspace != 0xAB)
        assert 63 <= touched.min() <= touched.max() < 63 + size
        sizes.append(size)
    assert sizes[0] < sizes[1]
    assert gradkit.get_num_threads() == before


def test_minus_one_is_infinity():
    x1, x2, grad = normal((4, 5)), normal((3, 5), seed=1), normal((4, 3), seed=2)
    distances = compute("Cdist", x1, x2, -1, -99, ones(4, 3))
    assert_same_bits(distances, gradkit.cdist(x1, x2, math.inf))
    gradient = compute("CdistBackward", grad, x1, x2, distances, -1, ones(4, 5))
    assert_same_bits(gradient, gradkit.cdist_backward(grad, x1, x2, distances, math.inf))


def test_out_may_replace_x_and_overlap_nothing_else():
    y_grad, x = normal((3, 4)), normal((3, 8), seed=1)
    expected = gradkit.swiglu_grad(y_grad, x)
    assert_failed(plan("SwiGluGrad", y_grad, x, 1, x[::-1]), INVALID, "out overlaps x")
    assert_failed(plan("UnfoldGrad", x[:1], [8], 0, 8, 1, x[0]), INVALID, "gradIn overlaps gradOut")
    assert_same_bits(compute("SwiGluGrad", y_grad, x, 1, x), expected)


@pytest.mark.parametrize("order", [1, -1])
def test_cdist_broadcasts_ranks_that_differ(order):
    x1, x2 = [normal((3, 5, 500), seed=0), normal((4, 500), seed=1)][::order]
    expected = gradkit.cdist(x1, x2)
    assert_same_bits(compute("Cdist", x1, x2, 2.0, 0, np.empty_like(expected)), expected)
