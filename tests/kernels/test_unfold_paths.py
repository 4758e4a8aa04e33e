"""unfold_grad on each side of the boundaries between its paths, tiles and runs."""

import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import (
    DTYPES,
    LAYOUTS,
    Machine,
    assert_same_bits,
    assert_within_bound,
    normal,
    recording_paths,
    relayout,
    taking_paths,
    using_isa,
    using_machine,
    using_threads,
)

RUN = 32
TINY_IN_16_LANES = "tiny_windows in 16 lanes, or else short_windows"

# The input's sizes, dim, size and step, and the paths that a contiguous call takes.
CALLS = {
    "rows shorter than a vector": (((37, 3), 1, 2, 1), "short_windows"),
    "short rows that share masks": (((70, 33), 1, 4, 2), "short_windows"),
    "periods of one row": (((2500,), 0, 6, 1), "short_windows"),
    **{f"tiny windows of {size}": (((3, 1301), 1, size, 1), "tiny_windows") for size in (2, 3)},
    **{f"tiny windows of {size}": (((3, 1301), 1, size, 1), TINY_IN_16_LANES) for size in (4, 5)},
    "tiny windows in short rows": (((9, 37), 1, 3, 1), "tiny_windows"),
    "periods that are no whole vectors": (((3, 1501), 1, 7, 3), "short_windows"),
    "short windows with gaps": (((2, 1203), 1, 2, 5), "short_windows"),
    "the longest short windows": (((900,), 0, 63, 16), "short_windows"),
    "the shortest long windows": (((900,), 0, 64, 16), "direct_windows"),
    "long windows at an odd step": (((3, 2011), 1, 401, 161), "direct_windows"),
    "tiny windows far apart": (((2, 1000), 1, 3, 97), "direct_windows"),
    "tiles that fold into a copy": (((5, 96), 1, 16, 16), "direct_windows"),
    "tiles that leave the end of each row": (((5, 99), 1, 16, 16), "direct_windows"),
    "one window in each row": (((41, 7), 1, 5, 9), "short_windows"),
    "single elements": (((4, 50, 6), 1, 1, 3), "short_windows"),
    "two inner rows": (((1500, 2), 0, 5, 1), "short_windows"),
    "three inner rows": (((9, 31, 3), 1, 3, 1), "short_windows"),
    "the most rows that are not woven": (((2, 90, 7), 1, 4, 2), "short_windows"),
    "the fewest woven rows": (((2, 90, 8), 1, 4, 2), "woven_windows"),
    "woven rows shorter than a vector": (((6, 3, 13), 1, 2, 1), "woven_windows"),
    "woven rows in several tiles": (((21, 801), 0, 6, 5), "woven_windows"),
    "long windows along an outer dim": (((700, 19), 0, 130, 50), "long_windows"),
    "one full run": (((200,), 0, 32, 1), "short_windows"),
    "one term more than a run": (((200,), 0, 33, 1), "short_windows runs"),
    "three runs, the last of one element": (((2, 400), 1, 129, 2), "short_windows runs"),
    "six runs of long windows": (((1700,), 0, 700, 4), "long_windows runs"),
    "fewer windows than the overlap allows": (((2, 570), 1, 500, 1), "short_windows runs"),
    "runs of woven rows": (((150, 9), 0, 70, 1), "woven_windows runs"),
    "runs of narrow rows": (((250, 3), 0, 100, 1), "short_windows runs"),
}

# Above the 16 MiB from which a call is streamed. No slice of one is.
LARGE_CALLS = {
    "long windows": (((42, 30011), 1, 401, 161), "direct_windows"),
    "short windows": (((40, 30011), 1, 5, 2), "short_windows fetched_by_tile"),
    "tiny windows": (((40, 30011), 1, 3, 1), "tiny_windows fetched_by_tile"),
    "woven rows": (((48, 67, 523), 1, 15, 7), "woven_windows fetched_by_tile"),
    "narrow rows": (((40, 13001, 3), 1, 4, 2), "short_windows fetched_by_tile"),
    "long windows along an outer dim": (((40, 3200, 24), 1, 100, 90), "long_windows"),
    "runs": (((40, 2000), 1, 60, 1), "runs fetched_by_tile"),
    "many runs": (((4, 2100), 1, 1050, 1), "runs fetched_by_run"),
}


def windows_shape(sizes, dim, size, step):
    return (*sizes[:dim], (sizes[dim] - size) // step + 1, *sizes[dim + 1 :], size)


def in_documented_order(grad_out, sizes, dim, size, step):
    """Each output's terms, earliest window first: in runs from +0, and the runs pairwise."""
    compute = np.float64 if grad_out.dtype == np.float64 else np.float32
    terms = np.moveaxis(grad_out.astype(compute), (dim, -1), (0, 1))
    runs = np.zeros((len(terms) // RUN + 1, sizes[dim], *terms.shape[2:]), compute)
    counts = np.zeros(sizes[dim], int)
    for index, window in enumerate(terms):
        positions = np.arange(size) + index * step
        runs[counts[positions] // RUN, positions] += window
        counts[positions] += 1
    sums = list(runs)
    while len(sums) > 1:
        sums = [sum(sums[i : i + 2]) for i in range(0, len(sums), 2)]
    return np.moveaxis(sums[0], 0, dim).astype(grad_out.dtype)


def into_layout(layout, grad_out, sizes, *window):
    out = relayout(np.full(sizes, np.nan, grad_out.dtype), layout)
    return gradkit.unfold_grad(grad_out, sizes, *window, out=out)


@pytest.mark.parametrize("isa", _native.available_isas())
@pytest.mark.parametrize("name", CALLS)
def test_a_call_takes_the_paths_that_it_is_meant_to_test(name, isa):
    call, paths = CALLS[name]
    for dtype in DTYPES:
        expected = paths
        if paths == TINY_IN_16_LANES:
            expected = "tiny_windows" if isa == "avx512" and dtype != "float64" else "short_windows"
        with using_isa(isa), using_threads(1), recording_paths() as taken:
            gradkit.unfold_grad(normal(windows_shape(*call), dtype), *call)
        assert taken == [set(expected.split())], dtype


@pytest.mark.parametrize("layout", ["padded", "stepped", "transposed", "reversed"])
def test_short_windows_with_holes_or_strides_take_the_general_path(layout):
    call, _ = CALLS["short rows that share masks"]
    grad_out = normal(windows_shape(*call))
    with taking_paths("any_strides"):
        result = gradkit.unfold_grad(relayout(grad_out, layout), *call)
    assert_same_bits(result, in_documented_order(grad_out, *call))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CALLS)
def test_every_path_sums_in_the_documented_order(name, dtype):
    call, _ = CALLS[name]
    grad_out = normal(windows_shape(*call), dtype)
    assert_within_bound("unfold_grad", gradkit.unfold_grad(grad_out, *call), grad_out, *call)

    # A NaN in a lane that should be dropped would spread, and a -0 tells how a sum began.
    grad_out.flat[::3] = -0.0
    grad_out.flat[[0, grad_out.size // 2, -1]] = np.nan
    expected = in_documented_order(grad_out, *call)
    laid_out = {layout: relayout(grad_out, layout) for layout in LAYOUTS}
    for isa in _native.available_isas():
        with using_isa(isa):
            for layout, strided in laid_out.items():
                for source, target in (
                    (strided, "contiguous"),
                    (grad_out, layout),
                    (strided, layout),
                ):
                    result = into_layout(target, source, *call)
                    assert_same_bits(result, expected, f"{isa}, {source.strides} to {target}")


@pytest.mark.parametrize("name", CALLS)
def test_a_gradient_expanded_along_any_dimension(name):
    call, _ = CALLS[name]
    values = normal(windows_shape(*call))
    for axes in (*((axis,) for axis in range(values.ndim)), range(values.ndim)):
        first = tuple(slice(1 if axis in axes else None) for axis in range(values.ndim))
        expanded = np.broadcast_to(values[first].copy(), values.shape)
        expected = gradkit.unfold_grad(expanded.copy(), *call)
        assert_same_bits(gradkit.unfold_grad(expanded, *call), expected, expanded.strides)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", LARGE_CALLS)
def test_a_large_call_agrees_with_its_slices(name, dtype):
    (sizes, dim, size, step), paths = LARGE_CALLS[name]
    sizes = (sizes[0] * 4 // np.dtype(dtype).itemsize, *sizes[1:])
    # A prime count, so that no two rows are alike.
    grad_out = np.resize(normal(10007, dtype), windows_shape(sizes, dim, size, step))
    with using_threads(1), taking_paths("", avoiding="streamed"):
        rows = [gradkit.unfold_grad(row, sizes[1:], dim - 1, size, step) for row in grad_out]
    expected = np.stack(rows)
    for threads, isa in enumerate(_native.available_isas(), 2):
        with using_threads(threads), using_isa(isa), taking_paths(f"streamed {paths}"):
            assert_same_bits(
                into_layout("contiguous", grad_out, sizes, dim, size, step), expected, isa
            )
    for layout in ("padded", "unaligned"):
        with taking_paths(paths):
            result = into_layout(layout, grad_out, sizes, dim, size, step)
        assert_same_bits(result, expected, layout)
    rotated = relayout(grad_out, "rotated")
    assert_same_bits(gradkit.unfold_grad(rotated, sizes, dim, size, step), expected, "rotated")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CALLS)
def test_a_tiny_cache_changes_no_bit(name, dtype):
    call, _ = CALLS[name]
    grad_out = normal(windows_shape(*call), dtype)
    expected = gradkit.unfold_grad(grad_out, *call)
    with using_machine(Machine(cache_bytes=1)):
        for layout in LAYOUTS:
            assert_same_bits(into_layout(layout, grad_out, *call), expected, layout)


@pytest.mark.parametrize(("size", "step"), [(3, 1), (200, 1), (400, 160), (8, 8), (5, 1000)])
def test_one_long_row_is_shared_among_threads_without_changing_a_bit(size, step):
    call = ((300_000 // max(1, size // step),), 0, size, step)
    grad_out = normal(windows_shape(*call))
    with using_threads(1):
        expected = gradkit.unfold_grad(grad_out, *call)
    assert_within_bound("unfold_grad", expected, grad_out, *call)
    for threads in (2, 3, 7):
        with using_threads(threads):
            for layout in ("contiguous", "rotated"):
                assert_same_bits(gradkit.unfold_grad(relayout(grad_out, layout), *call), expected)
