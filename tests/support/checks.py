"""Assertions on results. Arrays may be NumPy's, PyTorch's or JAX's."""

import numpy as np

from gradkit._accuracy import bounds, to_numpy


def as_tuple(result):
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def assert_within_bound(name, result, /, *args, **kwargs):
    """`result` keeps the accuracy promise for `gradkit.<name>(*args, **kwargs)`."""
    __tracebackhide__ = True
    for bound, array in zip(bounds(name, *args, **kwargs), as_tuple(result), strict=True):
        values = to_numpy(array)
        ratios = bound.ratios(values, hold_underflow=True)
        if (ratios > 1).any():
            worst = _position(ratios.argmax(), ratios.shape)
            raise AssertionError(
                f"{name}: {(ratios > 1).sum()} of {ratios.size} {values.dtype} values break the "
                f"bound. The worst, by {ratios[worst]:.3g} times, is at {worst}: "
                f"{float(values[worst])!r} for {bound.exact[worst]!s}"
            )


def assert_same_bits(actual, expected, note=""):
    """Two results, or tuples of results, differ in nothing but their NaNs' payloads."""
    __tracebackhide__ = True
    for left, right in zip(as_tuple(actual), as_tuple(expected), strict=True):
        a, b = to_numpy(left), to_numpy(right)
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            raise AssertionError(f"{a.dtype} {a.shape} against {b.dtype} {b.shape} {note}")
        bits = f"u{a.itemsize}"
        differ = a.view(bits) != b.view(bits)
        if differ.any():
            with np.errstate(invalid="ignore"):
                differ &= ~(np.isnan(a) & np.isnan(b))
        if differ.any():
            first = _position(differ.argmax(), a.shape)
            raise AssertionError(
                f"{differ.sum()} of {a.size} {a.dtype} values differ. The first is at {first}: "
                f"{float(a[first])!r} against {float(b[first])!r} {note}"
            )


def _position(flat_index, shape):
    return tuple(map(int, np.unravel_index(flat_index, shape)))
