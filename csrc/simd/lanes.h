// Combining the lanes of one vector. The order follows the vector's width, so a sum from here must
// never reach a result.
#pragma once

#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {

template <int distance>
constexpr int partner_lane(int lane) {
  return lane ^ distance;
}

template <class V, class Combine>
GRADKIT_INLINE auto combine_lanes(V x, const Combine& combine) {
  constexpr int kCount = sizeof(V) / sizeof(x[0]);
  unroll<__builtin_ctz(kCount)>([&](auto halvings) GRADKIT_INLINE_LAMBDA {
    x = combine(x, shuffle<partner_lane<(kCount / 2 >> halvings)>>(x, x));
  });
  return x[0];
}

// No lane may be NaN.
template <class V>
GRADKIT_INLINE auto least_lane(V x) {
  return combine_lanes(x, [](V a, V b) GRADKIT_INLINE_LAMBDA { return min(a, b); });
}

template <class V>
GRADKIT_INLINE auto sum_of_lanes(V x) {
  return combine_lanes(x, [](V a, V b) GRADKIT_INLINE_LAMBDA { return a + b; });
}

}  // namespace gradkit::GRADKIT_ISA
