// Finding a tile's points and pairs in the caller's tensors, and copying them in and out.
#pragma once

#include "ops/pairs/problem.h"
#include "simd/fixed_power.h"
#include "simd/lanes.h"
#include "simd/pack.h"
#include "simd/prefetch_queue.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

using namespace pairs;

// Calls first(i) and then second(i) for each i below n. With registers to spare, a few of the first
// go together: subtractions that alternate with their FMAs leave Zen's units idle a sixth of the
// time.
template <int n, class First, class Second>
GRADKIT_INLINE void in_batches(const First& first, const Second& second) {
  constexpr int kBatch = kRegisters > 16 && n % 4 == 0 ? 4 : 1;
  unroll<n / kBatch>([&](auto batch) GRADKIT_INLINE_LAMBDA {
    unroll<kBatch>([&](auto i) GRADKIT_INLINE_LAMBDA { first(Constant<batch * kBatch + i>{}); });
    unroll<kBatch>([&](auto i) GRADKIT_INLINE_LAMBDA { second(Constant<batch * kBatch + i>{}); });
  });
}

template <class T>
inline constexpr int kBlockVectors = kBlock / kLanes<T>;

// Adds the second half of the block's lanes to the first, until one is left.
template <class V, int vectors>
GRADKIT_INLINE LaneOf<V> fold_lanes(V (&block)[vectors]) {
  constexpr int kWidth = kLanes<LaneOf<V>>;
  unroll<__builtin_ctz(kBlock)>([&](auto halvings) GRADKIT_INLINE_LAMBDA {
    constexpr int kHalf = kBlock / 2 >> halvings;
    unroll<kHalf / kWidth>([&](auto v)
                               GRADKIT_INLINE_LAMBDA { block[v] += block[v + kHalf / kWidth]; });
    if constexpr (kHalf < kWidth) block[0] += shuffle<partner_lane<kHalf>>(block[0], block[0]);
  });
  return block[0][0];
}

inline constexpr int kPassDepth = pairwise_depth(kPassLength / kRunLength);

template <class T>
inline constexpr DType kDTypeOf = sizeof(T) == 8 ? DType::kFloat64 : DType::kFloat32;

template <class T>
inline constexpr T kRoundoff = T(1) / T(uint64_t{2} << Format<T>::kFractionBits);

template <class T>
GRADKIT_INLINE T* buffer_in(const Launch& launch, Buffer buffer, int thread = 0) {
  return reinterpret_cast<T*>(launch.scratch + buffer.offset + thread * buffer.thread_stride);
}

template <class T>
GRADKIT_INLINE Vec<T>* as_vectors(T* values) {
  return reinterpret_cast<Vec<T>*>(values);
}

// What a call at Norm::kTabled raises its differences with.
inline FixedPower power_for(const Problem& problem, bool backward) {
  if (problem.norm != Norm::kTabled) return {};
  return FixedPower(backward ? problem.p - 1 : problem.p);
}

// A tile in the scratch.
template <class T>
struct Matrix {
  T* values;
  int64_t pitch;

  GRADKIT_INLINE T* at(int64_t row, int64_t column = 0) const {
    return values + row * pitch + column;
  }
};

// Compute-type values with dense rows, in the scratch or in a caller's tensor.
template <class Byte>
struct DenseRows {
  Byte* data = nullptr;
  int64_t row_stride = 0;

  GRADKIT_INLINE Byte* row(int64_t index) const { return data + index * row_stride; }
};

template <class Byte, class T>
DenseRows<Byte> dense_rows(Matrix<T> matrix) {
  return {reinterpret_cast<Byte*>(matrix.values), matrix.pitch * kItemBytes<T>};
}

// Calls visit(stretch, its place in the range) for the stretches that make up a range of a nest.
template <class Visit>
GRADKIT_INLINE void for_each_stretch(const Nest& nest, Range range, const Visit& visit) {
  for (int64_t done = 0; done < range.count;) {
    const Nest::Stretch stretch = nest.stretch_at(range.first + done, range.end());
    visit(stretch, done);
    done += stretch.axis.size;
  }
}

// Whether a tile gives each point a row or a column.
enum class Layout { kPointRows, kPointColumns };

// One batch of a problem. Each visitor gets a stretch of a tile that has plain strides: its byte
// offset in the tensor, its block, and its first row and column in the tile.
class Batch {
 public:
  Batch(const Problem& problem, int64_t index)
      : problem_(problem),
        starts_{problem.sides[kRows].batches.offsets_at(index),
                problem.sides[kColumns].batches.offsets_at(index)} {}

  template <class Visit>
  void visit_points(int side, Operand operand, Range points, Range coordinates, Layout layout,
                    Visit&& visit) const {
    const int64_t step = problem_.sides[side].coordinate_strides[operand];
    for_each_stretch(
        problem_.sides[side].points, points, [&](const Nest::Stretch& stretch, int64_t place) {
          const int64_t offset =
              starts_[side][operand] + stretch.start[operand] + coordinates.first * step;
          const int64_t stride = stretch.axis.strides[operand];
          if (layout == Layout::kPointRows) {
            visit(offset,
                  Block{dtype_of(operand), stretch.axis.size, coordinates.count, stride, step},
                  place, 0);
          } else {
            visit(offset,
                  Block{dtype_of(operand), coordinates.count, stretch.axis.size, step, stride}, 0,
                  place);
          }
        });
  }

  template <class Visit>
  void visit_pairs(Operand operand, Range rows, Range columns, Visit&& visit) const {
    const DType dtype = dtype_of(operand);
    const int64_t start = starts_[kRows][operand] + starts_[kColumns][operand];
    for_each_stretch(
        problem_.sides[kRows].points, rows, [&](const Nest::Stretch& down, int64_t row) {
          for_each_stretch(problem_.sides[kColumns].points, columns,
                           [&](const Nest::Stretch& across, int64_t column) {
                             visit(start + down.start[operand] + across.start[operand],
                                   Block{dtype, down.axis.size, across.axis.size,
                                         down.axis.strides[operand], across.axis.strides[operand]},
                                   row, column);
                           });
        });
  }

  // Packs points, and zeroes what is left of each row's last block.
  template <class T>
  void load_points(const Launch& launch, int side, Range points, Range coordinates, Layout layout,
                   Matrix<T> tile) const {
    const bool in_rows = layout == Layout::kPointRows;
    zero_last_blocks(tile, (in_rows ? points : coordinates).count,
                     (in_rows ? coordinates : points).count);
    const std::byte* data = launch.inputs[problem_.sides[side].input];
    visit_points(side, kPoint, points, coordinates, layout,
                 [&](int64_t offset, const Block& block, int64_t row, int64_t column) {
                   pack(data + offset, block, tile.at(row, column), tile.pitch);
                 });
  }

  template <class T>
  void load_pairs(const std::byte* data, Operand operand, Range rows, Range columns,
                  Matrix<T> tile) const {
    visit_pairs(operand, rows, columns,
                [&](int64_t offset, const Block& block, int64_t row, int64_t column) {
                  pack(data + offset, block, tile.at(row, column), tile.pitch);
                });
  }

  // The pairs where they lie, if they are dense rows of T. Otherwise null.
  template <class T, class Byte>
  GRADKIT_INLINE DenseRows<Byte> pairs_in_place(Byte* data, Operand operand, Range rows,
                                                Range columns) const {
    const Nest::Stretch down = problem_.sides[kRows].points.stretch_at(rows.first, rows.end());
    const Nest::Stretch across =
        problem_.sides[kColumns].points.stretch_at(columns.first, columns.end());
    if (dtype_of(operand) != kDTypeOf<T> || down.axis.size != rows.count ||
        across.axis.size != columns.count ||
        !are_dense<T>(columns.count, across.axis.strides[operand])) {
      return {};
    }
    const int64_t start = starts_[kRows][operand] + starts_[kColumns][operand];
    return {data + (start + down.start[operand] + across.start[operand]),
            down.axis.strides[operand]};
  }

  // The same for points, a row each.
  template <class T, class Byte>
  GRADKIT_INLINE DenseRows<Byte> points_in_place(Byte* data, int side, Operand operand,
                                                 Range points, Range coordinates) const {
    const Nest::Stretch stretch =
        problem_.sides[side].points.stretch_at(points.first, points.end());
    const int64_t step = problem_.sides[side].coordinate_strides[operand];
    if (problem_.dtype != kDTypeOf<T> || stretch.axis.size != points.count ||
        !are_dense<T>(coordinates.count, step))
      return {};
    return {data + (starts_[side][operand] + stretch.start[operand] + coordinates.first * step),
            stretch.axis.strides[operand]};
  }

  void prefetch_points(PrefetchQueue& queue, const std::byte* data, int side, Operand operand,
                       Range points, Range coordinates) const {
    visit_points(side, operand, points, coordinates, Layout::kPointRows,
                 [&](int64_t offset, const Block& block, int64_t, int64_t) {
                   queue.add(data + offset, block);
                 });
  }

  void prefetch_pairs(PrefetchQueue& queue, const std::byte* data, Operand operand, Range rows,
                      Range columns) const {
    visit_pairs(operand, rows, columns, [&](int64_t offset, const Block& block, int64_t, int64_t) {
      queue.add(data + offset, block);
    });
  }

 private:
  DType dtype_of(Operand operand) const {
    return operand == kDistance ? problem_.distance_dtype : problem_.dtype;
  }

  template <class T>
  static bool are_dense(int64_t values, int64_t stride) {
    return stride == kItemBytes<T> || values == 1;
  }

  template <class T>
  static void zero_last_blocks(Matrix<T> tile, int64_t rows, int64_t columns) {
    if (columns % kBlock == 0) return;
    for (int64_t row = 0; row < rows; ++row) {
      Vec<T>* block = as_vectors(tile.at(row, columns / kBlock * kBlock));
      unroll<kBlock / kLanes<T>>([&](auto i) GRADKIT_INLINE_LAMBDA { block[i] = Vec<T>{}; });
    }
  }

  const Problem& problem_;
  Offsets starts_[2];
};

// A tile's number along each side.
struct TileIndex {
  int64_t of[2];
};

// The tiles of one task. They are taken a column at a time, which keeps its points packed.
struct TaskTiles {
  Range of[2];

  TaskTiles(const Problem& problem, int64_t task) {
    const Pieces &down = problem.sides[kRows].tasks, &across = problem.sides[kColumns].tasks;
    of[kRows] = down[task % down.pieces()];
    of[kColumns] = across[task / down.pieces()];
  }

  Range points(const Problem& problem, int side) const {
    const Pieces& tiles = problem.sides[side].tiles;
    return Range{of[side].first * tiles.size, of[side].count * tiles.size}.within({0, tiles.count});
  }

  TileIndex first() const { return {{of[kRows].first, of[kColumns].first}}; }
  bool holds(TileIndex tile) const { return tile.of[kColumns] < of[kColumns].end(); }
  bool starts_column(TileIndex tile) const { return tile.of[kRows] == of[kRows].first; }

  TileIndex after(TileIndex tile) const {
    if (++tile.of[kRows] == of[kRows].end()) tile = {{of[kRows].first, tile.of[kColumns] + 1}};
    return tile;
  }
};

inline int64_t tasks_per_unit(const Problem& problem) {
  return problem.sides[kRows].tasks.pieces() * problem.sides[kColumns].tasks.pieces();
}

}  // namespace gradkit::GRADKIT_ISA
