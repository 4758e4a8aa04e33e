// Adding dense rows in sequence, a strip of columns at a time.
#pragma once

#include "simd/pairwise.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

// Independent sums enough to hide the latency of an addition.
inline constexpr int kStripVectors = 4;

struct DenseRows {
  const std::byte* data;
  int64_t stride;
  int64_t count;
  int64_t columns;
};

// Adds the rows to `start`, or to zeros if that is null. Hands each strip to
// finish(sums, vector, values): an array of vectors, the place of the first in the row, and how
// many lanes of the last are columns. The other lanes add up zeros.
template <class S, class Finish>
GRADKIT_INLINE void add_rows(DenseRows rows, const Vec<Compute<S>>* start, const Finish& finish) {
  using V = Vec<Compute<S>>;
  constexpr int kWidth = kLanes<Compute<S>>;
  constexpr int64_t kStep = kWidth * kItemBytes<S>;
  int64_t vector = 0;
  const auto add_strip = [&]<int vectors>(Constant<vectors>, int64_t values,
                                          const auto& load_vector) GRADKIT_INLINE_LAMBDA {
    V sums[vectors];
    unroll<vectors>([&](auto i)
                        GRADKIT_INLINE_LAMBDA { sums[i] = start ? start[vector + i] : V{}; });
    for (int64_t row = 0; row < rows.count; ++row) {
      const std::byte* strip = rows.data + vector * kStep + row * rows.stride;
      unroll<vectors>([&](auto i)
                          GRADKIT_INLINE_LAMBDA { sums[i] += load_vector(strip + i * kStep); });
    }
    finish(sums, vector, values);
    vector += vectors;
  };
  const auto whole = [](const std::byte* at) GRADKIT_INLINE_LAMBDA { return load<S>(at); };
  const int64_t vectors = static_cast<uint64_t>(rows.columns) / kWidth;
  const int64_t rest = static_cast<uint64_t>(rows.columns) % kWidth;
  while (vector + kStripVectors <= vectors) add_strip(Constant<kStripVectors>{}, kWidth, whole);
  while (vector < vectors) add_strip(Constant<1>{}, kWidth, whole);
  if (rest == 0) return;
  add_strip(Constant<1>{}, rest,
            [&](const std::byte* at) GRADKIT_INLINE_LAMBDA { return load_first<S>(at, rest); });
}

// Adds the rows to `start`, or to zeros, into `total`.
template <class S>
[[gnu::noinline]] void accumulate_rows(const DenseRows& rows, const Vec<Compute<S>>* start,
                                       Vec<Compute<S>>* total) {
  add_rows<S>(
      rows, start,
      [&]<class V, int count>(V(&sums)[count], int64_t vector, int64_t) GRADKIT_INLINE_LAMBDA {
        unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA { total[vector + i] = sums[i]; });
      });
}

// Adds the rows to `start`, or to zeros, and rounds them into a dense row of Out.
template <class S, class Out>
GRADKIT_INLINE void store_row_sums(DenseRows rows, const Vec<Compute<S>>* start, std::byte* out) {
  constexpr int kWidth = kLanes<Compute<S>>;
  constexpr int64_t kStep = kWidth * kItemBytes<Out>;
  add_rows<S>(rows, start,
              [&]<class V, int count>(V(&sums)[count], int64_t vector, int64_t values)
                  GRADKIT_INLINE_LAMBDA {
                    if (values < kWidth)
                      return store_first<Out>(out + vector * kStep, sums[0], values);
                    unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA {
                      store<Out>(out + (vector + i) * kStep, sums[i]);
                    });
                  });
}

}  // namespace gradkit::GRADKIT_ISA
