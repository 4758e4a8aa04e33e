"""unfold_grad on each side of the boundaries between its paths, tiles and runs."""

import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import (
    DTYPES,
    LAYOUTS,
    assert_same_bits,
    assert_within_bound,
    normal,
    relayout,
    using_isa,
    using_threads,
)

RUN = 32

# The input's sizes, dim, size and step.
CALLS = {
    "rows shorter than a vector": ((37, 3), 1, 2, 1),
    "short rows that share masks": ((70, 33), 1, 4, 2),
    "periods of one row": ((2500,), 0, 6, 1),
    **{f"tiny windows of {size}": ((3, 1301), 1, size, 1) for size in (2, 3, 4, 5)},
    "tiny windows in short rows": ((9, 37), 1, 3, 1),
    "periods that are no whole vectors": ((3, 1501), 1, 7, 3),
    "short windows with gaps": ((2, 1203), 1, 2, 5),
    "the longest short windows": ((900,), 0, 63, 16),
    "the shortest long windows": ((900,), 0, 64, 16),
    "long windows at an odd step": ((3, 2011), 1, 401, 161),
    "tiny windows far apart": ((2, 1000), 1, 3, 97),
    "tiles that fold into a copy": ((5, 96), 1, 16, 16),
    "tiles that leave the end of each row": ((5, 99), 1, 16, 16),
    "one window in each row": ((41, 7), 1, 5, 9),
    "single elements": ((4, 50, 6), 1, 1, 3),
    "two inner rows": ((1500, 2), 0, 5, 1),
    "three inner rows": ((9, 31, 3), 1, 3, 1),
    "the most rows that are not woven": ((2, 90, 7), 1, 4, 2),
    "the fewest woven rows": ((2, 90, 8), 1, 4, 2),
    "woven rows shorter than a vector": ((6, 3, 13), 1, 2, 1),
    "woven rows in several tiles": ((21, 801), 0, 6, 5),
    "long windows along an outer dim": ((700, 19), 0, 130, 50),
    "one full run": ((200,), 0, 32, 1),
    "one term more than a run": ((200,), 0, 33, 1),
    "three runs, the last of one element": ((2, 400), 1, 129, 2),
    "six runs of long windows": ((1700,), 0, 700, 4),
    "fewer windows than the overlap allows": ((2, 570), 1, 500, 1),
    "runs of woven rows": ((150, 9), 0, 70, 1),
    "runs of narrow rows": ((250, 3), 0, 100, 1),
}

# Above the 16 MiB from which a call is streamed. A slice of one is too small even to prefetch.
LARGE_CALLS = {
    "long windows": ((40, 30011), 1, 401, 161),
    "short windows": ((40, 30011), 1, 5, 2),
    "tiny windows": ((40, 30011), 1, 3, 1),
    "woven rows": ((48, 67, 523), 1, 15, 7),
    "narrow rows": ((40, 13001, 3), 1, 4, 2),
    "long windows along an outer dim": ((40, 500, 150), 1, 100, 90),
    "runs": ((40, 2000), 1, 60, 1),
    "many runs": ((40, 750), 1, 550, 1),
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


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CALLS)
def test_every_path_sums_in_the_documented_order(name, dtype):
    call = CALLS[name]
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
    call = CALLS[name]
    values = normal(windows_shape(*call))
    for axes in (*((axis,) for axis in range(values.ndim)), range(values.ndim)):
        first = tuple(slice(1 if axis in axes else None) for axis in range(values.ndim))
        expanded = np.broadcast_to(values[first].copy(), values.shape)
        expected = gradkit.unfold_grad(expanded.copy(), *call)
        assert_same_bits(gradkit.unfold_grad(expanded, *call), expected, expanded.strides)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", LARGE_CALLS)
def test_a_large_call_agrees_with_its_slices(name, dtype):
    sizes, dim, size, step = LARGE_CALLS[name]
    sizes = (sizes[0] * 4 // np.dtype(dtype).itemsize, *sizes[1:])
    # A prime count, so that no two rows are alike.
    grad_out = np.resize(normal(10007, dtype), windows_shape(sizes, dim, size, step))
    with using_threads(1):
        rows = [gradkit.unfold_grad(row, sizes[1:], dim - 1, size, step) for row in grad_out]
    expected = np.stack(rows)
    for threads, isa in enumerate(_native.available_isas(), 2):
        with using_threads(threads), using_isa(isa):
            assert_same_bits(
                into_layout("contiguous", grad_out, sizes, dim, size, step), expected, isa
            )
    for layout in ("padded", "unaligned"):
        assert_same_bits(into_layout(layout, grad_out, sizes, dim, size, step), expected, layout)
    rotated = relayout(grad_out, "rotated")
    assert_same_bits(gradkit.unfold_grad(rotated, sizes, dim, size, step), expected, "rotated")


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
