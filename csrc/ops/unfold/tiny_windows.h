// For windows of a very few elements that lie end to end and slide by one. A vector of outputs
// would take a masked load from each of many windows. Here the terms are added where they lie,
// which leaves an output in every size-th lane, and those lanes are then brought together.
#pragma once

#include "ops/unfold/lookahead.h"
#include "simd/cover.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA::unfold {

// A vector of outputs takes size * size loads, in place of lanes + size - 1 masked ones.
template <class T>
inline constexpr int kLargestTinyWindow = kLanes<T> >= 16 ? 5 : 3;

// Takes every size-th value of a row of vectors: those of vector number `part` from the second
// operand, and the earlier ones from the first, where they are in place already unless it is vector
// 0.
template <int lanes, int size, int part>
constexpr int kept_lane(int i) {
  const int source = i * size;
  if (source / lanes == part) return lanes + source % lanes;
  return part == 1 ? source % lanes : i;
}

// Sums `count` outputs, at least a vector, that have all their terms. `windows` starts with the
// first output's last term.
template <class S, int size>
[[gnu::noinline]] void sum_tiny_windows(const std::byte* windows, int64_t count, Compute<S>* sums,
                                        Lookahead& lookahead) {
  using T = Compute<S>;
  cover(count, kLanes<T>, [&](int64_t position) GRADKIT_INLINE_LAMBDA {
    lookahead.after_adding(kLanes<T> * size);
    Vec<T> outputs;
    unroll<size>([&](auto part) GRADKIT_INLINE_LAMBDA {
      const std::byte* last = windows + (position * size + part * kLanes<T>)*kItemBytes<S>;
      Vec<T> sum{};
      unroll<size>([&](auto term) GRADKIT_INLINE_LAMBDA {
        sum += load<S>(last - (size - 1 - term) * (size - 1) * kItemBytes<S>);
      });
      if constexpr (part == 0) {
        outputs = sum;
      } else {
        outputs = shuffle<kept_lane<kLanes<T>, size, part>>(outputs, sum);
      }
    });
    store<T>(sums + position, outputs);
  });
}

// For a size from 2 to kLargestTinyWindow.
template <class S, int most = kLargestTinyWindow<Compute<S>>>
auto tiny_windows_of_size(int64_t size) {
  if constexpr (most > 2) {
    if (size < most) return tiny_windows_of_size<S, most - 1>(size);
  }
  return &sum_tiny_windows<S, most>;
}

}  // namespace gradkit::GRADKIT_ISA::unfold
