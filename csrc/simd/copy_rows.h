// Copying rows of bytes, without a call or a branch for each short one.
#pragma once

#include "simd/vector.h"

namespace gradkit::GRADKIT_ISA {

// Calls body(copy), where copy(to, from) copies `bytes`, an even number, and touches no others.
template <int piece = 32, class Body>
GRADKIT_INLINE void with_row_copier(int64_t bytes, const Body& body) {
  if (piece == 32 && bytes > 2 * piece) {
    body([bytes](std::byte* to, const std::byte* from)
             GRADKIT_INLINE_LAMBDA { __builtin_memcpy(to, from, bytes); });
  } else if (piece == 2 || bytes == piece) {
    body([](std::byte* to, const std::byte* from)
             GRADKIT_INLINE_LAMBDA { __builtin_memcpy(to, from, piece); });
  } else if (bytes > piece) {
    body([last = bytes - piece](std::byte* to, const std::byte* from) GRADKIT_INLINE_LAMBDA {
      __builtin_memcpy(to, from, piece);
      __builtin_memcpy(to + last, from + last, piece);
    });
  } else if constexpr (piece > 2) {
    with_row_copier<piece / 2>(bytes, body);
  }
}

[[gnu::noinline]] inline void copy_byte_rows(std::byte* to, int64_t to_stride,
                                             const std::byte* from, int64_t from_stride,
                                             int64_t rows, int64_t bytes) {
  with_row_copier(bytes, [&](const auto& copy) GRADKIT_INLINE_LAMBDA {
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; ++row) copy(to + row * to_stride, from + row * from_stride);
  });
}

}  // namespace gradkit::GRADKIT_ISA
