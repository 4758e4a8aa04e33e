"""Long sums, work that is split over programs, and offsets beyond 32 bits."""

import math

import numpy as np
import pytest
import torch
from triton_device import (
    DEVICE,
    INTERPRETED,
    checked,
    first_without_gpu,
    on_device,
    slow_without_gpu,
)

import gradkit
from gradkit import reference
from gradkit._triton import cdist_backward, cdist_forward, launch, summation
from support import assert_same_bits, normal, typical_case


@pytest.fixture(params=["split", "whole"])
def split(request, monkeypatch):
    """Small results are split over programs. "whole" is the long loop that large ones get."""
    monkeypatch.setattr(summation, "_FULL_GRID", 4 if request.param == "split" else 1)


def one_then_tiny(count):
    """Terms that a plain sum would lose after the first, even if it added them 32 at a time."""
    terms = np.full((1, count), 0.97 * 2.0**-29, np.float32)
    terms[0, 0] = 1
    return terms


def test_a_group_of_100000_tenths():
    tenths = np.full((100_000, 1), 0.1, np.float32)
    assert checked("grouped_bias_add_grad", tenths, [100_000]).item() == pytest.approx(10_000)


@pytest.mark.parametrize("dtype", first_without_gpu("float32", "bfloat16"))
@pytest.mark.parametrize("seed", first_without_gpu(1, 0, 2))
def test_groups_of_any_length_around_a_piece(seed, dtype):
    """At this width a piece is 128, 256 or 512 rows."""
    counts = np.random.default_rng(seed).choice([0, 1, 127, 128, 129, 256, 257, 513, 1024], 8)
    rows = normal((counts.sum() + 300 * seed, 128), dtype)
    checked("grouped_bias_add_grad", rows, counts, group_idx_type="counts", padded=seed > 0)


@slow_without_gpu
def test_one_long_group_among_many_short_ones():
    checked("grouped_bias_add_grad", normal((1500, 70)), np.array([*range(30), 1499, 1500]))


@pytest.mark.parametrize("length", first_without_gpu(257, 256, 700))
def test_dense_groups_of_several_pieces(length):
    checked("grouped_bias_add_grad", normal((2, length + 3, 250))[:, :length])


def test_an_infinite_term_makes_an_infinite_sum_and_not_a_nan():
    rows = normal((1100, 128))
    rows[5, 0] = math.inf
    assert gradkit.grouped_bias_add_grad(on_device(rows), [1100])[0, 0] == math.inf


@pytest.mark.usefixtures("split")
@pytest.mark.parametrize(("length", "size", "step"), [(400, 200, 1), (900, 450, 3)])
def test_many_overlapping_windows(length, size, step):
    windows = normal(((length - size) // step + 1, size), "float16")
    checked("unfold_grad", windows, (length,), 0, size, step)


@pytest.mark.usefixtures("split")
@pytest.mark.parametrize("shape2", [(5000, 16), (50, 101, 16)])
def test_a_few_points_against_many(shape2):
    x1, x2 = normal((2, 16)), normal(shape2, seed=1)
    distances = reference.cdist(x1, x2).astype(np.float32)
    out = on_device(np.full((16, 2), np.nan, np.float32).T)
    checked("cdist_backward", normal(distances.shape, seed=2), x1, x2, distances, out=out)


@slow_without_gpu
def test_cdist_backward_loses_no_small_terms(monkeypatch):
    """One thread adds all of a coordinate's terms, as in a large call."""
    monkeypatch.setattr(summation, "_FULL_GRID", 1)
    monkeypatch.setattr(cdist_backward, "ENOUGH_WARPS", 0)
    grad = one_then_tiny(2600)
    x1, x2 = np.ones((1, 128), np.float32), np.zeros((2600, 128), np.float32)
    checked("cdist_backward", grad, x1, x2, grad, 1)


@slow_without_gpu
@pytest.mark.usefixtures("split")
def test_cdist_loses_no_small_terms():
    x1 = np.tile(one_then_tiny(2600), (16, 1))
    checked("cdist", x1, np.zeros_like(x1), 1)


@pytest.mark.parametrize("p", first_without_gpu(2, 0, math.inf))
def test_a_few_pairs_of_very_long_points(p):
    checked("cdist", normal((1, 17000), "bfloat16"), normal((16, 17000), "bfloat16", 1), p)


@slow_without_gpu
def test_the_square_of_a_long_distance_is_the_sum_of_its_shares():
    checked("cdist", normal((1, 17000)), normal((16, 17000), seed=1), squared=True)


@slow_without_gpu
def test_a_norm_of_many_shares(monkeypatch):
    monkeypatch.setattr(cdist_forward, "_FEW_SHARES", 1)
    checked("cdist", normal((8, 520)), normal((16, 520), seed=1), 3)


@pytest.mark.parametrize("many", [2, 32])
def test_either_tile_for_adding_shares(many, monkeypatch):
    monkeypatch.setattr(summation, "_MANY_SHARES", many)
    checked("unfold_grad", normal((2, 101, 100)), (2, 200), 1, 100, 1)


@pytest.mark.parametrize("p", first_without_gpu(1, 2.5))
def test_several_tiles_each_way(p):
    x1, x2 = normal((2, 37, 66)), normal((2, 35, 66), seed=1)
    distances = checked("cdist", x1[..., :5], x2[..., :5], p)
    checked("cdist_backward", normal((2, 37, 3)), x1, x2[:, :3], distances[..., :3], p)


def spread_out(array):
    """The same values, with the last row over 2^31 elements from the first. Gaps are untouched."""
    dense = on_device(array)
    if not dense.is_floating_point():
        return dense
    strides = (2**31 // (len(dense) - 1) + dense.stride(0), *dense.stride()[1:])
    return torch.empty_strided(dense.shape, strides, dtype=dense.dtype, device=DEVICE).copy_(dense)


def test_offsets_beyond_32_bits():
    """One test, because each call takes up to 22 GB of a GPU that other processes share."""
    for name in [
        "grouped_bias_add",
        "grouped_bias_add_grad",
        "swiglu_grad",
        "unfold_grad",
        "cdist",
        "cdist_backward",
    ]:
        case = typical_case(name)
        expected = case.run(case.args("float16", on_device))
        out = spread_out(np.zeros(expected.shape, np.float16))
        assert_same_bits(case.run(case.args("float16", spread_out), out=out), expected)
        del out
        torch.cuda.empty_cache()


def test_more_than_2_to_the_31_elements(monkeypatch):
    if INTERPRETED:
        # Only the last programs run, since all of them would take hours.
        monkeypatch.setattr(launch, "MAX_PROGRAMS", 2)
        monkeypatch.setattr(launch, "range", lambda *bounds: range(*bounds)[-1:], raising=False)
    gate = torch.full((1,), 3.0, dtype=torch.float16, device=DEVICE)
    everywhere = gate.expand(2**31 + 5)
    result = gradkit.silu_mul(everywhere, everywhere)
    assert torch.equal(result[-5:], gradkit.silu_mul(gate, gate).expand(5))
