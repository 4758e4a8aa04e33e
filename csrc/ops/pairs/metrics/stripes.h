// The order in which wide points at p = 2 sum their squares. Coordinate m of a panel goes to stripe
// m mod kBlock, in sequence, and the stripes are added pairwise. It is fast whether lanes hold
// points or coordinates, so a few scattered pairs get the bits that a whole tile would.
#pragma once

#include "ops/pairs/tiles.h"
#include "simd/pairwise.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {

// Lanes hold points. Sets `sums` to what add(m) adds to them, for each of `width` coordinates.
template <class V, int count, class Add>
GRADKIT_INLINE void sum_stripes(int64_t width, V (&sums)[count], const Add& add) {
  V stack[pairwise_depth(kBlock) * count];
  for (int64_t stripe = 0; stripe < kBlock; ++stripe) {
    unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA { sums[i] = V{}; });
    for (int64_t m = stripe; m < width; m += kBlock) add(m);
    add_pairwise(sums, stripe, stripe == kBlock - 1, stack);
  }
}

template <class V>
GRADKIT_INLINE V add_neighbours(V first, V second) {
  return shuffle<unzipped_lane<0>>(first, second) + shuffle<unzipped_lane<1>>(first, second);
}

// Lanes hold coordinates. Returns a lane for each of a vector of points, whose coordinates are
// value_of(point, load). load(address of the point's first coordinate) reads some, or pads with 0.
template <class T, class Value>
GRADKIT_INLINE Vec<T> sum_squared_stripes(int64_t width, const Value& value_of) {
  using V = Vec<T>;
  // The stripes of one point after another make kBlock vectors. Four are summed at a time.
  constexpr int kPerPoint = kBlock / kLanes<T>, kTogether = 4;
  const int64_t whole = width / kBlock * kBlock;
  V quarters[kBlock / kTogether];
  for (int quarter = 0; quarter < kBlock / kTogether; ++quarter) {
    V sums[kTogether] = {};
    const auto add_block = [&](int64_t block, const auto& load_at) GRADKIT_INLINE_LAMBDA {
      unroll<kTogether>([&](auto i) GRADKIT_INLINE_LAMBDA {
        const unsigned vector = quarter * kTogether + i;
        const int64_t m = block + vector % kPerPoint * kLanes<T>;
        const V value =
            value_of(vector / kPerPoint, [&](const std::byte* point) GRADKIT_INLINE_LAMBDA {
              return load_at(point + m * kItemBytes<T>, m);
            });
        sums[i] = fma(value, value, sums[i]);
      });
    };
    for (int64_t block = 0; block < whole; block += kBlock)
      add_block(block, [](const std::byte* source, int64_t)
                           GRADKIT_INLINE_LAMBDA { return load<T>(source); });
    if (whole < width) {
      add_block(whole, [&](const std::byte* source, int64_t m) GRADKIT_INLINE_LAMBDA {
        return load_first<T>(source, lesser<int64_t>(greater<int64_t>(width - m, 0), kLanes<T>));
      });
    }
    quarters[quarter] =
        add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3]));
  }
  return add_neighbours(add_neighbours(quarters[0], quarters[1]),
                        add_neighbours(quarters[2], quarters[3]));
}

}  // namespace gradkit::GRADKIT_ISA
