// Short rows whose halves belong to two operands, as a packed SwiGLU's do: taking them apart into
// two dense tiles, and putting them together again.
#pragma once

#include "simd/copy_rows.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {

template <int bytes>
GRADKIT_INLINE void prefetch_next_block(const std::byte* place) {
  // A block of short rows is at most this long.
  constexpr int64_t kAhead = 4096;
  unroll<ceil_div(bytes, kLineBytes)>(
      [&](auto line) GRADKIT_INLINE_LAMBDA { prefetch_to_l2(place + kAhead + line * kLineBytes); });
}

// For halves that are one Piece each. Returns how many rows it has done.
template <bool splitting, class Piece>
GRADKIT_INLINE int64_t shuffle_halves(std::byte* whole, std::byte* first, std::byte* second,
                                      int64_t rows) {
  using V = Vec<Piece>;
  constexpr int kRows = kLanes<Piece>;
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) {
    const int64_t at = row * sizeof(Piece);
    std::byte *low = whole + 2 * at, *high = low + kVectorBytes;
    if constexpr (splitting) {
      prefetch_next_block<2 * kVectorBytes>(low);
      const V a = read<V>(low), b = read<V>(high);
      write(first + at, shuffle<unzipped_lane<0>>(a, b));
      write(second + at, shuffle<unzipped_lane<1>>(a, b));
    } else {
      const V a = read<V>(first + at), b = read<V>(second + at);
      write(low, shuffle<zipped_lane<kRows, kRows, 0>>(a, b));
      write(high, shuffle<zipped_lane<kRows, kRows, 1>>(a, b));
    }
  }
  return row;
}

// Moves `move` bytes for each half, in order, so that each move covers the last one's excess. It
// stops where the excess would leave the block, and returns how many rows it has done.
template <bool splitting, int move>
GRADKIT_INLINE int64_t overlap_halves(std::byte* whole, std::byte* first, std::byte* second,
                                      int64_t rows, int64_t bytes) {
  const int64_t safe_rows = greater<int64_t>(0, rows - (move - 1) / bytes);
#pragma GCC unroll 2
  for (int64_t at = 0; at < safe_rows * bytes; at += bytes) {
    std::byte* row = whole + 2 * at;
    if constexpr (splitting) {
      prefetch_next_block<2 * move>(row);
      __builtin_memcpy(first + at, row, move);
      __builtin_memcpy(second + at, row + bytes, move);
    } else {
      __builtin_memcpy(row, first + at, move);
      __builtin_memcpy(row + bytes, second + at, move);
    }
  }
  return safe_rows;
}

// `whole` is dense rows of two halves of `bytes` each, at most two lines. They are copied to
// `first` and `second` if `splitting`, and otherwise from them.
template <bool splitting>
[[gnu::noinline]] void move_halves(std::byte* whole, std::byte* first, std::byte* second,
                                   int64_t rows, int64_t bytes) {
  const int64_t done = [&]() GRADKIT_INLINE_LAMBDA {
    if (bytes == 2) return shuffle_halves<splitting, uint16_t>(whole, first, second, rows);
    if (bytes == 4) return shuffle_halves<splitting, uint32_t>(whole, first, second, rows);
    if (bytes == 8) return shuffle_halves<splitting, uint64_t>(whole, first, second, rows);
    if (bytes < 8) return overlap_halves<splitting, 8>(whole, first, second, rows, bytes);
    if (bytes <= 16) return overlap_halves<splitting, 16>(whole, first, second, rows, bytes);
    if (bytes <= 32) return overlap_halves<splitting, 32>(whole, first, second, rows, bytes);
    if (bytes <= 64) return overlap_halves<splitting, 64>(whole, first, second, rows, bytes);
    return overlap_halves<splitting, 128>(whole, first, second, rows, bytes);
  }();
  for (int half = 0; half < 2; ++half) {
    std::byte* apart = (half == 0 ? first : second) + done * bytes;
    std::byte* together = whole + (2 * done + half) * bytes;
    if constexpr (splitting) {
      copy_byte_rows(apart, bytes, together, 2 * bytes, rows - done, bytes);
    } else {
      copy_byte_rows(together, 2 * bytes, apart, bytes, rows - done, bytes);
    }
  }
}

}  // namespace gradkit::GRADKIT_ISA
