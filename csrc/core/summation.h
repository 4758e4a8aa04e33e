// What plans need to know of the order of summation, which simd/pairwise.h defines.
#pragma once

#include <cstdint>

#include "core/inline.h"

namespace gradkit {

// Half of the accuracy bound's 64 roundoffs go to a run, and the rest to the tree and the terms.
inline constexpr int64_t kRunLength = 32;

// The stack levels that adding this many parts pairwise needs.
GRADKIT_INLINE constexpr int pairwise_depth(int64_t parts) {
  return parts > 1 ? 63 - __builtin_clzll(static_cast<uint64_t>(parts)) : 0;
}

// The least power of two that is not below `value`.
GRADKIT_INLINE constexpr int64_t power_of_two_from(int64_t value) {
  return value > 1 ? int64_t{2} << (63 - __builtin_clzll(static_cast<uint64_t>(value - 1))) : 1;
}

}  // namespace gradkit
