"""Every operator against the reference, on listed and on generated shapes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import gradkit
from support import (
    DTYPES,
    LAYOUTS,
    ORDERS,
    WRITERS,
    as_tuple,
    assert_same_bits,
    assert_within_bound,
    cases,
    large_cases,
    normal,
    relayout,
)
from support.cases import (
    cdist_cases,
    dense_grouped_cases,
    grouped_cases,
    silu_mul_cases,
    swiglu_cases,
    unfold_cases,
)


@pytest.mark.parametrize("case", cases(), ids=str)
def test_listed_shapes(case):
    for dtype in DTYPES:
        args = case.args(dtype)
        result = case.run(args)
        assert_within_bound(case.name, result, *args, **case.kwargs)
        for array in as_tuple(result):
            assert array.dtype == dtype
            assert array.flags.c_contiguous or case.name == "unfold"


@pytest.mark.parametrize("case", large_cases(), ids=str)
def test_large_shapes(case):
    args = case.args()
    assert_within_bound(case.name, case.run(args), *args, **case.kwargs)


SIZES = st.integers(0, 5) | st.integers(0, 70)


@st.composite
def shapes(draw, min_rank=1):
    """At most one dimension is large, and it may be any."""
    shape = draw(st.lists(st.integers(1, 4), min_size=min_rank, max_size=4))
    if shape:
        shape[draw(st.integers(0, len(shape) - 1))] = draw(SIZES)
    return tuple(shape)


@st.composite
def grouped_calls(draw):
    if draw(st.integers(0, 3)) == 0:
        return dense_grouped_cases((draw(st.integers(0, 4)), draw(SIZES), draw(SIZES)))
    return grouped_cases(
        tuple(draw(st.lists(SIZES, max_size=5))),
        draw(SIZES),
        draw(st.sampled_from(["ends", "counts"])),
        draw(st.sampled_from(["int32", "int64"])),
        draw(st.integers(0, 2)),
    )


@st.composite
def swiglu_calls(draw):
    shape = draw(shapes(min_rank=0))
    if not shape or draw(st.booleans()):
        return silu_mul_cases(shape)
    return swiglu_cases(shape, draw(st.integers(-len(shape), len(shape) - 1)))


@st.composite
def unfold_calls(draw):
    shape = list(draw(shapes()))
    dim = draw(st.integers(-len(shape), len(shape) - 1))
    size = draw(SIZES)
    shape[dim] = size + draw(SIZES)
    return unfold_cases(tuple(shape), dim, size, 1 + draw(SIZES))


@st.composite
def cdist_calls(draw):
    batches = mutually_broadcastable_shapes(num_shapes=2, max_dims=2, min_side=1, max_side=3)
    batch1, batch2 = draw(batches).input_shapes
    width = draw(SIZES)
    p = draw(st.sampled_from(ORDERS) | st.floats(0.3, 20))
    return cdist_cases((*batch1, draw(st.integers(0, 9)), width), (*batch2, draw(SIZES), width), p)


def repeated(array, axis):
    """The first slice along `axis`, repeated by a stride of zero."""
    if array.size == 0 or array.ndim == 0 or array.dtype.kind == "i":
        return array
    return np.broadcast_to(array.take([0], axis % array.ndim), array.shape)


@pytest.mark.parametrize("calls", [grouped_calls, swiglu_calls, unfold_calls, cdist_calls])
@settings(max_examples=50)
@given(data=st.data(), dtype=st.sampled_from(DTYPES), random=st.randoms(use_true_random=True))
def test_generated_shapes_strides_and_types(calls, data, dtype, random):
    def scrambled(array):
        array = relayout(array, random.choice(LAYOUTS))
        return repeated(array, random.randrange(4)) if random.random() < 0.15 else array

    for case in data.draw(calls()):
        args = case.args(dtype, scrambled)
        result = case.run(args)
        assert_within_bound(case.name, result, *args, **case.kwargs)
        copies = [a.copy() if isinstance(a, np.ndarray) else a for a in args]
        assert_same_bits(case.run(copies), result)
        if case.name in WRITERS:
            out = relayout(np.full_like(result, np.nan), random.choice(LAYOUTS))
            assert_same_bits(case.run(args, out=out), result)


def test_many_dimensions():
    x = normal((2,) * 12 + (1,) * 18).T
    assert_within_bound("swiglu", gradkit.swiglu(x, 20), x, 20)
    windows = gradkit.unfold(x, 20, 1, 1)
    assert_same_bits(gradkit.unfold_grad(windows, x.shape, 20, 1, 1), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
class TestLongSums:
    """Equal terms are the worst case for a running sum, which these lengths put far out."""

    @pytest.mark.parametrize("width", [1, 3, 16])
    def test_rows_of_a_group(self, dtype, width):
        rows = np.full((50_001, width), 0.1, dtype)
        result = gradkit.grouped_bias_add_grad(rows, [7, len(rows)])
        assert_within_bound("grouped_bias_add_grad", result, rows, [7, len(rows)])

    @pytest.mark.parametrize("step", [1, 3])
    def test_overlapping_windows(self, dtype, step):
        count = 1000
        size = count * step
        windows = np.broadcast_to(np.array(0.1, dtype), (count, size))
        args = windows, [(count - 1) * step + size], 0, size, step
        assert_within_bound("unfold_grad", gradkit.unfold_grad(*args), *args)

    @pytest.mark.parametrize("p", [1, 1.5, 2, 3])
    def test_coordinates(self, dtype, p):
        x1, x2 = np.full((1, 50_001), 0.1, dtype), np.zeros((1, 50_001), dtype)
        assert_within_bound("cdist", gradkit.cdist(x1, x2, p), x1, x2, p)

    @pytest.mark.parametrize("p", [1, 1.5, 2, np.inf])
    @pytest.mark.parametrize("others", [(20_001, 1), (3001, 17), (1001, 3, 2)], ids=str)
    def test_points_and_broadcast_batches(self, dtype, p, others):
        x1, x2 = np.ones((1, others[-1]), dtype), np.zeros(others, dtype)
        distances = gradkit.cdist(x1, x2, p)
        args = np.full_like(distances, 0.1), x1, x2, distances, p
        assert_within_bound("cdist_backward", gradkit.cdist_backward(*args), *args)
