// Adding dense rows in sequence, a strip of columns at a time.
#pragma once

#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

// Independent sums enough to hide the latency of an addition.
inline constexpr int kStripVectors = 4;

struct DenseRows {
  const std::byte* data;
  int64_t stride;
  int64_t count;
  int64_t columns;
  // How far ahead of the loads to prefetch, where that is asked for.
  int64_t prefetch_bytes = 0;

  GRADKIT_INLINE DenseRows slice(int64_t first, int64_t rows) const {
    return {data + first * stride, stride, rows, columns, prefetch_bytes};
  }
};

// Adds the rows to `start`, or to zeros if that is null. Hands each strip to
// finish(sums, vector, values): an array of vectors, the place of the first in the row, and how
// many lanes of each are columns. The other lanes add up zeros.
template <class S, bool prefetching, class Finish>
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
      unroll<vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
        if (prefetching && i * kStep % kLineBytes == 0)
          prefetch(strip + i * kStep + rows.prefetch_bytes);
        sums[i] += load_vector(strip + i * kStep);
      });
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

template <class V, int count>
GRADKIT_INLINE void keep_strip(const V (&sums)[count], V* place) {
  unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA { place[i] = sums[i]; });
}

// Adds a multiple of `pass` rows to `start`, or to zeros, into `total`, reading `pass` of them side
// by side. Several long rows at once keep the CPU's own prefetcher busy enough.
template <class S, int pass, class V = Vec<Compute<S>>>
[[gnu::noinline]] void accumulate_rows(const DenseRows& given, const V* start, V* total) {
  const DenseRows rows = given;
  for (int64_t row = 0; row < rows.count; row += pass, start = total) {
    add_rows<S, pass == 1>(rows.slice(row, pass), start,
                           [&](auto& sums, int64_t vector, int64_t)
                               GRADKIT_INLINE_LAMBDA { keep_strip(sums, total + vector); });
  }
}

// Sums the rows and rounds them into a dense row.
template <class S>
GRADKIT_INLINE void store_row_sums(DenseRows rows, std::byte* out) {
  constexpr int kWidth = kLanes<Compute<S>>;
  constexpr int64_t kStep = kWidth * kItemBytes<S>;
  add_rows<S, true>(rows, nullptr,
                    [&]<class V, int count>(V(&sums)[count], int64_t vector, int64_t values)
                        GRADKIT_INLINE_LAMBDA {
                          if (values < kWidth)
                            return store_first<S>(out + vector * kStep, sums[0], values);
                          unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA {
                            store<S>(out + (vector + i) * kStep, sums[i]);
                          });
                        });
}

}  // namespace gradkit::GRADKIT_ISA
