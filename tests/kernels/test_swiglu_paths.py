"""Every path of the elementwise driver gives the bits of one plain row."""

import functools
import math

import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import (
    DTYPES,
    assert_same_bits,
    assert_within_bound,
    normal,
    relayout,
    taking_paths,
    using_isa,
    using_threads,
)

# A prime, so that a value in the wrong row or column is a wrong value.
PERIOD = 4099
LINE_BYTES = 64
STREAMING_BYTES = 8 << 20
GUARD = 0xA5
# How the forward and the backward write a large result.
BY_BLOCK = ("streamed", "streamed_together")
BY_ROW = ("streamed_by_row", "streamed_by_row")


@functools.cache
def plain_row(dtype):
    grad, gate, up = (normal(PERIOD, dtype, seed, scale=3) for seed in range(3))
    y, gradients = gradkit.silu_mul(gate, up), gradkit.silu_mul_grad(grad, gate, up)
    assert_within_bound("silu_mul", y, gate, up)
    assert_within_bound("silu_mul_grad", gradients, grad, gate, up)
    return grad, gate, up, y, *gradients


def packed_case(half, dtype, dim=-1):
    """The gradient, x, and the two right results, where `half` is the forward's shape."""
    grad, gate, up, y, *gradients = (np.resize(row, half) for row in plain_row(dtype))
    return grad, np.concatenate([gate, up], dim), y, np.concatenate(gradients, dim)


def check_into_guarded(function, args, expected, misalignment=0, gap=0):
    """`out` starts `misalignment` bytes into a line, and has `gap` items between its rows."""
    shape = (*expected.shape[:-1], expected.shape[-1] + gap)
    memory = np.full(math.prod(shape) * expected.itemsize + 4 * LINE_BYTES, GUARD, np.uint8)
    offset = LINE_BYTES + -memory.ctypes.data % LINE_BYTES + misalignment
    out = np.ndarray(shape, expected.dtype, memory, offset)[..., : expected.shape[-1]]
    assert_same_bits(function(*args, out=out), expected)
    out.view(np.uint8)[...] = GUARD
    assert (memory == GUARD).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("isa", _native.available_isas())
def test_short_rows(isa, dtype):
    for width in (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64):
        for rows in (2, 3, 1100 // width):
            grad, x, y, x_grad = packed_case((rows, width), dtype)
            with using_isa(isa):
                check_into_guarded(
                    gradkit.swiglu_grad, (grad, relayout(x, "padded")), x_grad, gap=1
                )
            # From two lines on, a row is long enough for the vector loop by itself.
            path = "joined_rows" if y[0].nbytes < 2 * LINE_BYTES else "dense_rows"
            with using_isa(isa), taking_paths(path):
                check_into_guarded(gradkit.swiglu, (x,), y)
                check_into_guarded(gradkit.swiglu_grad, (grad, x), x_grad)
                assert_same_bits(gradkit.swiglu_grad(grad, x, out=x), x_grad)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "half", [(3, 700), (7, 9), (16, 8), (33, 17), (600, 3), (530, 131)], ids=str
)
def test_transposed_operands(half, dtype):
    grad, x, _, x_grad = packed_case(half, dtype)
    grad_t, x_t = relayout(grad, "transposed"), relayout(x, "transposed")
    for isa in _native.available_isas():
        with using_isa(isa), using_threads(3), taking_paths("crossed_blocks"):
            check_into_guarded(gradkit.swiglu_grad, (grad, x_t), x_grad)
            out = relayout(np.zeros_like(x), "transposed")
            assert_same_bits(gradkit.swiglu_grad(grad_t, x, out=out), x_grad, isa)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 3, 4, 8, 15, 16, 17, 33, 1100])
def test_interleaved_gates_and_a_repeated_gradient(width, dtype):
    grad, gate, up = (np.resize(row, (5, width)) for row in plain_row(dtype)[:3])
    repeated = np.broadcast_to(grad[:, :1], grad.shape)
    expected = gradkit.silu_mul_grad(repeated.copy(), gate, up)
    interleaved = np.stack([gate, up], -1)
    for isa in _native.available_isas():
        with using_isa(isa), taking_paths("strided_rows" if width > 1000 else ""):
            result = gradkit.silu_mul_grad(repeated, interleaved[..., 0], interleaved[..., 1])
        assert_same_bits(result, expected, isa)


@pytest.mark.parametrize("layout", ["contiguous", "padded", "rotated", "transposed", "reversed"])
@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("half", [(6000, 2, 3), (5, 70, 130)], ids=str)
def test_planes_shared_between_threads(half, dim, layout):
    grad, x, _, x_grad = packed_case(half, "float16", dim)
    with using_threads(3):
        assert_same_bits(gradkit.swiglu_grad(grad, relayout(x, layout), dim), x_grad)


@pytest.mark.parametrize(
    ("width", "dtype", "layout", "misalignment", "gap", "paths"),
    [
        (1, "float32", "contiguous", 0, 0, BY_BLOCK),
        (7, "bfloat16", "contiguous", 2, 0, BY_BLOCK),
        (64, "float16", "contiguous", 0, 0, BY_BLOCK),
        (100, "float32", "contiguous", 16, 0, BY_BLOCK),
        (100, "float64", "contiguous", 0, 3, BY_ROW),
        (2048, "bfloat16", "contiguous", 0, 0, BY_ROW),
        (2048, "float32", "contiguous", 16, 0, BY_ROW),
        (1031, "float32", "contiguous", 63, 0, BY_ROW),
        (1024, "float32", "transposed", 0, 0, BY_ROW),
        (1031, "float32", "transposed", 4, 1, BY_ROW),
    ],
)
def test_results_that_bypass_the_cache(width, dtype, layout, misalignment, gap, paths):
    rows = STREAMING_BYTES // np.dtype(dtype).itemsize // width + 5
    grad, x, y, x_grad = packed_case((rows, width), dtype)
    x = relayout(x, layout)
    half = rows // 2 + 1
    forward_path, backward_path = paths
    with using_threads(3), taking_paths(forward_path):
        check_into_guarded(gradkit.swiglu, (x,), y, misalignment, gap)
    with using_threads(3), taking_paths(backward_path):
        backward_args = (grad[:half], x[:half])
        check_into_guarded(gradkit.swiglu_grad, backward_args, x_grad[:half], misalignment, gap)
