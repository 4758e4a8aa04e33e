// Sizes that plans cut rows and tiles to.
#pragma once

#include "core/kernel.h"

namespace gradkit {

// The length of even pieces of at most `limit` values, in whole lines if there are several and the
// limit allows.
constexpr int64_t even_pieces(int64_t size, int64_t limit) {
  if (size <= limit) return size;
  return lesser(limit, round_up(ceil_div(size, ceil_div(size, limit)), kLineBytes));
}

// A pitch for rows of `bytes`. An odd number of lines spreads a column over all the cache's sets.
constexpr int64_t spread_pitch(int64_t bytes) {
  return (ceil_div(bytes, kLineBytes) | 1) * kLineBytes;
}

}  // namespace gradkit
