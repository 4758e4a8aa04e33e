// The squares and the products of products.h. Each lane holds one point, or one pair.
#include "ops/pairs/forward/columns.h"
#include "ops/pairs/metrics/products.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Of a vector of points from `first` on. Lanes past the last point repeat it.
template <class T>
Vec<T> squares_in_rows(DenseRows<const std::byte> points, int64_t first, int64_t count,
                       int64_t width) {
  return sum_squared_stripes<T>(width, [&](int64_t lane, const auto& load) GRADKIT_INLINE_LAMBDA {
    return load(points.row(lesser(first + lane, count - 1)));
  });
}

template <class T>
Vec<T> squares_in_columns(Matrix<T> points, int64_t first, int64_t width) {
  Vec<T> sums[1];
  sum_stripes(width, sums, [&](int64_t m) GRADKIT_INLINE_LAMBDA {
    const Vec<T> values = *as_vectors(points.at(m, first));
    sums[0] = fma(values, values, sums[0]);
  });
  return sums[0];
}

template <class T>
class Multiplier {
  using V = Vec<T>;

 public:
  Multiplier(const ForwardTile<T>& tile, const Products<T>& products)
      : tile_(tile), products_(products) {}

  Passed run() {
    if (tile_.unpacked_columns.data) {
      for (int64_t row = 0; row < tile_.rows; ++row)
        multiply<1, UnpackedColumns<T>>(row, 0, tile_.columns);
    } else {
      for_each_group<kProductRows, kProductVectors, power_of_two_below>(
          tile_, [&](auto rows, auto vectors, int64_t row, int64_t column, int64_t end) {
            multiply<rows, PackedColumns<T, vectors>>(row, column, end);
          });
    }
    return !any(lowest_ < 0) ? Passed::kAll : any(highest_ > 0) ? Passed::kSome : Passed::kNone;
  }

 private:
  template <int rows, class Columns>
  [[gnu::noinline]] void multiply(int64_t row, int64_t column, int64_t end) {
    constexpr int kVectors = Columns::kVectors, kStep = Columns::kStep;
    const Matrix<T> a{tile_.row_points.at(row), kProductRowPitch};
    for (; column < end; column += kVectors * kLanes<T>) {
      Columns columns(tile_, column);
      V sums[rows * kVectors];
      sum_in_runs<kProductRunLength, kStep>(
          tile_.coordinates, sums, [&](int64_t m) GRADKIT_INLINE_LAMBDA {
            V b[kVectors][kStep];
            columns.read_next(b);
            unroll<kStep>([&](auto k) GRADKIT_INLINE_LAMBDA {
              unroll<rows * kVectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
                sums[i] = fma(splat(*a.at(i / kVectors, m + k)), b[i % kVectors][k], sums[i]);
              });
            });
          });
      join_group_panels<TwoNorm, kVectors>(tile_, row, column, sums);
      if (tile_.last_panel) store<kVectors>(row, column, sums);
    }
  }

  template <int vectors, int count>
  GRADKIT_INLINE void store(int64_t row, int64_t column, const V (&sums)[count]) {
    const ProductGuard<T> guard = products_.guard;
    const T* row_squares = products_.squares[kRows].at(0, row);
    const V* column_squares = as_vectors(products_.squares[kColumns].at(0, column));
    const DenseRows<std::byte> results{result_at(tile_, row, column), tile_.results.row_stride};
    V lowest = lowest_, highest = highest_;
    unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
      V low = lowest, high = highest;
      unroll<count / vectors>([&](auto r) GRADKIT_INLINE_LAMBDA {
        const V distances =
            guard.distances(row_squares[r] + column_squares[v], sums[r * vectors + v]);
        write(results.row(r) + v * kVectorBytes, distances);
        low = min(low, distances);
        high = max(high, distances);
      });
      const Mask<T> are_pairs = first_lanes<T>(tile_.columns - column - v * kLanes<T>);
      lowest = are_pairs ? low : lowest;
      highest = are_pairs ? high : highest;
    });
    lowest_ = lowest;
    highest_ = highest;
  }

  const ForwardTile<T>& tile_;
  const Products<T>& products_;
  // Of the results so far. Marks are below zero, and what passes is above.
  V lowest_{}, highest_{};
};

}  // namespace

template <class T>
void add_squares(const ForwardTile<T>& tile, int side, Matrix<T> squares) {
  const int64_t count = side == kRows ? tile.rows : tile.columns;
  const DenseRows<const std::byte> in_rows =
      side == kRows ? dense_rows<const std::byte>(tile.row_points) : tile.unpacked_columns;
  for (int64_t first = 0; first < count; first += kLanes<T>) {
    Vec<T> sums[] = {in_rows.data
                         ? squares_in_rows<T>(in_rows, first, count, tile.coordinates)
                         : squares_in_columns(tile.column_points, first, tile.coordinates)};
    add_pairwise(sums, tile.panel, tile.last_panel, as_vectors(squares.at(1, first)),
                 squares.pitch / kLanes<T>);
    *as_vectors(squares.at(0, first)) = sums[0];
  }
}

template <class T>
Passed multiply_pairs(const ForwardTile<T>& tile, const Products<T>& products) {
  return Multiplier<T>(tile, products).run();
}

template <class T>
bool any_may_pass(const ForwardTile<T>& tile, const Products<T>& products) {
  Mask<T> found{};
  for (int64_t column = 0; column < tile.columns; column += kLanes<T>) {
    const Vec<T> column_squares = *as_vectors(products.squares[kColumns].at(0, column));
    Mask<T> in_column{};
    for (int64_t row = 0; row < tile.rows; ++row) {
      in_column |= products.guard.may_pass(*products.squares[kRows].at(0, row) + column_squares,
                                           read<Vec<T>>(result_at(tile, row, column)));
    }
    found |= in_column & first_lanes<T>(tile.columns - column);
  }
  return any(found);
}

template void add_squares(const ForwardTile<float>&, int, Matrix<float>);
template void add_squares(const ForwardTile<double>&, int, Matrix<double>);
template Passed multiply_pairs(const ForwardTile<float>&, const Products<float>&);
template Passed multiply_pairs(const ForwardTile<double>&, const Products<double>&);
template bool any_may_pass(const ForwardTile<float>&, const Products<float>&);
template bool any_may_pass(const ForwardTile<double>&, const Products<double>&);

}  // namespace gradkit::GRADKIT_ISA
