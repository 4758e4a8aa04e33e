// The forward at p = 2 for wide points. The square of a distance is a·a + b·b - 2 a·b, which takes
// one operation a coordinate where the differences take two. But its error grows with a·a + b·b. So
// a guard passes only the pairs whose result is a large enough share of that. The others are
// marked, and measured from their differences.
#pragma once

#include "ops/pairs/forward/tile.h"
#include "ops/pairs/metrics/stripes.h"

namespace gradkit::GRADKIT_ISA {

// In each function, `squares` is a·a + b·b.
template <class T>
class ProductGuard {
 public:
  ProductGuard(int64_t coordinates, Norm norm) : is_squared_(norm == Norm::kSquared) {
    const auto tree_height = [](int64_t parts) {
      return __builtin_ctzll(power_of_two_from(parts));
    };
    // Both count in roundoffs of the squares, which bound the magnitudes of the terms of 2 a·b.
    const int64_t product_error =
        kProductRunLength + tree_height(ceil_div(coordinates, kProductRunLength));
    // A stripe, the stripes, the panels, and adding the two squares.
    const int64_t squares_error = ceil_div(lesser(coordinates, kPassLength), kBlock) +
                                  tree_height(kBlock) +
                                  tree_height(ceil_div(coordinates, kPassLength)) + 1;
    least_share_ =
        T(product_error + squares_error) / (is_squared_ ? kSquareRoundoffs : kRootedRoundoffs);
  }

  // Those that fail are marked, as are a NaN and a sum outside the safe range.
  GRADKIT_INLINE Vec<T> distances(Vec<T> squares, Vec<T> products) const {
    const Vec<T> sums = fma(splat<T>(-2), products, squares);
    const Vec<T> least = fma(splat(least_share_), squares, splat(TwoNorm::kLowestSum<T>));
    return ((sums >= least) & (sums <= Format<T>::kLargest)) ? (is_squared_ ? sums : sqrt(sums))
                                                             : splat<T>(kRedoMark);
  }

  // False for distances, measured from the differences, that are sure to fail.
  GRADKIT_INLINE Mask<T> may_pass(Vec<T> squares, Vec<T> distances) const {
    return (is_squared_ ? distances : distances * distances) >= T(0.99) * least_share_ * squares;
  }

 private:
  // A result may err by 128 roundoffs, and so a distance's square by 256. The rest is for the last
  // steps.
  static constexpr T kSquareRoundoffs = 120, kRootedRoundoffs = 248;

  bool is_squared_;
  T least_share_;
};

// The results from sums of squared differences, or marks where they have to be scaled.
template <class V>
GRADKIT_INLINE V result_or_mark(V sums, Norm norm) {
  if (norm == Norm::kSquared) return sums;
  return TwoNorm::left_range(sums) ? splat<LaneOf<V>>(kRedoMark) : sqrt(sums);
}

template <class T>
struct Products {
  ProductGuard<T> guard;
  // The first row has each point's product with itself. The others are the panels' stack.
  Matrix<T> squares[2];
};

// The steps below take one panel at a time, and their answers count after the last.

template <class T>
void add_squares(const ForwardTile<T>& tile, int side, Matrix<T> squares);

enum class Passed { kNone, kSome, kAll };

template <class T>
Passed multiply_pairs(const ForwardTile<T>& tile, const Products<T>& products);

enum class Which { kMarked, kAll };

// Measures pairs from their differences, a vector of packed columns at a time. Returns
// whether any is then marked, for scaling.
template <class T>
bool remeasure_vectors(const ForwardTile<T>& tile, Which which);

// The same a pair at a time, from the columns' points in rows.
template <class T>
bool remeasure_singly(const ForwardTile<T>& tile, Which which,
                      DenseRows<const std::byte> column_points);

// Whether the marks are so scattered that remeasure_singly is the faster.
template <class T>
bool are_marks_scattered(const ForwardTile<T>& tile);

// Whether the guard might pass any of the tile's pairs, which were measured from their differences.
template <class T>
bool any_may_pass(const ForwardTile<T>& tile, const Products<T>& products);

}  // namespace gradkit::GRADKIT_ISA
