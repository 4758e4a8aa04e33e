"""im2col and col2im: each is the other's adjoint, on every path and with one order of summation."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradkit
from gradkit import reference
from gradkit._native import available_isas
from support import (
    DTYPES,
    LAYOUTS,
    MACHINES,
    Machine,
    assert_same_bits,
    assert_within_bound,
    normal,
    relayout,
    repeated_one,
    taking_paths,
    using_isa,
    using_machine,
    using_threads,
)
from support.cases import columns_cases


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def transposed(columns):
    return columns.swapaxes(-1, -2).copy().swapaxes(-1, -2)


@st.composite
def geometries(draw):
    """An image's shape, and then the kernel's size, the dilation, the padding and the stride."""
    rank = draw(st.integers(1, 3))
    axes = []
    for _ in range(rank):
        taps, dilation = draw(st.integers(1, (60, 6, 3)[rank - 1])), draw(st.integers(1, 4))
        padding, stride = draw(st.integers(0, 5)), draw(st.integers(1, 6))
        least = max(dilation * (taps - 1) + 1 - 2 * padding, 0)
        size = least + draw(st.integers(0, (150, 30, 9)[rank - 1]))
        axes.append((size, taps, dilation, padding, stride))
    sizes, *window = zip(*axes, strict=True)
    return (*draw(st.lists(st.integers(1, 5), min_size=1, max_size=2)), *sizes), *window


@settings(max_examples=120)
@given(geometries(), st.sampled_from(DTYPES), st.randoms(use_true_random=True))
def test_each_is_the_others_adjoint(geometry, dtype, random):
    """Small integers make every product and sum exact, so the two sides are equal."""
    shape, *window = geometry
    size, rng = shape[-len(window[0]) :], np.random.default_rng(random.getrandbits(32))
    x = relayout(rng.integers(-99, 100, shape).astype(dtype), random.choice(LAYOUTS))
    with using_machine(random.choice(MACHINES)):
        columns = gradkit.im2col(x, *window)
        weights = rng.integers(-3, 4, columns.shape).astype(dtype)
        image = gradkit.col2im(relayout(weights, random.choice(LAYOUTS)), size, *window)
    assert np.vdot(columns.astype(int), weights.astype(int)) == np.vdot(
        x.astype(int), image.astype(int)
    )
    np.testing.assert_array_equal(columns.astype(float), reference.im2col(x, *window))
    np.testing.assert_array_equal(image.astype(float), reference.col2im(weights, size, *window))


# Each is cut into tiles or bands along a different set of axes.
TILED = [
    ((1, 40, 30, 45), 3, 1, 1, 1),
    ((2, 3, 70, 90), 7, 1, 3, 4),
    ((1, 2, 300, 330), 16, 1, 0, 16),
    ((1, 2, 3, 70_001), (2, 3), (1, 900), (0, 5), (1, 1)),
    ((1, 2, 150_000), (5,), 3, 2, 7),
    ((1, 2, 70, 30, 33), 3, 2, (1, 0, 2), (1, 2, 1)),
    ((1, 1, 20, 310), (3, 200), 1, 1, (2, 1)),
    ((1, 1, 12, 12, 12), (6, 6, 6), 1, 1, 1),
    ((70, 1, 5, 5), 3, 1, 1, 1),
    ((1, 2, 330, 300), 128, 1, 5, 64),
    ((1, 1, 140_000), (1100,), 1, 7, 300),
    ((1, 3, 9, 9, 70), (3, 3, 40), (2, 1, 1), 1, (1, 2, 3)),
]


@pytest.mark.parametrize(("geometry", "dtype"), list(zip(TILED, itertools.cycle(DTYPES))), ids=str)
def test_tiles_change_no_bit(geometry, dtype):
    for case, turn in zip(columns_cases(*geometry), (channels_last, transposed), strict=True):
        first, *rest = case.args(dtype)
        with using_threads(1):
            expected = case.run((first, *rest))
        exact = getattr(reference, case.name)(first, *rest)
        tolerance = {"bfloat16": 2**-8, "float16": 2**-11}.get(dtype, 0)
        assert (abs(expected.astype(float) - exact) <= tolerance * abs(exact) + 1e-5).all()
        for isa, threads in itertools.product(available_isas(), (1, 3)):
            with using_isa(isa), using_threads(threads), using_machine(MACHINES[threads == 3]):
                assert_same_bits(case.run((turn(first), *rest)), expected, (isa, threads))


@pytest.mark.parametrize(
    ("path", "lay_out", "window"),
    [
        ("across_windows", np.asarray, (3, 1, 1, 1)),
        ("across_windows", np.asarray, (3, 2, 1, 2)),
        ("across_channels", channels_last, (3, 1, 1, 1)),
        ("across_taps", np.asarray, (7, 1, 3, 4)),
        ("across_taps", np.asarray, (16, 1, 0, 16)),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_im2col_copies_blocks_that_are_dense_one_way(path, lay_out, window, dtype):
    x = normal((1, 17, 17, 150), dtype)
    expected = reference.im2col(x, *window).astype(dtype)
    with taking_paths(path, avoiding="buffered"):
        assert_same_bits(gradkit.im2col(lay_out(x), *window), expected)
    with using_machine(Machine(cache_bytes=1)), taking_paths(f"{path} buffered streamed"):
        assert_same_bits(gradkit.im2col(lay_out(x), *window), expected)


@pytest.mark.parametrize(
    ("taps", "windows", "lay_out", "paths"),
    [
        ((8, 8), (13, 13), np.asarray, "rows_in_place"),
        ((8, 8), (13, 13), transposed, "packed_bands"),
        ((2, 30), (5, 13), np.asarray, "packed_windows"),
        ((9, 9), (12, 12), np.asarray, "rows_in_place compensated"),
        ((9, 9), (12, 12), transposed, "packed_bands compensated"),
        ((7, 30), (9, 13), transposed, "packed_windows compensated"),
    ],
)
def test_col2im_adds_in_the_order_of_the_taps(taps, windows, lay_out, paths):
    columns, size = normal((math.prod(taps), math.prod(windows))), np.add(taps, windows) - 1
    total, lost = np.zeros((2, *size), np.float32)
    for (i, j), row in zip(np.ndindex(taps), columns, strict=True):
        place = slice(i, i + windows[0]), slice(j, j + windows[1])
        term, before = row.reshape(windows) + lost[place], total[place].copy()
        total[place] += term
        if "compensated" in paths:
            lost[place] = term - (total[place] - before)
    with taking_paths(paths):
        assert_same_bits(gradkit.col2im(lay_out(columns), size, taps)[0], total)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_sum_of_equal_terms_keeps_the_bound(dtype):
    args = np.broadcast_to(np.array(0.1, dtype), (40 * 40, 41 * 41)), 80, 40
    assert_within_bound("col2im", gradkit.col2im(*args), *args)


def test_bfloat16_counts_past_256():
    assert gradkit.col2im(np.ones((300, 701), "bfloat16"), (1, 1000), (1, 300)).max() == 300


@pytest.mark.parametrize("taps", [3, 70])
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_an_infinity_or_a_nan_reaches_its_own_position_alone(taps, value):
    columns = np.ones((taps, 75), np.float32)
    expected = gradkit.col2im(columns, [74 + taps], [taps])
    columns[1, 73] = expected[0, 74] = value
    assert_same_bits(gradkit.col2im(columns, [74 + taps], [taps]), expected)


def test_im2col_keeps_the_sign_of_zero():
    assert np.signbit(gradkit.im2col(np.full((1, 40), -0.0), [3], stride=3)).all()


@pytest.mark.parametrize("sizes", [np.array([2, 2, 2]), range(2, 5), [2, np.int8(2), 2]])
def test_any_sequence_sets_the_number_of_dimensions(sizes):
    x = normal((2, 4, 5, 6))
    assert_same_bits(gradkit.im2col(x, 2, stride=sizes), gradkit.im2col(x, (2, 2, 2), 1, 0, sizes))
    assert gradkit.im2col(x, np.array(2)).shape == (2, 4 * 4, 4 * 5)


HUGE = 2**58


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (([1], [2**63 - 1], 0, 1), [[1, 2, 3]]),
        (([2], 1, 0, 2**63 - 1), [[1], [2]]),
        (([2], 1, HUGE, HUGE), [[0, 1, 0], [0, 2, 0]]),
        (([3], HUGE, HUGE, 1), [[0, 0, 0], [1, 2, 3], [0, 0, 0]]),
    ],
)
def test_steps_far_larger_than_the_image(window, expected):
    x = np.broadcast_to(np.repeat([1.0, 2.0, 3.0], 64)[::64], (1, 3))
    assert gradkit.im2col(x, *window).tolist() == expected
    args = np.array(expected, float), [3], *window
    assert_same_bits(gradkit.col2im(*args), reference.col2im(*args))


X, COLUMNS = np.ones((2, 3, 5, 6), np.float32), np.ones((2, 12, 20), np.float32)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((X, 6), ValueError, r"kernel_size is \(6, 6\) .*fits in x's spatial shape \(5, 6\)"),
        ((X, 3, 4, 1), ValueError, r"kernel_size is \(3, 3\) with dilation \(4, 4\)"),
        ((X, 2**62, 2**62), ValueError, "kernel_size is .*a window that fits"),
        ((X, 0), ValueError, r"kernel_size is \(0, 0\); expected positive"),
        ((X, 2, (1, 0)), ValueError, r"dilation is \(1, 0\); expected positive"),
        ((X, 2, 1, -1), ValueError, r"padding is \(-1, -1\); expected no negative"),
        ((X, 2, 1, 0, 0), ValueError, r"stride is \(0, 0\); expected positive"),
        ((X, 2, 1, 2**62), ValueError, "x's spatial shape is .* padding is .*at most 2\\^60"),
        ((X, 2, 1, 2**32), ValueError, "the windows along each dimension number .*a product"),
        ((X, 2**32, 1, 2**31), ValueError, "kernel_size is .*a product of at most"),
        ((X, 2**30, 1, 2**29), ValueError, "x's channels and a window's elements number"),
        ((X, 2, 1, 2**28), MemoryError, ".*too large to allocate"),
        ((X, [2]), ValueError, r"x has shape \(2, 3, 5, 6\); expected 2 or 3 dimensions"),
        ((X[None], 2), ValueError, "x has shape .*; expected 3 or 4 dimensions"),
        ((X, []), ValueError, "kernel_size has 0 entries; expected 1, 2 or 3"),
        ((X, 2, [1] * 4), ValueError, "dilation has 4 entries; expected 1, 2 or 3"),
        ((X, (2, 2), 1, 0, [1]), ValueError, "stride has 1 entries; expected 2, as kernel_size"),
        ((X, 2.0), TypeError, "kernel_size is of type float"),
        ((X, 2, 1, (0, True)), TypeError, r"padding\[1\] is of type bool"),
        ((COLUMNS, (5, 7), 2), ValueError, r"columns has shape .*; expected \(2, 12, 24\), a col"),
        ((COLUMNS, (5, 6), (5, 1)), ValueError, "columns has shape .*; expected a multiple of 5"),
        ((COLUMNS[None], (5, 6), 2), ValueError, "columns has shape .*; expected 2 or 3 dim"),
        ((COLUMNS, (1, 6), 2), ValueError, r"kernel_size .*fits in output_size \(1, 6\)"),
        ((COLUMNS, (-1, 6), 2, 1, 3), ValueError, r"output_size is \(-1, 6\); expected no neg"),
        ((COLUMNS, 2**32 + 1, 2), ValueError, "the windows along each dimension number"),
        ((COLUMNS, (1, 5, 6), (2, 2)), ValueError, "kernel_size has 2 entries; expected 3"),
        ((repeated_one(1, 1), 2**40, 1, 1, 0, 2**40), MemoryError, ".*too large to allocate"),
    ],
)
def test_refusals_name_their_cause(args, error, message):
    name = "im2col" if args[0].shape[-1] == X.shape[-1] else "col2im"
    with pytest.raises(error, match=f"^{name}: {message}"):
        getattr(gradkit, name)(*args)
