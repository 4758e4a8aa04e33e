#include "ops/pairs/forward/columns.h"
#include "ops/pairs/sinks/nearest/row_scan.h"
#include "ops/pairs/sinks/nearest/screen.h"
#include "simd/isa/short_products.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// With a panel's squares up to this, no bound overflows.
template <class T>
constexpr T kLargestSquare = T(sizeof(T) == 4 ? 0x1p100 : 0x1p990);

// Above the square of whatever a metric may measure for a true square, and the other way round.
template <class T>
T loosened(T square) {
  return square * (1 + 1024 * kRoundoff<T>)+TwoNorm::kLowestSum<T>;
}

// What takes a panel of this square to kScreenedLength. One that is too short to scale becomes
// zero, which `loosened` has room for.
template <class V>
V scale_for(V square) {
  using T = LaneOf<V>;
  return keep_if(square >= TwoNorm::kLowestSum<T> * T(0x1p-30), T(kScreenedLength) / sqrt(square));
}

template <class V>
V unit_of(V scale) {
  return keep_if(scale > 0, 1 / scale);
}

// Two scaled coordinates, rounded, in the low 32 bits of each lane.
template <class V>
GRADKIT_INLINE V as_shorts(V first, V second, V scale) {
  using T = LaneOf<V>;
  const V rounder = splat(T(1.5) * T(uint64_t{1} << Format<T>::kFractionBits));
  return bit_cast<V>((bits_of(fma(first, scale, rounder)) & 0xFFFF) |
                     (bits_of(fma(second, scale, rounder)) & 0xFFFF) << 16);
}

// The low 32 bits of each lane, as a signed integer.
template <class T>
GRADKIT_INLINE Vec<T> from_words(Vec<int32_t> words) {
  if constexpr (sizeof(T) == 4) {
    return __builtin_convertvector(words, Vec<T>);
  } else {
    constexpr T kOffset = 0x1p52 + 0x1p31;
    return bit_cast<Vec<T>>(bit_cast<Bits<T>>(words) ^ bit_cast<uint64_t>(kOffset)) - kOffset;
  }
}

// What turns a panel's products into its share of the bounds. The rows' units hold the factor of
// -2.
template <class T>
struct Scaling {
  const T *row_units, *column_units, *column_terms;
};

template <int rows, int vectors, class T>
[[gnu::noinline]] void add_products(const ForwardTile<T>& tile, const Scaling<T>& scaling,
                                    int64_t row, int64_t column, int64_t end) {
  using V = Vec<T>;
  using Words = Vec<int32_t>;
  const Matrix<T> a{tile.row_points.at(row), kProductRowPitch};
  const int64_t width = tile.coordinates;
  for (; column < end; column += vectors * kLanes<T>) {
    Words sums[rows * vectors] = {};
    PackedColumns<T, vectors> columns(tile, column);
    for (int64_t m = 0; m < width; ++m) {
      V b[vectors][1];
      columns.read_next(b);
      unroll<rows>([&](auto r) GRADKIT_INLINE_LAMBDA {
        const auto both = bit_cast<Words>(splat(read<typename Format<T>::Signed>(a.at(r, m))));
        unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
          sums[r * vectors + v] += short_products(both, bit_cast<Words>(b[v][0]));
          in_register(sums[r * vectors + v]);
        });
      });
    }
    const DenseRows<std::byte> results{result_at(tile, row, column), tile.results.row_stride};
    const bool continues = tile.panel > 0;
    const T* row_units = scaling.row_units + row;
    unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
      const V units = read<V>(scaling.column_units + column + v * kLanes<T>),
              terms = read<V>(scaling.column_terms + column + v * kLanes<T>);
      unroll<rows>([&](auto r) GRADKIT_INLINE_LAMBDA {
        std::byte* result = results.row(r) + v * kVectorBytes;
        const V bound = fma(from_words<T>(sums[r * vectors + v]) * row_units[r], units, terms);
        write(result, continues ? bound + read<V>(result) : bound);
      });
    });
  }
}

}  // namespace

template <class T>
Wanted ProductScreen<T>::run(const ForwardTile<T>& tile, Range rows, Range columns,
                             const NearestLists<T>& lists) {
  if (tiles_to_skip_ > 0) {
    --tiles_to_skip_;
    return Wanted::kAll;
  }
  const Wanted wanted =
      bound_pairs(tile, rows, columns) ? mark(tile, rows, columns, lists) : Wanted::kAll;
  tiles_to_skip_ = rest_ = wanted == Wanted::kAll ? lesser(2 * rest_ + 1, kMostRestedTiles) : 0;
  return wanted;
}

// Returns false if a point is not finite, or too far from the centre.
template <class T>
bool ProductScreen<T>::bound_pairs(ForwardTile<T> tile, Range rows, Range columns) {
  PrefetchQueue nothing_ahead;
  tile.ahead = &nothing_ahead;
  tile.row_points = {buffer(work_.centred[kRows]), kProductRowPitch};
  tile.column_points.values = buffer(work_.centred[kColumns]);
  const Scaling<T> scaling{buffer(work_.units[kRows]), buffer(work_.units[kColumns]),
                           buffer(work_.own_terms[kColumns])};
  const int64_t panels = work_.panels.pieces();
  largest_square_ = 0;
  for (tile.panel = 0; tile.panel < panels; ++tile.panel) {
    tile.coordinates = work_.panels[tile.panel].count;
    if (panels > 1 || centred_.first != columns.first || centred_.count != columns.count)
      centre_columns(tile, columns);
    largest_square_ += panel_square_;
    if (!(panel_square_ <= kLargestSquare<T>) || !centre_rows(tile, rows)) return false;
    tile.coordinates = ceil_div(tile.coordinates, 2);
    for_each_group<kProductRows, kProductVectors, power_of_two_below>(
        tile, [&](auto count, auto vectors, int64_t row, int64_t column, int64_t end) {
          add_products<count, vectors>(tile, scaling, row, column, end);
        });
  }
  return true;
}

template <class T>
void ProductScreen<T>::centre_columns(const ForwardTile<T>& tile, Range columns) {
  using V = Vec<T>;
  centred_ = columns;
  batch_.load_points(launch_, kColumns, columns, work_.panels[tile.panel], Layout::kPointColumns,
                     tile.column_points);
  const int64_t vectors = ceil_div(columns.count, kLanes<T>);
  T* centre = buffer(work_.centre);
  V* squares = as_vectors(buffer(work_.own_terms[kColumns]));
  for (int64_t v = 0; v < vectors; ++v) squares[v] = V{};
  for (int64_t m = 0; m < tile.coordinates; ++m) {
    V* values = as_vectors(tile.column_points.at(m));
    V sum{};
    for (int64_t v = 0; v < vectors; ++v) sum += values[v];
    const T mean = centre[m] = sum_of_lanes(sum) / T(columns.count);
    for (int64_t v = 0; v < vectors; ++v) {
      const V centred = values[v] - mean;
      values[v] = centred;
      squares[v] = fma(centred, centred, squares[v]);
    }
  }
  for (int64_t m = tile.coordinates; m % kBlock != 0; ++m) centre[m] = 0;
  V largest{};
  for (int64_t v = 0; v < vectors; ++v) {
    const V square = keep_if(first_lanes<T>(columns.count - v * kLanes<T>), squares[v]);
    largest = max(square == square ? square : splat(kInfinite<T>), largest);
    squares[v] = square * (1 - margin_);
    const V scale = scale_for(square);
    as_vectors(buffer(work_.units[kColumns]))[v] = unit_of(scale);
    const auto values = [&](int64_t m) -> V& { return as_vectors(tile.column_points.at(m))[v]; };
    for (int64_t m = 0, half = ceil_div(tile.coordinates, 2); m < half; ++m)
      values(m) = as_shorts(values(m), half + m < tile.coordinates ? values(half + m) : V{}, scale);
  }
  panel_square_ = -least_lane(-largest);
}

// Coordinate m shares a word with the one half the panel further on, which needs no shuffle.
template <class T>
bool ProductScreen<T>::centre_rows(const ForwardTile<T>& tile, Range rows) const {
  using V = Vec<T>;
  batch_.load_points(launch_, kRows, rows, work_.panels[tile.panel], Layout::kPointRows,
                     tile.row_points);
  const V* centre = as_vectors(buffer(work_.centre));
  T *squares = buffer(work_.own_terms[kRows]), *units = buffer(work_.units[kRows]);
  const int64_t vectors = ceil_div(tile.coordinates, kLanes<T>);
  bool in_range = true;
  for (int64_t row = 0; row < rows.count; ++row) {
    V* values = as_vectors(tile.row_points.at(row));
    V sums{};
    for (int64_t v = 0; v < vectors; ++v) {
      const V centred = values[v] - centre[v];
      sums = fma(centred, centred, sums);
      values[v] = centred;
    }
    const T square = sum_of_lanes(sums);
    in_range &= square <= kLargestSquare<T>;
    squares[row] = tile.panel > 0 ? squares[row] + square : square;
    units[row] = square;
  }
  for (int64_t row = 0; row < rows.count; row += kLanes<T>) {
    const V scales = scale_for(read<V>(units + row));
    write(units + row, unit_of(scales) * -2);
    for (int64_t i = 0; i < lesser<int64_t>(kLanes<T>, rows.count - row); ++i) {
      T* values = tile.row_points.at(row + i);
      for (int64_t m = 0, half = ceil_div(tile.coordinates, 2); m < half; m += kLanes<T>)
        write(values + m,
              as_shorts(read<V>(values + m), read<V>(values + half + m), splat(scales[i])));
    }
  }
  return in_range;
}

template <class T>
Wanted ProductScreen<T>::mark(const ForwardTile<T>& tile, Range rows, Range columns,
                              const NearestLists<T>& lists) {
  using V = Vec<T>;
  const auto row_at = [&](int64_t row) { return reinterpret_cast<T*>(tile.results.row(row)); };
  // Each row's square gives way to the limit on its bounds.
  T* limits = buffer(work_.own_terms[kRows]);
  bool* marked = marked_rows();
  bool any_candidate = false;
  for (int64_t row = 0; row < rows.count; ++row) {
    T* bounds = row_at(row);
    pad_with_nan(bounds, columns.count);
    const int64_t self = rows.first + row - columns.first;
    if (work_.excludes_self && self >= 0 && self < columns.count) bounds[self] = kNan<T>;
    const T square = limits[row], own_term = (1 - margin_) * square;
    const T worst = lists[rows.first + row].worst();
    T limit = loosened(work_.norm == Norm::kSquared ? worst : worst * worst) - own_term;
    if (limit != limit) limit = kInfinite<T>;
    const RowMinima<T> minima(bounds, columns.count);
    marked[row] = minima.any_within(limit);
    if (marked[row]) {
      any_candidate = true;
      // The tile's own k nearest are no further apart than this.
      const T nearby =
          minima.tightened(limit, work_.k) + own_term + 2 * margin_ * (square + largest_square_);
      limit = lesser(limit, loosened(loosened(nearby)) - own_term);
    }
    limits[row] = limit;
  }
  if (!any_candidate) return Wanted::kNone;

  Mask<T> counts{};
  for (int64_t row = 0; row < rows.count; ++row) {
    if (!marked[row]) continue;
    V* bounds = as_vectors(row_at(row));
    const T limit = limits[row];
    for (int64_t v = 0, vectors = ceil_div(columns.count, kLanes<T>); v < vectors; ++v) {
      const Mask<T> candidates = bounds[v] <= limit;
      counts -= candidates;
      bounds[v] = candidates ? splat<T>(kRedoMark) : splat(kInfinite<T>);
    }
  }
  const bool few = sum_of_lanes(counts) * kPairsPerCandidate <= rows.count * columns.count;
  return few ? Wanted::kMarked : Wanted::kAll;
}

template class ProductScreen<float>;
template class ProductScreen<double>;

}  // namespace gradkit::GRADKIT_ISA
