// How a metric covers a tile and reads its columns, with a point in each lane.
#pragma once

#include "ops/pairs/forward/tile.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
inline constexpr int64_t kStrip = kStripVectors * kLanes<T>;

// A source of columns gives kStep coordinates of each of `vectors` vectors of points at a time.
template <class T, int vectors>
class PackedColumns {
 public:
  static constexpr int kVectors = vectors, kStep = 1;

  PackedColumns(const ForwardTile<T>& tile, int64_t column)
      : next_(tile.column_points.at(0, column)), pitch_(tile.column_points.pitch) {}

  GRADKIT_INLINE void read_next(Vec<T> (&values)[kVectors][kStep]) {
    unroll<kVectors>([&](auto v) GRADKIT_INLINE_LAMBDA { values[v][0] = as_vectors(next_)[v]; });
    next_ += pitch_;
  }

 private:
  T* next_;
  int64_t pitch_;
};

template <class T>
class UnpackedColumns {
 public:
  static constexpr int kVectors = kStripVectors, kStep = 16 / sizeof(T);

  UnpackedColumns(const ForwardTile<T>& tile, int64_t column)
      : next_(tile.unpacked_columns.row(column)),
        stride_(tile.unpacked_columns.row_stride),
        ahead_(reinterpret_cast<uintptr_t>(next_) +
               greater<uint64_t>(tile.columns * static_cast<uint64_t>(stride_),
                                 kUnpackedPrefetchBytes)) {}

  GRADKIT_INLINE void read_next(Vec<T> (&values)[kVectors][kStep]) {
    unroll<kVectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
      unroll<kStep>([&](auto i) GRADKIT_INLINE_LAMBDA {
        values[v][i] = bit_cast<Vec<T>>(
            read_pieces<kVectorBytes, 16>(next_ + (v * kLanes<T> + i) * stride_, kStep * stride_));
      });
      transpose_groups(values[v]);
    });
    next_ += 16;
    // As many bytes as were read, which keeps pace with points that lie end to end.
    unroll<kStrip<T> * 16 / kLineBytes>([&](auto) GRADKIT_INLINE_LAMBDA {
      prefetch_to_l2(reinterpret_cast<const void*>(ahead_));
      ahead_ += kLineBytes;
    });
  }

 private:
  const std::byte* next_;
  int64_t stride_;
  uintptr_t ahead_;
};

// The rows from `row` on, in groups of `rows` and then of smaller(rows), for for_each_group.
template <int rows, int vectors, auto smaller, class T, class Body>
GRADKIT_INLINE void for_groups_from(const ForwardTile<T>& tile, int64_t row, int64_t column,
                                    int64_t end, const Body& body) {
  const int64_t strips_end = end - end % (vectors * kLanes<T>);
  for (; row + rows <= tile.rows; row += rows) {
    tile.ahead->step();
    body(Constant<rows>{}, Constant<vectors>{}, row, column, strips_end);
    if (strips_end < end) body(Constant<rows>{}, Constant<1>{}, row, strips_end, end);
  }
  if constexpr (rows > 1)
    for_groups_from<smaller(rows), vectors, smaller>(tile, row, column, end, body);
}

// Covers a tile of packed columns with calls of body(rows, vectors, row, column, end). Each is for
// a group of rows, and for the strips of `vectors` vectors from `column` to `end`.
template <int rows, int vectors, auto smaller = fewer_rows, class T, class Body>
GRADKIT_INLINE void for_each_group(const ForwardTile<T>& tile, const Body& body) {
  const int64_t columns = round_up(tile.columns, kLanes<T>);
  const int64_t resident =
      round_up(kResidentColumnBytes / kItemBytes<T> / greater<int64_t>(tile.coordinates, 1),
               vectors * kLanes<T>);
  tile.ahead->spread_over(ceil_div(columns, resident) * ceil_div(tile.rows, rows));
  for (int64_t column = 0; column < columns; column += resident)
    for_groups_from<rows, vectors, smaller>(tile, 0, column, lesser(columns, column + resident),
                                            body);
}

}  // namespace gradkit::GRADKIT_ISA
