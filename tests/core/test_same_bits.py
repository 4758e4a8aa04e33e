"""An output's bits depend on its own terms, and on nothing else."""

import math

import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import (
    DTYPES,
    FLOAT_MODES,
    LAYOUTS,
    ORDERS,
    WRITERS,
    assert_same_bits,
    cases,
    large_cases,
    normal,
    relayout,
    using_float_mode,
    using_isa,
    using_threads,
)

ISAS = _native.available_isas()


def laid_out(args, layout):
    return [relayout(a, layout) if isinstance(a, np.ndarray) else a for a in args]


def roughened(array):
    """A tenth of the rows tiny, subnormal or huge, so that the rare paths run too."""
    if array.dtype.kind == "i":
        return array
    extreme = {"float16": 1e3, "float64": 1e155}.get(array.dtype.name, 1e20)
    scales = [1.0] * 27 + [extreme, 1 / extreme, extreme**-1 / extreme]
    factors = np.random.default_rng(0).choice(scales, (*array.shape[:-1], 1)[: array.ndim])
    with np.errstate(over="ignore"):
        return np.asarray(array.astype(np.float64) * factors).astype(array.dtype)


@pytest.mark.parametrize("case", large_cases(), ids=str)
def test_threads_strides_and_instruction_sets(case):
    args = case.args()
    with using_threads(1):
        expected = case.run(args)
    for threads in (2, 3, 7):
        with using_threads(threads):
            assert_same_bits(case.run(args), expected, f"on {threads} threads")
    for layout in ("transposed", "reversed"):
        assert_same_bits(case.run(laid_out(args, layout)), expected, layout)
        if case.name in WRITERS:
            out = relayout(np.zeros_like(expected), layout)
            assert_same_bits(case.run(args, out=out), expected, f"into {layout}")
    for isa in ISAS:
        with using_isa(isa):
            assert_same_bits(case.run(args), expected, isa)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("prepare", [np.asarray, roughened], ids=["ordinary", "rough"])
def test_instruction_sets_and_floating_point_modes(prepare, dtype):
    for case in cases():
        args = case.args(dtype, prepare)
        expected = case.run(args)
        for isa in ISAS:
            with using_isa(isa):
                assert_same_bits(case.run(args), expected, f"{case} on {isa}")
                for mode in FLOAT_MODES:
                    with using_float_mode(mode):
                        result = case.run(args)
                    assert_same_bits(result, expected, f"{case} on {isa} in mode {mode}")


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_layout(dtype):
    for case in cases():
        args = case.args(dtype, roughened)
        expected = case.run(args)
        for layout in LAYOUTS:
            assert_same_bits(case.run(laid_out(args, layout)), expected, f"{case} {layout}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
class TestNeighbours:
    @pytest.mark.parametrize("width", [1, 3, 8, 30, 130])
    def test_groups_and_their_spelling(self, dtype, width):
        counts = np.array([33, 0, 1100, 1, 64, 257])
        ends = counts.cumsum()
        rows = normal((ends[-1], width), dtype)
        expected = gradkit.grouped_bias_add_grad(rows, ends)
        for kind, entries in (("ends", ends), ("counts", counts)):
            for index in (entries.astype(np.int32), entries.tolist(), tuple(entries)):
                result = gradkit.grouped_bias_add_grad(rows, index, group_idx_type=kind)
                assert_same_bits(result, expected)
        assert_same_bits(gradkit.grouped_bias_add_grad(rows, ends[:3], padded=True), expected[:3])
        for group, sums in zip(np.split(rows, ends[:-1]), expected, strict=True):
            assert_same_bits(gradkit.grouped_bias_add_grad(group, [len(group)])[0], sums)
            assert_same_bits(gradkit.grouped_bias_add_grad(group[None])[0], sums)

    def test_swiglu_packed_or_apart(self, dtype):
        grad, x = normal((6, 37), dtype), normal((6, 74), dtype, 1, scale=4)
        halves = x[:, :37], x[:, 37:]
        assert_same_bits(gradkit.swiglu(x), gradkit.silu_mul(*halves))
        expected = np.hstack(gradkit.silu_mul_grad(grad, *halves))
        assert_same_bits(gradkit.swiglu_grad(grad, x), expected)
        assert_same_bits(gradkit.swiglu_grad(grad.T.copy(), x.T.copy(), 0).T, expected)

    @pytest.mark.parametrize(
        ("size", "step"), [(3, 1), (5, 1), (7, 2), (16, 4), (48, 16), (100, 1), (150, 2), (700, 17)]
    )
    def test_unfold_rows_along_any_dimension(self, dtype, size, step):
        count = 110
        length = (count - 1) * step + size
        windows = normal((19, count, size), dtype)
        expected = gradkit.unfold_grad(windows, (19, length), 1, size, step)
        assert_same_bits(gradkit.unfold_grad(windows[7], [length], 0, size, step), expected[7])
        swapped = windows.swapaxes(0, 1).copy()
        assert_same_bits(gradkit.unfold_grad(swapped, (length, 19), 0, size, step).T, expected)

    @pytest.mark.parametrize("p", [*ORDERS, 50])
    @pytest.mark.parametrize("width", [1, 3, 8, 70])
    def test_cdist_points_and_batches(self, dtype, p, width):
        x1, x2 = normal((2, 37, width), dtype), roughened(normal((2, 70, width), dtype, 1))
        x1[:, 3] = x2[:, 5] * (1 + 1e-6)
        x1[:, 6] += 1e4
        x1[:, 9] *= 1e25
        x1[:, 12, 0] = math.nan
        distances = gradkit.cdist(x1, x2, p)
        grad = normal(distances.shape, dtype, 2)
        grad[:, 15] *= 1e-36
        gradient = gradkit.cdist_backward(grad, x1, x2, distances, p)
        for rows in (slice(0, 1), slice(3, 4), slice(4, 6), slice(13, 15), slice(16, 37)):
            assert_same_bits(gradkit.cdist(x1[1, rows], x2[1], p), distances[1, rows])
            assert_same_bits(gradkit.cdist(x1[1], x2[1, rows], p), distances[1, :, rows])
            alone = gradkit.cdist_backward(grad[1, rows], x1[1, rows], x2[1], distances[1, rows], p)
            assert_same_bits(alone, gradient[1, rows])
