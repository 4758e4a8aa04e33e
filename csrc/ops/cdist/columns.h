// How the forward reads a tile's columns, with a point in each lane.
#pragma once

#include "ops/cdist/forward_tile.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {

// How many columns stay in L1 while the rows pass over them, in whole strips.
template <class T>
int64_t resident_columns(const ForwardTile<T>& tile, int64_t strip) {
  constexpr int64_t kResidentBytes = 16 << 10;
  return round_up(kResidentBytes / kItemBytes<T> / greater<int64_t>(tile.coordinates, 1), strip);
}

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
               greater<uint64_t>(kStrip<T> * static_cast<uint64_t>(stride_), kPrefetchBytes)) {}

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
  static constexpr uint64_t kPrefetchBytes = 8192;

  const std::byte* next_;
  int64_t stride_;
  uintptr_t ahead_;
};

}  // namespace gradkit::GRADKIT_ISA
