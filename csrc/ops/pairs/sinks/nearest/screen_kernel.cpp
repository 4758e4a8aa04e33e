#include "ops/pairs/forward/columns.h"
#include "ops/pairs/sinks/nearest/row_scan.h"
#include "ops/pairs/sinks/nearest/screen.h"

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

// Adds the panel's products and the columns' terms to the tile, in any order.
template <int rows, int vectors, class T>
[[gnu::noinline]] void add_products(const ForwardTile<T>& tile, const T* column_terms, int64_t row,
                                    int64_t column, int64_t end) {
  using V = Vec<T>;
  const Matrix<T> a{tile.row_points.at(row), kProductRowPitch};
  const int64_t width = tile.coordinates;
  const DenseRows<std::byte> results{tile.results.row(row), tile.results.row_stride};
  const bool continues = tile.panel > 0;
  for (; column < end; column += vectors * kLanes<T>) {
    const auto result = [&](int i) GRADKIT_INLINE_LAMBDA {
      return results.row(i / vectors) + column * kItemBytes<T> + i % vectors * kVectorBytes;
    };
    V sums[rows * vectors];
    unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
      sums[i] = read<V>(column_terms + column + i % vectors * kLanes<T>);
      if (continues) sums[i] += read<V>(result(i));
    });
    PackedColumns<T, vectors> columns(tile, column);
    for (int64_t m = 0; m < width; ++m) {
      V b[vectors][1];
      columns.read_next(b);
      unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
        sums[i] = fma(splat(*a.at(i / vectors, m)), b[i % vectors][0], sums[i]);
      });
    }
    unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA { write(result(i), sums[i]); });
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
  const T* column_terms = buffer(work_.own_terms[kColumns]);
  const int64_t panels = work_.panels.pieces();
  largest_square_ = 0;
  for (tile.panel = 0; tile.panel < panels; ++tile.panel) {
    tile.coordinates = work_.panels[tile.panel].count;
    if (panels > 1 || centred_.first != columns.first || centred_.count != columns.count)
      centre_columns(tile, columns);
    largest_square_ += panel_square_;
    if (!(panel_square_ <= kLargestSquare<T>) || !centre_rows(tile, rows)) return false;
    for_each_group<kProductRows, kProductVectors, power_of_two_below>(
        tile, [&](auto count, auto vectors, int64_t row, int64_t column, int64_t end) {
          add_products<count, vectors>(tile, column_terms, row, column, end);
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
    squares[v] = square * (1 - margin());
  }
  panel_square_ = -least_lane(-largest);
}

// The rows also take the product's factor of -2.
template <class T>
bool ProductScreen<T>::centre_rows(const ForwardTile<T>& tile, Range rows) const {
  using V = Vec<T>;
  batch_.load_points(launch_, kRows, rows, work_.panels[tile.panel], Layout::kPointRows,
                     tile.row_points);
  const V* centre = as_vectors(buffer(work_.centre));
  T* squares = buffer(work_.own_terms[kRows]);
  const int64_t vectors = ceil_div(tile.coordinates, kLanes<T>);
  bool in_range = true;
  for (int64_t row = 0; row < rows.count; ++row) {
    V* values = as_vectors(tile.row_points.at(row));
    V sums{};
    for (int64_t v = 0; v < vectors; ++v) {
      const V centred = values[v] - centre[v];
      sums = fma(centred, centred, sums);
      values[v] = centred * -2;
    }
    const T square = sum_of_lanes(sums);
    in_range &= square <= kLargestSquare<T>;
    squares[row] = tile.panel > 0 ? squares[row] + square : square;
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
  bool any_candidate = false;
  for (int64_t row = 0; row < rows.count; ++row) {
    T* bounds = row_at(row);
    pad_with_nan(bounds, columns.count);
    const int64_t self = rows.first + row - columns.first;
    if (work_.excludes_self && self >= 0 && self < columns.count) bounds[self] = kNan<T>;
    const T square = limits[row], own_term = (1 - margin()) * square;
    const T worst = lists[rows.first + row].worst();
    T limit = loosened(work_.norm == Norm::kSquared ? worst : worst * worst) - own_term;
    if (limit != limit) limit = kInfinite<T>;
    const RowMinima<T> minima(bounds, columns.count);
    if (minima.any_within(limit)) {
      any_candidate = true;
      // The tile's own k nearest are no further apart than this.
      const T nearby =
          minima.tightened(limit, work_.k) + own_term + 2 * margin() * (square + largest_square_);
      limit = lesser(limit, loosened(loosened(nearby)) - own_term);
    }
    limits[row] = limit;
  }
  if (!any_candidate) return Wanted::kNone;

  Mask<T> counts{};
  for (int64_t row = 0; row < rows.count; ++row) {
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
