"""Every path of the grouped sum gives the bits of its documented order."""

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
    relayout,
    taking_paths,
    using_isa,
    using_machine,
    using_threads,
)

RUN = 32
INTERLEAVED_VALUES = 64


def pairwise_sum(terms):
    runs = np.zeros((max(1, -(-len(terms) // RUN)), *terms.shape[1:]), terms.dtype)
    for place in range(min(RUN, len(terms))):
        runs[: len(terms[place::RUN])] += terms[place::RUN]
    while len(runs) > 1:
        paired = len(runs) // 2 * 2
        runs = np.concatenate([runs[:paired:2] + runs[1:paired:2], runs[paired:]])
    return runs[0]


def ordered_sum(rows):
    """The order that csrc/ops/grouped_bias/grad_kernel.cpp describes."""
    count, width = rows.shape
    ways = 1
    while count > RUN and ways * width < INTERLEAVED_VALUES:
        ways *= 2
    terms = rows.astype(np.promote_types(rows.dtype, np.float32))
    dealt = count - count % ways
    sums = pairwise_sum(terms[:dealt].reshape(-1, ways, width))
    sums[: count - dealt] += terms[dealt:]
    while len(sums) > 1:
        sums = np.add(*np.split(sums, 2))
    return sums[0].astype(rows.dtype)


def ordered_sums(grad, counts):
    return np.stack([ordered_sum(rows) for rows in np.split(grad, np.cumsum(counts))[:-1]])


def by_counts(grad, counts, **kwargs):
    return gradkit.grouped_bias_add_grad(grad, counts, group_idx_type="counts", **kwargs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 2, 3, 8, 15, 30, 33, 63, 64, 65, 100, 511, 1030])
def test_group_lengths_around_every_edge(width, dtype):
    counts = [0, 1, 4, 5, 8, 9, 0, 31, 32, 33, 63, 64, 65, 97, 129, 4200 // width]
    grad = normal((sum(counts), width), dtype)
    expected = ordered_sums(grad, counts)
    assert_within_bound("grouped_bias_add_grad", expected, grad, np.cumsum(counts))
    for isa in _native.available_isas():
        with using_isa(isa):
            for layout in ("contiguous", "transposed", "padded"):
                assert_same_bits(by_counts(relayout(grad, layout), counts), expected, (isa, layout))


@pytest.mark.parametrize(
    ("counts", "width"),
    [
        # Chunks are 8192, 512 and 128 rows here. The last may be whole, or only left-over rows.
        ([8192, 8193, 8192 + 64, 0, 16384, 16383, 3 * 8192 + 1, 200_000], 1),
        ([513, 512, 511, 515, 516, 1, 1025, 6000], 30),
        ([129] * 9 + [128, 0, 0, 257, 1000], 130),
        # Several panels, of which the last is narrower.
        ([2, 131, 0, 9], 4100),
        # Whole windows without a row.
        ([0] * 700 + [300] + [0] * 700 + [1, 2] * 100, 200),
    ],
    ids=lambda value: f"{len(value)}groups" if isinstance(value, list) else None,
)
def test_splits_between_threads(counts, width):
    grad = normal((sum(counts) + 3, width))
    grad[-3:] = np.nan
    expected = ordered_sums(grad, counts)
    for layout in ("contiguous", "transposed"):
        laid_out = relayout(grad, layout)
        for threads in (1, 2, 5):
            out = relayout(np.full_like(expected, np.nan), layout)
            with (
                using_threads(threads),
                using_machine(Machine(cache_bytes=4096)),
                taking_paths("chunks" if threads > 1 and layout == "contiguous" else ""),
            ):
                by_counts(laid_out, counts, padded=True, out=out)
            assert_same_bits(out, expected, (layout, threads))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "layout", "streams", "paths"),
    [
        ((9, 8, 70), "contiguous", "distant", "short_groups"),
        ((2, 200, 70), "contiguous", "one", "row_by_row"),
        ((2, 200, 70), "contiguous", "abreast", "rows_abreast"),
        ((2, 200, 70), "contiguous", "distant", "runs_in_turn"),
        ((2, 45, 1100), "contiguous", "distant", "rows_abreast"),
        ((2, 200, 1100), "padded", "one", "rows_abreast"),
        ((2, 3001, 3), "contiguous", "one", "interleaved row_by_row"),
        ((2, 3001, 3), "contiguous", "abreast", "interleaved rows_abreast"),
        ((2, 3001, 3), "contiguous", "distant", "interleaved runs_in_turn"),
        ((2, 200, 70), "stepped", "distant", "packed_rows whole_runs"),
        ((70, 40, 3), "transposed", "distant", "groups_as_columns"),
    ],
    ids=str,
)
def test_each_way_of_reading(shape, layout, streams, paths, dtype):
    grad = normal(shape, dtype)
    expected = np.stack([ordered_sum(rows) for rows in grad])
    for isa in _native.available_isas():
        with using_isa(isa), using_machine(Machine(streams=streams)), taking_paths(paths):
            assert_same_bits(gradkit.grouped_bias_add_grad(relayout(grad, layout)), expected, isa)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(17, 40, 3), (70, 33, 1), (19, 5, 70), (3, 300, 30), (20, 1, 9)])
def test_dense_groups_in_any_layout(shape, dtype):
    grad = normal(shape, dtype)
    expected = np.stack([ordered_sum(rows) for rows in grad])
    for layout in LAYOUTS:
        assert_same_bits(gradkit.grouped_bias_add_grad(relayout(grad, layout)), expected, layout)
    groups_inside_rows = np.ascontiguousarray(grad.swapaxes(0, 1)).swapaxes(0, 1)
    assert_same_bits(gradkit.grouped_bias_add_grad(groups_inside_rows), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("width", [1, 30, 300])
@pytest.mark.parametrize(
    "kept", [np.s_[:1, :1], np.s_[:1], np.s_[:, :1]], ids=["one", "row", "column"]
)
def test_zero_strides(kept, width, dtype):
    counts = [3, 0, 33, 700, 1]
    shape = (sum(counts), width)
    grad = np.broadcast_to(normal(shape, dtype)[kept], shape)
    assert_same_bits(by_counts(grad, counts), ordered_sums(grad, counts))
