// Each lane holds one pair and adds its coordinates in the standard order, so no sum crosses lanes.
#include "ops/pairs/forward/columns.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Costly arithmetic dwarfs the packing.
template <class Norm>
constexpr bool kTakesUnpackedColumns = kFillsRegisters && Norm::kCost == Cost::kCheap;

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
  const auto add = [&](int64_t m) GRADKIT_INLINE_LAMBDA {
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
  };
  sum_in_runs<Norm::kIsSum ? kRunLength : kPassLength, Columns::kStep>(width, values, add);
  join_group_panels<Norm, kVectors>(tile, row, column, values);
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

template <class Norm, class T>
bool measure_all(const ForwardTile<T>& tile) {
  bool marked = false;
  if constexpr (kTakesUnpackedColumns<Norm>) {
    if (tile.unpacked_columns.data) {
      for (int64_t row = 0; row < tile.rows; ++row)
        marked |= measure<Norm, 1, UnpackedColumns<T>>(tile, row, 0, tile.columns);
      return marked;
    }
  }
  for_each_group<rows_at_once(Norm::kCost), kStripVectors>(
      tile, [&](auto rows, auto vectors, int64_t row, int64_t column, int64_t end) {
        marked |= measure<Norm, rows, PackedColumns<T, vectors>>(tile, row, column, end);
      });
  return marked;
}

// For each vector of results that has a mark, folds the panel. After the last, replaces the marked
// results by revise(total, the pairs' place in the scales). Returns whether a mark is left.
template <class Norm, bool scaled, class T, class Revise>
bool revise_marked(const ForwardTile<T>& tile, const Revise& revise) {
  Mask<T> left{};
  for (int64_t row = 0; row < tile.rows; ++row) {
    if (tile.skips(row)) continue;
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
  const bool takes_them =
      with_norm<T>(tile.norm, []<class Norm>(Norm) { return kTakesUnpackedColumns<Norm>; });
  return takes_them && tile.rows <= kMostUnpackedRows && tile.columns % kStrip<T> == 0 &&
         tile.coordinates % UnpackedColumns<T>::kStep == 0;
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
