// One panel of one tile of the forward, as the walk hands it to the arithmetic.
#pragma once

#include "ops/pairs/forward/work.h"
#include "ops/pairs/metrics/norms.h"
#include "ops/pairs/tiles.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {

// Stands in for a distance that has to be redone. No real one is negative.
inline constexpr int kRedoMark = -1;

template <class T>
struct ForwardTile {
  Norm norm;
  Powers<T> powers;
  int64_t rows = 0, columns = 0, coordinates = 0;
  // Panels come in order, and the last one writes the results.
  int64_t panel = 0;
  bool last_panel = true;
  Matrix<T> row_points{};
  // A zero-padded column for each point.
  Matrix<T> column_points{};
  // If set, the columns' points are read from these rows instead.
  DenseRows<const std::byte> unpacked_columns{};
  // Room for whole vectors.
  DenseRows<std::byte> results{};
  // A value for each pair; `stack` has such a matrix for each level, `level_values` apart.
  Matrix<T> scales{}, stack{};
  int64_t level_values = 0;
  PrefetchQueue* ahead = nullptr;
  // If set, the rows that a sink's screen has marked. The results of the others hold nothing.
  const bool* marked_rows = nullptr;

  GRADKIT_INLINE bool skips(int64_t row) const { return marked_rows && !marked_rows[row]; }
};

template <class T>
GRADKIT_INLINE std::byte* result_at(const ForwardTile<T>& tile, int64_t row, int64_t column) {
  return tile.results.row(row) + column * kItemBytes<T>;
}

// Sets `sums` to what add(m) adds to them, for every `step`-th of a panel's `width` coordinates, in
// runs of `run_length` that are added pairwise.
template <int64_t run_length, int step, class V, int count, class Add>
GRADKIT_INLINE void sum_in_runs(int64_t width, V (&sums)[count], const Add& add) {
  V runs[greater(pairwise_depth(kPassLength / run_length), 1) * count];
  for (int64_t run = 0, m = 0;; ++run) {
    unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA { sums[i] = V{}; });
    for (const int64_t end = lesser(width, m + run_length); m < end; m += step) add(m);
    if (run_length == kPassLength || width <= run_length) return;
    add_pairwise(sums, run, m >= width, runs);
    if (m >= width) return;
  }
}

// Joins a panel's value to the earlier panels', whose place in the tile's stack is `stack`.
template <class Norm, class T>
GRADKIT_INLINE Vec<T> join_panels(const ForwardTile<T>& tile, Vec<T> value, Vec<T>* stack) {
  if constexpr (Norm::kIsSum) {
    Vec<T> part[] = {value};
    add_pairwise(part, tile.panel, tile.last_panel, stack, tile.level_values / kLanes<T>);
    return part[0];
  } else {
    return *stack = tile.panel > 0 ? Norm::add(*stack, value, tile.powers) : value;
  }
}

// The same for `vectors` vectors of pairs in each of a group's rows.
template <class Norm, int vectors, class T, int count>
GRADKIT_INLINE void join_group_panels(const ForwardTile<T>& tile, int64_t row, int64_t column,
                                      Vec<T> (&values)[count]) {
  if (tile.panel == 0 && tile.last_panel) return;
  unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA {
    values[i] = join_panels<Norm>(
        tile, values[i], as_vectors(tile.stack.at(row + i / vectors, column)) + i % vectors);
  });
}

// Whether measure_pairs can take `unpacked_columns`, and is faster so. It then transposes them in
// registers for each row, which beats packing while there are very few rows.
template <class T>
bool prefers_unpacked_columns(const ForwardTile<T>& tile);

// Returns whether it marked any result as needing the two steps below.
template <class T>
bool measure_pairs(const ForwardTile<T>& tile);

// Finds the marked pairs' largest differences. Returns whether any is still marked.
template <class T>
bool find_scales(const ForwardTile<T>& tile);

template <class T>
void measure_scaled_pairs(const ForwardTile<T>& tile);

}  // namespace gradkit::GRADKIT_ISA
