// Rearranging lanes.
#pragma once

#include <utility>

#include "simd/simd.h"

namespace gradkit::GRADKIT_ISA {

template <auto source_of, class V, int... lane>
GRADKIT_INLINE V shuffle(V a, V b, std::integer_sequence<int, lane...>) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(a, b, source_of(lane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){source_of(lane)...});
#endif
}

// Lane i of the result is lane source_of(i) of `a` followed by `b`.
template <auto source_of, class V>
GRADKIT_INLINE V shuffle(V a, V b) {
  return shuffle<source_of>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>());
}

template <int lanes>
constexpr int reversed_lane(int i) {
  return lanes - 1 - i;
}

template <class V>
GRADKIT_INLINE V reverse(V x) {
  return shuffle<reversed_lane<kLanes<LaneOf<V>>>>(x, x);
}

// Interleaves the low or high halves of each `group` lanes of two vectors.
template <int lanes, int group, int half>
constexpr int zipped_lane(int i) {
  return i / group * group + half * group / 2 + i % group / 2 + i % 2 * lanes;
}

// Takes the even or the odd blocks of `block` lanes from two vectors in turn.
template <int lanes, int block, int half>
constexpr int exchanged_lane(int i) {
  return (i & ~block) + half * block + (i & block ? lanes : 0);
}

template <int block, class V, int lanes>
GRADKIT_INLINE void exchange_blocks(V (&rows)[lanes]) {
  if constexpr (block < lanes) {
    unroll<lanes>([&](auto i) GRADKIT_INLINE_LAMBDA {
      if constexpr ((i & block) == 0) {
        const V a = rows[i], b = rows[i + block];
        rows[i] = shuffle<exchanged_lane<lanes, block, 0>>(a, b);
        rows[i + block] = shuffle<exchanged_lane<lanes, block, 1>>(a, b);
      }
    });
    exchange_blocks<2 * block>(rows);
  }
}

// Transposes a square of lanes: first within each 16 bytes, where x86's shuffles are cheapest.
template <class V, int lanes>
GRADKIT_INLINE void transpose(V (&rows)[lanes]) {
  constexpr int kGroup = 16 / sizeof(LaneOf<V>);
  unroll<kGroup / 2>([&](auto) GRADKIT_INLINE_LAMBDA {
    V zipped[lanes];
    unroll<lanes>([&](auto i) GRADKIT_INLINE_LAMBDA {
      constexpr int kFirst = i / kGroup * kGroup + i % kGroup / 2;
      zipped[i] =
          shuffle<zipped_lane<lanes, kGroup, i % 2>>(rows[kFirst], rows[kFirst + kGroup / 2]);
    });
    unroll<lanes>([&](auto i) GRADKIT_INLINE_LAMBDA { rows[i] = zipped[i]; });
  });
  exchange_blocks<kGroup>(rows);
}

}  // namespace gradkit::GRADKIT_ISA
