// Ranges of indices, and the sizes that plans cut rows and tiles to.
#pragma once

#include "core/kernel.h"

namespace gradkit {

// `count` consecutive indices. An empty range may have a negative count.
struct Range {
  int64_t first;
  int64_t count;

  GRADKIT_INLINE static Range between(int64_t first, int64_t end) { return {first, end - first}; }

  GRADKIT_INLINE int64_t end() const { return first + count; }
  GRADKIT_INLINE bool empty() const { return count <= 0; }
  GRADKIT_INLINE Range shifted(int64_t by) const { return {first + by, count}; }
  GRADKIT_INLINE Range within(Range other) const {
    return between(greater(first, other.first), lesser(end(), other.end()));
  }
};

// Cuts `count` things into pieces of `size`.
struct Pieces {
  int64_t count = 0;
  int64_t size = 1;

  // Tiny batches ask often enough for a division to show.
  GRADKIT_INLINE int64_t pieces() const {
    return count <= size ? count > 0 : ceil_div(count, size);
  }
  GRADKIT_INLINE Range operator[](int64_t piece) const {
    return {piece * size, lesser(size, count - piece * size)};
  }
};

// A shorter row is not worth writing past the cache by itself: the lines at its ends, which it
// shares, would be most of it.
inline constexpr int64_t kLeastStreamedRowBytes = 256;

// The length of even pieces of at most `limit` values, in whole lines if there are several and the
// limit allows.
GRADKIT_INLINE constexpr int64_t even_pieces(int64_t size, int64_t limit) {
  if (size <= limit) return size;
  return lesser(limit, round_up(ceil_div(size, ceil_div(size, limit)), kLineBytes));
}

// A pitch for rows of `length`, in the unit that `line` is in: bytes, or the values of a block of
// whole lines. An odd number of lines spreads a column over all the cache's sets.
GRADKIT_INLINE constexpr int64_t spread_pitch(int64_t length, int64_t line = kLineBytes) {
  return (ceil_div(length, line) | 1) * line;
}

}  // namespace gradkit
