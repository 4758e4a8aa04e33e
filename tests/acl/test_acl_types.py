"""The C library's sizes of types and its half-precision conversions, against NumPy."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

from gradkit._installed import ACL_LIBRARY

NUMPY_TYPES = {
    0: np.float32, 1: np.float16, 2: np.int8, 3: np.int32, 4: np.uint8, 6: np.int16, 7: np.uint16,
    8: np.uint32, 9: np.int64, 10: np.uint64, 11: np.float64, 12: np.bool_, 16: np.complex64,
    17: np.complex128, 27: ml_dtypes.bfloat16, 29: ml_dtypes.int4, 35: ml_dtypes.float8_e5m2,
}  # fmt: skip
HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.fixture(scope="module")
def library():
    loaded = ctypes.CDLL(str(ACL_LIBRARY))
    loaded.aclDataTypeSize.restype = ctypes.c_size_t
    loaded.aclFloat16ToFloat.argtypes = [ctypes.c_uint16]
    loaded.aclFloat16ToFloat.restype = ctypes.c_float
    loaded.aclFloatToFloat16.argtypes = [ctypes.c_float]
    loaded.aclFloatToFloat16.restype = ctypes.c_uint16
    return loaded


def assert_same_values(got, expected):
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


def test_sizes(library):
    for code, dtype in NUMPY_TYPES.items():
        assert library.aclDataTypeSize(code) == np.dtype(dtype).itemsize
    assert [library.aclDataTypeSize(code) for code in (-1, 5, 13, 1000)] == [0] * 4


def test_every_half_widens_exactly(library):
    got = np.float32([library.aclFloat16ToFloat(bits) for bits in range(2**16)])
    assert_same_values(got, HALVES.astype(np.float32))


def test_narrowing_at_and_beside_every_tie(library):
    exact = np.append(HALVES[:0x7C00].astype(np.float32), np.float32(65536))
    ties = (exact[:-1] + exact[1:]) / 2
    beside = [np.nextafter(ties, np.float32(limit)) for limit in (0, np.inf)]
    extremes = np.float32([1e-45, 2**-26, 1e5, 3e38, np.inf, np.nan])
    values = np.concatenate([exact, ties, *beside, extremes, -exact[::7], -extremes])
    got = np.uint16([library.aclFloatToFloat16(value) for value in values.tolist()])
    with np.errstate(over="ignore"):
        assert_same_values(got.view(np.float16), values.astype(np.float16))
