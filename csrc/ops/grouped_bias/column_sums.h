// Adding dense rows in sequence, a strip of columns at a time.
#pragma once

#include "core/summation.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

// Independent sums enough to hide the latency of an addition.
inline constexpr int kStripVectors = 4;

struct DenseRows {
  const std::byte* data;
  int64_t stride;
  int64_t count;
  int64_t columns;
  // How far ahead of the loads to prefetch. Less than a row goes on into the rows after these.
  int64_t prefetch_bytes = 0;

  GRADKIT_INLINE DenseRows slice(int64_t first, int64_t rows) const {
    return {data + first * stride, stride, rows, columns, prefetch_bytes};
  }
};

// Adds the rows to `start`, or to zeros if that is null. Hands each strip to
// finish(sums, vector, values): an array of vectors, the place of the first in the row, and how
// many lanes of each are columns. The other lanes add up zeros.
template <class S, class Finish>
GRADKIT_INLINE void add_rows(DenseRows rows, const Vec<Compute<S>>* start, const Finish& finish) {
  using V = Vec<Compute<S>>;
  constexpr int kWidth = kLanes<Compute<S>>;
  constexpr int64_t kStep = kWidth * kItemBytes<S>;
  const int64_t row_bytes = rows.columns * kItemBytes<S>;
  const int64_t wrap = rows.prefetch_bytes < row_bytes ? rows.count * rows.stride - row_bytes : 0;
  int64_t vector = 0;
  const auto add_strip = [&]<int vectors>(Constant<vectors>, int64_t values,
                                          const auto& load_vector) GRADKIT_INLINE_LAMBDA {
    const int64_t ahead =
        rows.prefetch_bytes + (vector * kStep + rows.prefetch_bytes >= row_bytes ? wrap : 0);
    V sums[vectors];
    unroll<vectors>([&](auto i)
                        GRADKIT_INLINE_LAMBDA { sums[i] = start ? start[vector + i] : V{}; });
    for (int64_t row = 0; row < rows.count; ++row) {
      const std::byte* strip = rows.data + vector * kStep + row * rows.stride;
      unroll<vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
        if (i * kStep % kLineBytes == 0) prefetch_to_l2(strip + i * kStep + ahead);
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
  for (int64_t left = vectors % kStripVectors; left > 0; --left)
    add_strip(Constant<1>{}, kWidth, whole);
  if (rest == 0) return;
  add_strip(Constant<1>{}, rest,
            [&](const std::byte* at) GRADKIT_INLINE_LAMBDA { return load_first<S>(at, rest); });
}

template <class V, int count>
GRADKIT_INLINE void keep_strip(const V (&sums)[count], V* place) {
  unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA { place[i] = sums[i]; });
}

template <class S, class V>
GRADKIT_INLINE void add_rows_into(const DenseRows& rows, const V* start, V* total) {
  add_rows<S>(rows, start, [&](auto& sums, int64_t vector, int64_t) GRADKIT_INLINE_LAMBDA {
    keep_strip(sums, total + vector);
  });
}

// Sums a multiple of `pass` rows into `total`, reading `pass` of them side by side.
template <class S, int pass, class V>
[[gnu::noinline]] void sum_in_passes(const DenseRows& given, V* total) {
  const DenseRows rows = given;
  for (int64_t row = 0; row < rows.count; row += pass) {
    add_rows_into<S>(rows.slice(row, pass), row > 0 ? total : nullptr, total);
  }
}

// Sums each run of the rows into a total of its own, `pitch` vectors after the last one. The runs
// take turns, so that each is a stream.
template <class S, class V>
[[gnu::noinline]] void sum_runs_in_turn(const DenseRows& given, V* totals, int64_t pitch) {
  // With longer turns the streams stall in between, and shorter ones are mostly overhead.
  constexpr int64_t kTurnColumns = 256 / kItemBytes<S>;
  const DenseRows rows = given;
  for (int64_t step = 0; step < kRunLength && step < rows.count; ++step) {
    // Near its end, a stream is fetched from where it will go on: past the other runs.
    const bool ending =
        magnitude((kRunLength - step) * rows.stride) <= magnitude(rows.prefetch_bytes);
    const int64_t ahead = rows.prefetch_bytes +
                          (ending ? greater<int64_t>(rows.count - kRunLength, 0) * rows.stride : 0);
    const auto take_turns = [&](int64_t column, int64_t columns) GRADKIT_INLINE_LAMBDA {
      const DenseRows part{rows.data + column * kItemBytes<S>, rows.stride, rows.count, columns,
                           ahead};
      V* total = totals + column / kLanes<Compute<S>>;
      for (int64_t row = step; row < rows.count; row += kRunLength, total += pitch) {
        add_rows_into<S>(part.slice(row, 1), step > 0 ? total : nullptr, total);
      }
    };
    int64_t column = 0;
    for (; column + kTurnColumns <= rows.columns; column += kTurnColumns)
      take_turns(column, kTurnColumns);
    if (column < rows.columns) take_turns(column, rows.columns - column);
  }
}

// Sums the rows and rounds them into a dense row.
template <class S>
GRADKIT_INLINE void store_row_sums(DenseRows rows, std::byte* out) {
  constexpr int kWidth = kLanes<Compute<S>>;
  constexpr int64_t kStep = kWidth * kItemBytes<S>;
  add_rows<S>(rows, nullptr,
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
