// One tile of the backward, as the driver hands it to the wide or the narrow arithmetic.
//
// Both take a term at the difference column - row, which the machine code can read straight from
// memory. That is the columns' way round, so the rows' sums are negated when they are stored.
#pragma once

#include "ops/cdist/terms.h"
#include "ops/cdist/tiles.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
struct BackwardTile {
  Norm norm;
  Order<T> order;
  int64_t rows, columns, coordinates;
  // Whole vectors, zero-padded. The columns' points lie in rows if wide and in columns if narrow.
  DenseRows<const std::byte> points[2];
  // Laid out like the points, and null if not wanted. The rows' are set, and the columns' added to.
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
  PrefetchQueue* ahead;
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

// Turns +0 into -0, so that no difference from this value is -0.
template <class V>
GRADKIT_INLINE V plain_subtrahend(V value) {
  return bit_cast<V>(bits_of(value) | sign_bit_of(bit_cast<V>(value == 0)));
}

// Lanes hold coordinates. A row's sum takes the columns in the standard order; a column's takes the
// tile's rows in sequence.
template <class T>
void add_wide_tile(const BackwardTile<T>& tile);

// Lanes hold columns. For each kNarrowRunColumns a row has kBlock sums, each of every kBlock-th
// column in sequence. They are folded in half until one is left, and those are added pairwise. A
// column's sum takes the tile's rows in sequence.
template <class T>
void add_narrow_tile(const BackwardTile<T>& tile);

}  // namespace gradkit::GRADKIT_ISA
