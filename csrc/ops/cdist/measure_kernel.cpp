// Each lane holds one pair and adds its coordinates in the standard order, so no sum crosses lanes.
#include "ops/cdist/forward_tile.h"
#include "simd/pairwise.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Stands in for a distance that has to be redone. No real one is negative.
constexpr int kRedoMark = -1;
// The columns that stay in L1 while the rows pass over them.
constexpr int64_t kResidentBytes = 16 << 10;
// More rows than this repay the packing of the columns.
constexpr int64_t kMostUnpackedRows = 3;

template <class T>
constexpr int64_t kStrip = kStripVectors * kLanes<T>;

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

// Folds the panel into `values`, for the pairs from (row, column). After the last panel they are
// the totals.
template <class Norm, class Columns, bool scaled = false, class T, int count>
GRADKIT_INLINE void fold(const ForwardTile<T>& tile, int64_t row, int64_t column,
                         Vec<T> (&values)[count]) {
  using V = Vec<T>;
  constexpr int kVectors = Columns::kVectors;
  const Powers<T> powers = tile.powers;
  const int64_t row_pitch = tile.row_points.pitch, width = tile.coordinates;
  const T* a = tile.row_points.at(row);
  const V scale = scaled ? *as_vectors(tile.scales.at(row, column)) : V{};
  Columns columns(tile, column);
  V runs[kPassDepth * count];
  for (int64_t run = 0, m = 0;; ++run) {
    unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA { values[i] = V{}; });
    for (const int64_t end = Norm::kIsSum ? lesser(width, m + kRunLength) : width; m < end;
         m += Columns::kStep) {
      V b[kVectors][Columns::kStep];
      columns.read_next(b);
      unroll<Columns::kStep>([&](auto k) GRADKIT_INLINE_LAMBDA {
        V d[count];
        in_batches<count>(
            [&](auto i) GRADKIT_INLINE_LAMBDA {
              d[i] = b[i % kVectors][k] - a[i / kVectors * row_pitch + m + k];
              if constexpr (scaled) d[i] /= scale;
            },
            [&](auto i) GRADKIT_INLINE_LAMBDA {
              if constexpr (!Norm::kInterleaves) values[i] = Norm::add(values[i], d[i], powers);
            });
        if constexpr (Norm::kInterleaves) Norm::add(values, d, powers);
      });
    }
    if (width <= kRunLength || !Norm::kIsSum) break;
    add_pairwise(values, run, m == width, runs);
    if (m == width) break;
  }
  if (tile.panel == 0 && tile.last_panel) return;
  unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA {
    values[i] = join_panels<Norm>(
        tile, values[i], as_vectors(tile.stack.at(row + i / kVectors, column)) + i % kVectors);
  });
}

// The pairs of `rows` rows and a whole number of strips. Returns whether it marked any.
template <class Norm, int rows, class Columns, class T>
[[gnu::noinline]] bool measure(const ForwardTile<T>& tile, int64_t row, int64_t column,
                               int64_t end) {
  constexpr int kVectors = Columns::kVectors;
  const DenseRows<std::byte> results = tile.results;
  Mask<T> marked{};
  for (; column < end; column += kVectors * kLanes<T>) {
    Vec<T> values[rows * kVectors];
    fold<Norm, Columns>(tile, row, column, values);
    if (!tile.last_panel) continue;
    unroll<rows * kVectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
      Vec<T> distance = Norm::finish(values[i], tile.powers);
      if constexpr (Norm::kMayLeaveRange) {
        const Mask<T> unsafe = Norm::left_range(values[i]);
        marked |= unsafe;
        distance = unsafe ? splat<T>(kRedoMark) : distance;
      }
      write(results.row(row + i / kVectors) + column * kItemBytes<T> + i % kVectors * kVectorBytes,
            distance);
    });
  }
  return any(marked);
}

// The rows from `row` on, in groups of `rows` and then in smaller ones.
template <class Norm, int rows, class T>
bool measure_packed(const ForwardTile<T>& tile, int64_t row, int64_t column, int64_t end) {
  const int64_t strips_end = end / kStrip<T> * kStrip<T>;
  bool marked = false;
  for (; row + rows <= tile.rows; row += rows) {
    tile.ahead->step();
    marked |= measure<Norm, rows, PackedColumns<T, kStripVectors>>(tile, row, column, strips_end);
    if (strips_end < end)
      marked |= measure<Norm, rows, PackedColumns<T, 1>>(tile, row, strips_end, end);
  }
  if constexpr (rows > 1) marked |= measure_packed<Norm, fewer_rows(rows)>(tile, row, column, end);
  return marked;
}

template <class Norm, class T>
bool measure_all(const ForwardTile<T>& tile) {
  constexpr int kTogether = Norm::kRowsAtOnce;
  bool marked = false;
  if constexpr (kTogether == kCheapRows) {
    if (tile.unpacked_columns.data) {
      for (int64_t row = 0; row < tile.rows; ++row)
        marked |= measure<Norm, 1, UnpackedColumns<T>>(tile, row, 0, tile.columns);
      return marked;
    }
  }
  const int64_t columns = round_up(tile.columns, kLanes<T>);
  const int64_t resident =
      round_up(kResidentBytes / kItemBytes<T> / greater<int64_t>(tile.coordinates, 1), kStrip<T>);
  tile.ahead->spread_over(ceil_div(columns, resident) * ceil_div(tile.rows, kTogether));
  for (int64_t column = 0; column < columns; column += resident) {
    marked |= measure_packed<Norm, kTogether>(tile, 0, column, lesser(columns, column + resident));
  }
  return marked;
}

// For each vector of results that has a mark, folds the panel. After the last, replaces the marked
// results by revise(total, the pairs' place in the scales). Returns whether a mark is left.
template <class Norm, bool scaled, class T, class Revise>
bool revise_marked(const ForwardTile<T>& tile, const Revise& revise) {
  Mask<T> left{};
  for (int64_t row = 0; row < tile.rows; ++row) {
    std::byte* results = tile.results.row(row);
    for (int64_t column = 0, end = tile.columns; column < end;
         column += kLanes<T>, results += kVectorBytes) {
      const auto old = read<Vec<T>>(results);
      if (!any(old < 0)) continue;
      Vec<T> total[1];
      fold<Norm, PackedColumns<T, 1>, scaled>(tile, row, column, total);
      if (!tile.last_panel) continue;
      const Vec<T> revised = revise(total[0], *as_vectors(tile.scales.at(row, column)));
      write(results, old < 0 ? revised : old);
      left |= (old < 0) & (revised < 0);
    }
  }
  return any(left);
}

}  // namespace

template <class T>
bool prefers_unpacked_columns(const ForwardTile<T>& tile) {
  const int together = with_norm<T>(tile.norm, []<class Norm>(Norm) { return Norm::kRowsAtOnce; });
  return together == kCheapRows && tile.rows <= kMostUnpackedRows &&
         tile.columns % kStrip<T> == 0 && tile.coordinates % UnpackedColumns<T>::kStep == 0;
}

template <class T>
bool measure_pairs(const ForwardTile<T>& tile) {
  return with_norm<T>(tile.norm, [&]<class Norm>(Norm) { return measure_all<Norm>(tile); });
}

template <class T>
bool find_scales(const ForwardTile<T>& tile) {
  return revise_marked<MaxNorm, false>(tile, [](Vec<T> largest, Vec<T>& scale) {
    scale = largest;
    // For equal points, and for an infinite difference, that is the distance already.
    return ((largest == 0) | (largest > Format<T>::kLargest)) ? largest : splat<T>(kRedoMark);
  });
}

template <class T>
void measure_scaled_pairs(const ForwardTile<T>& tile) {
  revise_marked<AnyNorm, true>(
      tile, [&](Vec<T> sum, Vec<T>& scale) { return scaled_root(scale, sum, tile.powers); });
}

template bool prefers_unpacked_columns(const ForwardTile<float>&);
template bool prefers_unpacked_columns(const ForwardTile<double>&);
template bool measure_pairs(const ForwardTile<float>&);
template bool measure_pairs(const ForwardTile<double>&);
template bool find_scales(const ForwardTile<float>&);
template bool find_scales(const ForwardTile<double>&);
template void measure_scaled_pairs(const ForwardTile<float>&);
template void measure_scaled_pairs(const ForwardTile<double>&);

}  // namespace gradkit::GRADKIT_ISA
