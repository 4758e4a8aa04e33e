"""The same values, laid out differently in memory."""

import numpy as np


def _filled(shape, dtype):
    # All ones is a NaN or -1, so reading a gap between elements shows in the result.
    return np.full((*shape, dtype.itemsize), 0xFF, np.uint8).view(dtype)[..., 0]


def _transposed(shape, dtype):
    return _filled(shape[::-1], dtype).T


def _rotated(shape, dtype):
    """The last dimension outermost."""
    return np.moveaxis(_filled(shape[-1:] + shape[:-1], dtype), 0, -1)


def _padded(shape, dtype):
    """Contiguous rows, with gaps between them."""
    return _filled([n + 3 for n in shape], dtype)[tuple(slice(1, n + 1) for n in shape)]


def _stepped(shape, dtype):
    return _filled((*shape[:-1], 2 * shape[-1]), dtype)[..., ::2]


def _reversed(shape, dtype):
    return np.flip(_filled(shape, dtype))


def _unaligned(shape, dtype):
    """At an odd address, so not even the elements are aligned."""
    size = _filled(shape, dtype).nbytes
    return np.ndarray(shape, dtype, np.full(size + 1, 0xFF, np.uint8), offset=1)


def _packed_records(shape, dtype):
    """A field of a packed record: the strides are no multiple of the item size."""
    return np.zeros(shape, [("tag", np.uint8), ("value", dtype)])["value"]


_BUILDERS = {
    "contiguous": _filled,
    "transposed": _transposed,
    "rotated": _rotated,
    "padded": _padded,
    "stepped": _stepped,
    "reversed": _reversed,
    "unaligned": _unaligned,
    "packed_records": _packed_records,
}

LAYOUTS = tuple(_BUILDERS)
TORCH_LAYOUTS = LAYOUTS[:5]


def relayout(array, layout):
    """A writable copy of a NumPy array in one of `LAYOUTS`."""
    if array.ndim == 0:
        return relayout(array[None], layout)[0, ...]
    copy = _BUILDERS[layout](array.shape, array.dtype)
    copy[...] = array
    return copy
