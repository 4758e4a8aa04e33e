"""Every vector tail and misalignment, with nothing read or written beyond an array's ends."""

import ctypes
import math
import mmap

import numpy as np
import pytest

import gradkit
from gradkit import _native
from support import DTYPES, WRITERS, assert_same_bits, assert_within_bound, using_isa
from support.cases import (
    cdist_cases,
    columns_cases,
    grouped_cases,
    silu_mul_cases,
    swiglu_cases,
    unfold_cases,
)

SENTINEL = 0xA5
LINE = 64

# Every remainder of the widest vector of 16-bit values, and the ends of some unrolled loops.
LENGTHS = (*range(1, 35), 63, 64, 65, 127, 129, 257)

SWEEPS = {
    "grouped_width": lambda n: grouped_cases((2, 0, 3), n),
    "grouped_rows": lambda n: grouped_cases((1, n), 1 + n % 5),
    "swiglu": lambda n: swiglu_cases((2, n), -1),
    "silu_mul": lambda n: silu_mul_cases((n,)),
    "unfold_length": lambda n: unfold_cases((2, n + 4), 1, 2 + n % 4, 1 + n % 3)[1:],
    "unfold_size": lambda n: unfold_cases((2 * n,), 0, n, 1 + n // 3)[1:],
    "unfold_inner": lambda n: unfold_cases((7, n), 0, 3, 2)[1:],
    "columns": lambda n: columns_cases((2, 3, n + 3), (2, 1 + n % 4), 1, n % 2, (1, 1 + n % 3)),
    "cdist_width": lambda n: cdist_cases((2, n), (3, n), (2, 1, 1.5, 3, math.inf)[n % 5]),
    "cdist_x1": lambda n: cdist_cases((n, 1 + n % 4), (2, 1 + n % 4), (2, 1, 0.5)[n % 3]),
    "cdist_x2": lambda n: cdist_cases((2, 1 + n % 4), (n, 1 + n % 4), (2, 1, 0.5)[n % 3]),
}


class Fenced:
    """Memory between two pages that end the process if they are touched."""

    def __init__(self, pages=32):
        whole = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
        for fence in (whole, whole[-mmap.PAGESIZE :]):
            address = ctypes.c_void_p(fence.ctypes.data)
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        self._bytes = whole[mmap.PAGESIZE : -mmap.PAGESIZE]

    def hold(self, array, *, at_end, order="C"):
        """A copy that touches the upper fence or the lower."""
        offset = self._bytes.size - array.nbytes if at_end else 0
        copy = np.ndarray(array.shape, array.dtype, self._bytes, offset, order=order)
        copy[...] = array
        return copy


@pytest.fixture(scope="module")
def fences():
    return [Fenced() for _ in range(5)]


def between_sentinels(array, misalignment):
    """An output like `array` at this distance from a cache line, and all the bytes around it."""
    memory = np.full(array.nbytes + 4 * LINE, SENTINEL, np.uint8)
    start = LINE + (misalignment - memory.ctypes.data) % LINE
    out = np.ndarray(array.shape, array.dtype, memory, start)
    return out, (memory[:start], memory[start + array.nbytes :])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sweep", SWEEPS)
def test_every_tail_against_a_fence(sweep, dtype, fences):
    for case in (case for length in LENGTHS for case in SWEEPS[sweep](length)):
        args = case.args(dtype)
        expected = case.run(args)
        assert_within_bound(case.name, expected, *args, **case.kwargs)
        for place in ({"at_end": True}, {"at_end": False}, {"at_end": True, "order": "F"}):
            fenced = [
                fence.hold(a, **place) if isinstance(a, np.ndarray) else a
                for a, fence in zip(args, fences, strict=False)
            ]
            fenced += args[len(fenced) :]
            for isa in _native.available_isas():
                out = {}
                if case.name in WRITERS:
                    out["out"] = fences[-1].hold(np.full_like(expected, math.nan), **place)
                with using_isa(isa):
                    assert_same_bits(case.run(fenced, **out), expected, f"{case} {isa} {place}")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sweep", SWEEPS)
def test_every_misalignment_between_sentinels(sweep, dtype):
    def shifted(array, misalignment):
        copy, _ = between_sentinels(array, misalignment)
        copy[...] = array
        return copy

    for case in SWEEPS[sweep](37):
        if case.name not in WRITERS:
            continue
        args = case.args(dtype)
        expected = case.run(args)
        for misalignment in range(LINE):
            moved = [shifted(a, 5 * misalignment) if isinstance(a, np.ndarray) else a for a in args]
            for isa in _native.available_isas():
                out, around = between_sentinels(expected, misalignment)
                with using_isa(isa):
                    assert_same_bits(case.run(moved, out=out), expected)
                assert set(np.concatenate(around).tobytes()) == {SENTINEL}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 3, 37])
def test_the_gradient_never_reads_the_padding(width, dtype, fences):
    rows = fences[0].hold(np.ones((45, width), dtype), at_end=True)
    bits = rows.view(f"u{rows.itemsize}")
    into_fence = np.lib.stride_tricks.as_strided(bits, (50, width)).view(dtype)
    result = gradkit.grouped_bias_add_grad(into_fence, [4, 45], padded=True)
    assert result.tolist() == [[4] * width, [41] * width]
