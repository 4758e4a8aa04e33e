"""DLPack tensors written field by field, with values that no framework would export."""

import ctypes

import numpy as np
import pytest

import gradkit
from support import assert_same_bits, normal

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)
READ_ONLY, COPIED = 1, 2

new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Forged(ctypes.Structure):
    """A DLManagedTensorVersioned over a float32 array, with any of its fields replaced."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    def __init__(self, array, **changes):
        fields = {"major": 1, "data": array.ctypes.data, "device_type": 1, "shape": array.shape}
        fields |= {"code": 2, "bits": 32, "lanes": 1, **changes}
        fields.setdefault("ndim", len(fields["shape"] or ()))
        for name in ("shape", "strides"):
            if fields.get(name) is not None:
                fields[name] = (ctypes.c_int64 * len(fields[name]))(*fields[name])
        super().__init__(**fields)
        self.array = array

    def __dlpack__(self, **options):
        return new_capsule(ctypes.addressof(self), b"dltensor_versioned", None)


X = normal((2, 4))


@pytest.mark.parametrize(
    ("changes", "meaning"),
    [
        ({}, X),
        ({"minor": 99}, X),
        ({"flags": READ_ONLY}, X),
        ({"shape": (4,), "byte_offset": 16}, X[1]),
        ({"strides": (-4, -1), "byte_offset": 28}, X[::-1, ::-1]),
        ({"shape": (1, 4), "strides": (INT64_MAX, 1)}, X[:1]),
        ({"shape": (1, 4), "strides": (INT64_MIN, 1)}, X[:1]),
        ({"shape": (0, 4), "strides": (INT64_MIN, INT64_MAX), "data": None}, X[:0]),
    ],
)
def test_an_odd_but_valid_tensor_is_read(changes, meaning):
    assert_same_bits(gradkit.swiglu(Forged(X, **changes)), gradkit.swiglu(meaning))
    assert_same_bits(
        gradkit.unfold(Forged(X, **changes), -1, 2, 1), gradkit.unfold(meaning, -1, 2, 1)
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"major": 2},
        {"data": None},
        {"data": None, "byte_offset": 64},
        {"device_type": 2},
        {"ndim": -1},
        {"ndim": 2**31 - 1},
        {"ndim": 2, "shape": None},
        {"code": 200},
        {"bits": 0},
        {"lanes": 4},
        {"shape": (-2, 4)},
        {"shape": (-2, -4), "strides": (4, 1)},
        {"shape": (INT64_MIN, INT64_MIN)},
        {"shape": (INT64_MAX, 4)},
        {"shape": (2**32, 2**32), "strides": (0, 0)},
        {"strides": (INT64_MAX, 1)},
        {"strides": (INT64_MIN, 1)},
        {"strides": (2**62, 1)},
        {"strides": (4, 2**62 + 1)},
        {"byte_offset": 2**63},
        {"byte_offset": 2**64 - 4},
    ],
    ids=str,
)
def test_an_invalid_tensor_is_refused(changes):
    refusals = (TypeError, ValueError, MemoryError)
    with pytest.raises(refusals, match=r"^swiglu: x "):
        gradkit.swiglu(Forged(X, **changes))
    with pytest.raises(refusals, match=r"^unfold: x "):
        gradkit.unfold(Forged(X, **changes), 0, 1, 1)
    with pytest.raises(refusals, match=r"^silu_mul: out "):
        gradkit.silu_mul(X, X, out=Forged(np.empty_like(X), **changes))


@pytest.mark.parametrize("flags", [READ_ONLY, COPIED])
def test_a_write_that_would_be_forbidden_or_lost_is_refused(flags):
    with pytest.raises(ValueError, match="out is read-only"):
        gradkit.silu_mul(X, X, out=Forged(np.empty_like(X), flags=flags))


def test_something_other_than_a_capsule():
    class Pretender:
        def __dlpack__(self, **options):
            return "a capsule"

    with pytest.raises(TypeError, match=r"^swiglu: x exported no tensor"):
        gradkit.swiglu(Pretender())
