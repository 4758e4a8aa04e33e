// Wide points at p = 2 from their differences: all of a tile's pairs, or those that the guard of
// products.h or a sink's screen has marked.
#include "ops/pairs/forward/columns.h"
#include "ops/pairs/metrics/products.h"

namespace gradkit::GRADKIT_ISA {
namespace {

template <class T>
GRADKIT_INLINE Mask<T> marks_at(const ForwardTile<T>& tile, int64_t row, int64_t column) {
  return read<Vec<T>>(result_at(tile, row, column)) < 0;
}

// The pairs of `rows` rows and a whole number of strips. Returns the marks that are left.
template <int rows, int vectors, class T>
[[gnu::noinline]] Mask<T> remeasure_group(const ForwardTile<T>& given, Which which, int64_t row,
                                          int64_t column, int64_t end) {
  using V = Vec<T>;
  constexpr int kCount = rows * vectors;
  const ForwardTile<T> tile = given;
  const T* a = tile.row_points.at(row);
  Mask<T> left{};
  for (; column < end; column += vectors * kLanes<T>) {
    const auto result = [&](int i) GRADKIT_INLINE_LAMBDA {
      return result_at(tile, row + i / vectors, column + i % vectors * kLanes<T>);
    };
    const auto old = [&](int i) GRADKIT_INLINE_LAMBDA {
      return which == Which::kAll ? splat<T>(kRedoMark) : read<V>(result(i));
    };
    Mask<T> marked{};
    unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA { marked |= old(i) < 0; });
    if (!any(marked)) continue;
    V sums[kCount];
    sum_stripes(tile.coordinates, sums, [&](int64_t m) GRADKIT_INLINE_LAMBDA {
      const V* b = as_vectors(tile.column_points.at(m, column));
      V d[kCount];
      in_batches<kCount>(
          [&](auto i) GRADKIT_INLINE_LAMBDA {
            d[i] = b[i % vectors] - a[i / vectors * kProductRowPitch + m];
          },
          [&](auto i) GRADKIT_INLINE_LAMBDA { sums[i] = fma(d[i], d[i], sums[i]); });
    });
    join_group_panels<TwoNorm, vectors>(tile, row, column, sums);
    if (!tile.last_panel) continue;
    unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA {
      const V kept = old(i), distances = kept < 0 ? result_or_mark(sums[i], tile.norm) : kept;
      write(result(i), distances);
      left |= distances < 0;
    });
  }
  return left;
}

// Collects single pairs, and measures a vector of them at a time.
template <class T>
class SinglePairs {
 public:
  struct Pair {
    const std::byte *a, *b;
    std::byte* result;
  };

  explicit SinglePairs(const ForwardTile<T>& tile)
      : tile_(tile), stack_(as_vectors(tile.stack.values)) {}

  GRADKIT_INLINE void add(Pair pair) {
    pairs_[count_] = pair;
    if (++count_ == kLanes<T>) measure();
  }

  // Returns whether a mark is left.
  bool finish() {
    while (count_ > 0) add(pairs_[0]);
    return any(marked_);
  }

 private:
  // Every panel finds the same marks, so its pairs take the same places in the stack.
  [[gnu::noinline]] void measure() {
    const Vec<T> sums = sum_squared_stripes<T>(
        tile_.coordinates, [&](int lane, const auto& load) GRADKIT_INLINE_LAMBDA {
          return load(pairs_[lane].b) - load(pairs_[lane].a);
        });
    const Vec<T> totals = join_panels<TwoNorm>(tile_, sums, stack_++);
    count_ = 0;
    if (!tile_.last_panel) return;
    const Vec<T> distances = result_or_mark(totals, tile_.norm);
    marked_ |= distances < 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) write(pairs_[lane].result, distances[lane]);
  }

  const ForwardTile<T>& tile_;
  Vec<T>* stack_;
  Pair pairs_[kLanes<T>];
  int count_ = 0;
  Mask<T> marked_{};
};

}  // namespace

template <class T>
bool remeasure_vectors(const ForwardTile<T>& tile, Which which) {
  Mask<T> left{};
  for_each_group<rows_at_once(Cost::kCheap), kStripVectors>(
      tile, [&](auto rows, auto vectors, int64_t row, int64_t column, int64_t end) {
        left |= remeasure_group<rows, vectors>(tile, which, row, column, end);
      });
  return any(left);
}

template <class T>
bool are_marks_scattered(const ForwardTile<T>& tile) {
  int64_t pairs = 0, vectors = 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < tile.columns; column += kLanes<T>) {
      const unsigned lanes = lanes_of(marks_at(tile, row, column));
      pairs += __builtin_popcount(lanes);
      vectors += lanes != 0;
    }
  }
  return pairs * kLanesPerSinglePair < vectors * kLanes<T>;
}

template <class T>
bool remeasure_singly(const ForwardTile<T>& tile, Which which,
                      DenseRows<const std::byte> column_points) {
  // Four vectors at a time leave fewer loops whose length cannot be predicted.
  constexpr int64_t kColumnsAtOnce = 4 * kLanes<T>;
  static_assert(kColumnsAtOnce <= 64);
  const auto row_points = dense_rows<const std::byte>(tile.row_points);
  SinglePairs<T> pairs(tile);
  for (int64_t first = 0; first < tile.columns; first += kColumnsAtOnce) {
    const int64_t count = lesser(kColumnsAtOnce, tile.columns - first);
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (tile.skips(row)) continue;
      uint64_t marked = which == Which::kAll ? ~uint64_t{0} : 0;
      for (int64_t place = 0; which == Which::kMarked && place < count; place += kLanes<T>)
        marked |= uint64_t{lanes_of(marks_at(tile, row, first + place))} << place;
      for (marked &= ~uint64_t{0} >> (64 - count); marked != 0; marked &= marked - 1) {
        const int64_t column = first + __builtin_ctzll(marked);
        pairs.add({row_points.row(row), column_points.row(column), result_at(tile, row, column)});
      }
    }
  }
  return pairs.finish();
}

template bool remeasure_vectors(const ForwardTile<float>&, Which);
template bool remeasure_vectors(const ForwardTile<double>&, Which);
template bool are_marks_scattered(const ForwardTile<float>&);
template bool are_marks_scattered(const ForwardTile<double>&);
template bool remeasure_singly(const ForwardTile<float>&, Which, DenseRows<const std::byte>);
template bool remeasure_singly(const ForwardTile<double>&, Which, DenseRows<const std::byte>);

}  // namespace gradkit::GRADKIT_ISA
