"""Each row's nearest candidates so far, in registers.

Distances are compared as integer keys, in which NaN follows infinity and `no_key` follows NaN. A
list is two tiles (slots, rows), in no order: keys, and places, which all differ and are negative in
an empty slot. Candidates must come in the order of their places, so that of equal ones the first
stays.
"""

import triton
import triton.language as tl


@triton.constexpr_function
def no_key(keys: tl.dtype) -> int:
    return int(2 ** (keys.primitive_bitwidth - 1) - 1)


@triton.jit
def keys_of(distances: tl.tensor, exists: tl.tensor) -> tl.tensor:
    bits: tl.constexpr = tl.int64 if distances.dtype == tl.float64 else tl.int32
    nan: tl.constexpr = 0x7FF8 << 48 if distances.dtype == tl.float64 else 0x7FC0 << 16
    keys = tl.where(distances == distances, distances.to(bits, bitcast=True), nan)
    return tl.where(exists, keys, no_key(bits))


@triton.jit
def distances_of(keys: tl.tensor) -> tl.tensor:
    distances = keys.to(tl.float64 if keys.dtype == tl.int64 else tl.float32, bitcast=True)
    return tl.where(keys == no_key(keys.dtype), float("inf"), distances)


@triton.jit
def empty_lists(like: tl.tensor, size: tl.tensor, SLOTS: tl.constexpr) -> tl.tuple:
    """Lists of `size` slots for the rows' keys `like`. The other slots' key, -1, never yields."""
    slot = tl.zeros((SLOTS, like.shape[0]), tl.int32) + tl.arange(0, SLOTS)[:, None]
    return tl.where(slot < size, no_key(like.dtype), -1).to(like.dtype), -1 - slot


@triton.jit
def last_entries(lists: tl.tuple) -> tl.tuple:
    """The key and the place (1, rows) of the entry that sorts last in each list."""
    keys, places = lists
    largest = tl.max(keys, 0)[None, :]
    return largest, tl.max(tl.where(keys == largest, places, -keys.shape[0]), 0)[None, :]


@triton.jit
def without(lists: tl.tuple, place: tl.tensor) -> tl.tuple:
    return tl.where(lists[1] == place, -1, lists[0]), lists[1]


@triton.jit
def _first_of(offered: tl.tensor, least: tl.tensor) -> tl.tensor:
    column = tl.arange(0, offered.shape[0])[:, None]
    return tl.min(tl.where(offered == least, column, offered.shape[0]), 0)[None, :]


@triton.jit
def offer(lists: tl.tuple, offered: tl.tensor, first: tl.tensor) -> tl.tuple:
    """The lists after a tile of keys (columns, rows), whose places go from `first` up."""
    keys, places = lists
    least = tl.min(offered, 0)[None, :]
    if keys.shape[0] == 1:
        places = tl.where(least < keys, first + _first_of(offered, least), places)
        keys = tl.minimum(least, keys)
    else:
        column = tl.arange(0, offered.shape[0])[:, None]
        while tl.max((least < tl.max(keys, 0)[None, :]).to(tl.int32)) > 0:
            nearest = _first_of(offered, least)
            largest, place = last_entries((keys, places))
            yields = (places == place) & (least < largest)
            keys = tl.where(yields, least, keys)
            places = tl.where(yields, first + nearest, places)
            offered = tl.where(column == nearest, no_key(offered.dtype), offered)
            least = tl.min(offered, 0)[None, :]
    return keys, places


@triton.jit
def only_after(last: tl.tuple, offered: tl.tensor, first: tl.tensor) -> tl.tensor:
    """The tile without the candidates that earlier lists, which ended with `last`, have taken."""
    place = first + tl.arange(0, offered.shape[0])[:, None]
    is_new = (offered > last[0]) | ((offered == last[0]) & (place > last[1]))
    return tl.where(is_new, offered, no_key(offered.dtype))
