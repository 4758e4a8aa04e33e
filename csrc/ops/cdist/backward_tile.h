// One tile of the backward, as the driver hands it to the wide or the narrow arithmetic.
#pragma once

#include "ops/cdist/tiles.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
struct BackwardTile {
  Norm norm;
  T p;
  int64_t rows, columns, coordinates;
  // Zero-padded. The columns' points lie in rows if wide and in columns if narrow.
  Matrix<T> points[2];
  // Laid out like the points; null if not wanted. The rows' are set, and the columns' added to.
  Matrix<T> sums[2];
  DenseRows<const std::byte> grad, distances;
  // kPairPlanes matrices of a value for each pair. The last two may be `grad` and `distances`.
  Matrix<T> planes;
  int64_t plane_values;
  // Whether a difference may be NaN. Known only for terms that need plain differences.
  bool has_non_finite;
  PrefetchQueue* ahead;
};

// Lanes hold coordinates. A row's sum takes the columns in the standard order; a column's takes the
// tile's rows in sequence.
template <class T>
void add_wide_tile(const BackwardTile<T>& tile);

// Lanes hold columns. A row has kBlock sums, each of every kBlock-th column in sequence, which are
// then folded in half until one is left. A column's sum takes the tile's rows in sequence.
template <class T>
void add_narrow_tile(const BackwardTile<T>& tile);

}  // namespace gradkit::GRADKIT_ISA
