// One tile of the backward, as the walk hands it to the arithmetic: in coordinate lanes, in pair
// lanes or in quads.
//
// The first two take a term at the difference column - row, which the machine code can read
// straight from memory. That is the columns' way round, so the rows' sums are negated when they are
// stored.
#pragma once

#include "ops/pairs/backward/terms.h"
#include "ops/pairs/tiles.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
struct BackwardTile {
  Norm norm;
  Order<T> order;
  int64_t rows, columns, coordinates;
  // Whole vectors, zero-padded. The columns' points lie in rows, or for pair lanes in columns.
  DenseRows<const std::byte> points[2];
  // Laid out like the points, and null if not wanted. The rows' are set, and the columns' added to.
  // Quads set both, through their QuadSide.
  DenseRows<std::byte> row_sums;
  // Whether those are whole lines, to be written past the cache.
  bool streams_row_sums;
  Matrix<T> column_sums;
  DenseRows<const std::byte> grad, distances;
  // kPairPlanes matrices of a value for each pair. The last two may be `grad` and `distances`.
  // Rows shorter than a block lie end to end, as do those of `grad` and `distances` then.
  Matrix<T> planes;
  int64_t plane_values;
  // Whether a difference may be NaN or subnormal. Known only for terms that need plain differences.
  bool has_extremes;
  // As quad_weights.h defines them. Known only for quads.
  bool has_huge_points;
  PrefetchQueue* ahead;
  // A lone row in coordinate lanes fetches the points this many bytes ahead of those it reads. It
  // does so little with each that the queue's bursts would leave memory idle.
  int64_t column_lookahead;
};

// Looks for values that are not finite, or so small that two can differ by a subnormal.
template <class T>
bool any_extreme(DenseRows<const std::byte> values, int64_t rows, int64_t columns) {
  constexpr T kLeast = Format<T>::kSmallestNormal * T(uint64_t{1} << Format<T>::kFractionBits);
  Mask<T> ordinary = Vec<T>{} == 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes<T>) {
      const Vec<T> size = abs(read<Vec<T>>(values.row(row) + column * kItemBytes<T>));
      ordinary &= ((size >= kLeast) | (size == 0)) & (size <= Format<T>::kLargest);
    }
  }
  return any(~ordinary);
}

// A NaN counts as above.
template <class T>
bool any_above(DenseRows<const std::byte> values, int64_t rows, int64_t columns, T size) {
  Vec<typename Format<T>::Signed> largest{};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes<T>) {
      const Vec<T> sizes = abs(read<Vec<T>>(values.row(row) + column * kItemBytes<T>));
      largest = portable::max(largest, bit_cast<decltype(largest)>(sizes));
    }
  }
  return any(~(bit_cast<Vec<T>>(largest) <= size));
}

// Turns +0 into -0, so that no difference from this value is -0.
template <class V>
GRADKIT_INLINE V plain_subtrahend(V value) {
  return bit_cast<V>(bits_of(value) | sign_bit_of(bit_cast<V>(value == 0)));
}

// Lanes hold coordinates. A row's sum takes the columns in the standard order; a column's takes the
// tile's rows in sequence.
template <class T>
void add_in_coordinate_lanes(const BackwardTile<T>& tile);

// Where add_in_quads keeps one side's sums. It is all zeros if they are not wanted.
template <class T>
struct QuadSide {
  T* fields;
  // The task's stack for add_pairwise, which takes each run, and how many it has taken.
  Vec<T>* stack;
  int64_t level_vectors, earlier_runs;
  // Whether this tile is the task's last for these sums, and sets the totals.
  bool completes;
  DenseRows<std::byte> totals;
};

// Lanes hold coordinates. Each side's sums take the other's points in the standard order, where a
// run is its quads and then its rare pairs.
template <class T>
void add_in_quads(const BackwardTile<T>& tile, const QuadSide<T> (&sides)[2]);

// Lanes hold columns. For each kLaneRunColumns a row has kBlock sums, each of every kBlock-th
// column in sequence. They are folded in half until one is left, and those are added pairwise. A
// column's sum takes the tile's rows in sequence.
template <class T>
void add_in_pair_lanes(const BackwardTile<T>& tile);

}  // namespace gradkit::GRADKIT_ISA
