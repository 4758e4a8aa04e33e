"""Every path of the grouped forward adds the right bias, and leaves padding bit for bit."""

import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import (
    DTYPES,
    LAYOUTS,
    assert_same_bits,
    normal,
    relayout,
    taking_paths,
    using_isa,
    using_threads,
)


def biased(x, bias, counts):
    compute = np.promote_types(x.dtype, np.float32)
    result, rows = x.copy(), sum(counts)
    result[:rows] = x[:rows].astype(compute) + np.repeat(bias, counts, axis=0).astype(compute)
    return result


def by_counts(x, bias, counts, **kwargs):
    return gradkit.grouped_bias_add(x, bias, counts, group_idx_type="counts", padded=True, **kwargs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 3, 16, 33, 70, 300, 1100])
def test_blocks_within_and_across_groups(width, dtype):
    counts = [0, 1, 2, 0, 0, 5, 5000 // width, 1, 3000 // width, 0]
    x, bias = normal((sum(counts) + 2, width), dtype), normal((len(counts), width), dtype, 1)
    expected = biased(x, bias, counts)
    for isa in _native.available_isas():
        with using_isa(isa), taking_paths("bias_blocks"):
            assert_same_bits(by_counts(x, bias, counts), expected, isa)
    for layout in LAYOUTS:
        assert_same_bits(by_counts(x, relayout(bias, layout), counts), expected, layout)
        in_place = relayout(x, layout)
        assert_same_bits(by_counts(in_place, bias, counts, out=in_place), expected, layout)


@pytest.mark.parametrize(
    ("layout", "width", "paths"),
    [
        ("contiguous", 5, "bias_blocks joined_rows"),
        ("contiguous", 700, "bias_blocks dense_rows"),
        ("stepped", 70, "bias_blocks strided_rows"),
        ("padded", 70, "broadcast_bias dense_rows"),
        ("transposed", 70, "broadcast_bias crossed_blocks"),
    ],
)
def test_dense_groups(layout, width, paths):
    x, bias = normal((3, 37, width)), normal((3, width), seed=1)
    with taking_paths(paths):
        result = gradkit.grouped_bias_add(relayout(x, layout), bias)
    assert_same_bits(result, x + bias[:, None])


def test_a_strided_bias_much_wider_than_its_tile():
    x, bias = normal((3, 40_000)), normal((2, 40_000), seed=1)
    with using_threads(3):
        assert_same_bits(by_counts(x, relayout(bias, "stepped"), [2, 1]), biased(x, bias, [2, 1]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "stepped"])
def test_padding_keeps_every_bit_pattern(layout, dtype):
    patterns = np.arange(2**16, dtype=np.uint16).reshape(-1, 64)
    x = np.concatenate([normal((5, 64), dtype), patterns.view(dtype)])
    result = by_counts(relayout(x, layout), normal((1, 64), dtype), [5])
    np.testing.assert_array_equal(result[5:].view(np.uint16), patterns)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "unaligned"])
@pytest.mark.parametrize("width", [3, 256, 1031])
def test_results_that_bypass_the_cache(width, layout):
    whole_rows = width == 3 or (width == 256 and layout != "transposed")
    rows = (8 << 20) // 4 // width + 40
    counts = [rows // 3, 0, 1, 2, rows // 2]
    x = np.resize(normal(10_007), (rows, width))
    bias = normal((len(counts), width), seed=1)
    out = relayout(np.zeros_like(x), "unaligned" if layout == "unaligned" else "contiguous")
    with using_threads(3), taking_paths("streamed" if whole_rows else "streamed_by_row"):
        by_counts(relayout(x, layout), bias, counts, out=out)
    assert_same_bits(out, biased(x, bias, counts))
