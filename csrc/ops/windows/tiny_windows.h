// For windows of a very few elements that lie end to end and slide by one. A vector of outputs
// would take a masked load from each of many windows. Here whole vectors are loaded, and every
// size-th lane of them is gathered.
#pragma once

#include "ops/windows/tile.h"
#include "simd/cover.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA::windows {

// Takes every size-th value of a row of vectors: those of vector number `part` from the second
// operand, and the earlier ones from the first, where they are in place already unless it is vector
// 0.
template <int lanes, int size, int part>
constexpr int kept_lane(int i) {
  const int source = i * size;
  if (source / lanes == part) return lanes + source % lanes;
  return part == 1 ? source % lanes : i;
}

// A vector of outputs, the first of which has its last term at `last`. The terms are added where
// they lie, which leaves an output in every size-th lane, and those lanes are then brought
// together.
template <class S, int size, class T = Compute<S>>
GRADKIT_INLINE Vec<T> add_then_gather(const std::byte* last) {
  Vec<T> outputs;
  unroll<size>([&](auto part) GRADKIT_INLINE_LAMBDA {
    Vec<T> sum{};
    unroll<size>([&](auto term) GRADKIT_INLINE_LAMBDA {
      sum += load<S>(last + (part * kLanes<T> - (size - 1 - term) * (size - 1)) * kItemBytes<S>);
    });
    if constexpr (part == 0) {
      outputs = sum;
    } else {
      outputs = shuffle<kept_lane<kLanes<T>, size, part>>(outputs, sum);
    }
  });
  return outputs;
}

// A blend that takes every size-th lane from `first` on from the second operand.
template <int lanes, int size, int first>
constexpr int blended_lane(int i) {
  return i >= first && (i - first) % size == 0 ? lanes + i : i;
}

template <int lanes, int stride, int first>
constexpr int strided_lane(int i) {
  return (first + i * stride) % lanes;
}

// The same sums from size + 1 loads, since one that spans two lines is slow on Intel's CPUs. With
// an odd size, the values of one term all lie in different lanes, so blends can collect them.
template <class S, int size, class T = Compute<S>>
GRADKIT_INLINE Vec<T> gather_then_add(const std::byte* last) {
  constexpr int kWidth = kLanes<T>, kReach = (size - 1) * (size - 1);
  Vec<T> parts[size], sum{};
  unroll<size>([&](auto part) GRADKIT_INLINE_LAMBDA {
    parts[part] = load<S>(last + part * kWidth * kItemBytes<S>);
  });
  // The end of the vector before those, which may itself start outside the tensor.
  Vec<T> before = load<S>(last - kReach * kItemBytes<S>);
  before = shuffle<strided_lane<kWidth, 1, kReach>>(before, before);
  unroll<size>([&](auto term) GRADKIT_INLINE_LAMBDA {
    constexpr int kBack = (size - 1 - term) * (size - 1);
    Vec<T> values = parts[size - 1];
    unroll<size - 1>([&](auto part) GRADKIT_INLINE_LAMBDA {
      constexpr int kFirst = ((size - part) * kWidth + size * size - kBack) % size;
      values = shuffle<blended_lane<kWidth, size, kFirst>>(values, parts[part]);
    });
    values = shuffle<blended_lane<kWidth, size, kWidth - kBack>>(values, before);
    sum += shuffle<strided_lane<kWidth, size, kWidth - kBack>>(values, values);
  });
  return sum;
}

// Sums `count` outputs, at least a vector, that have all their terms. `windows` starts with the
// first output's last term.
template <class S, int size>
[[gnu::noinline]] void sum_tiny_windows(const std::byte* windows, int64_t count, Compute<S>* sums,
                                        PrefetchQueue& ahead) {
  using T = Compute<S>;
  cover(count, kLanes<T>, [&](int64_t position) GRADKIT_INLINE_LAMBDA {
    ahead.step(kLanes<T> * size);
    const std::byte* last = windows + position * size * kItemBytes<S>;
    if constexpr (size % 2 == 1 && (size - 1) * (size - 1) <= kLanes<T>) {
      store<T>(sums + position, gather_then_add<S, size>(last));
    } else {
      store<T>(sums + position, add_then_gather<S, size>(last));
    }
  });
}

// For a size from 2 to largest_tiny_window.
template <class S, int most = largest_tiny_window(kLanes<Compute<S>>)>
auto tiny_windows_of_size(int64_t size) {
  if constexpr (most > 2) {
    if (size < most) return tiny_windows_of_size<S, most - 1>(size);
  }
  return &sum_tiny_windows<S, most>;
}

}  // namespace gradkit::GRADKIT_ISA::windows
