#include "ops/cdist/backward_tile.h"
#include "ops/cdist/terms.h"

namespace gradkit::GRADKIT_ISA {
namespace {

template <class T>
constexpr int kBlockVectors = kBlock / kLanes<T>;

// Adds the second half of the block's lanes to the first, until one is left.
template <class T>
GRADKIT_INLINE T fold_lanes(const Vec<T>* block) {
  T lanes[kBlock];
  __builtin_memcpy(lanes, block, sizeof(lanes));
  unroll<__builtin_ctz(kBlock)>([&](auto halvings) GRADKIT_INLINE_LAMBDA {
    constexpr int kHalf = kBlock / 2 >> halvings;
    for (int i = 0; i < kHalf; ++i) lanes[i] += lanes[i + kHalf];
  });
  return lanes[0];
}

// What one row's pass over the columns reads and adds to. The sums stay in L1: the number of
// coordinates is not known here, and reading the pairs from memory takes longer anyway.
template <class T>
struct RowPass {
  const T* point;
  Vec<T>* lane_sums;
  T* columns;
  T* column_sums;
  int64_t pitch;
  int64_t coordinates;
  T p;
};

template <class Arithmetic, bool rows_wanted, bool columns_wanted, int vectors, class T>
GRADKIT_INLINE void add_vectors(const RowPass<T>& pass, int64_t column,
                                const Vec<T> (*weights)[kPairPlanes]) {
  Vec<T>* lane_sums = pass.lane_sums + column % kBlock / kLanes<T>;
  for (int64_t m = 0, at = column; m < pass.coordinates;
       ++m, at += pass.pitch, lane_sums += kBlockVectors<T>) {
    const Vec<T> coordinate = splat(pass.point[m]);
    unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
      const auto term =
          Arithmetic::factors(coordinate - as_vectors(pass.columns + at)[v], weights[v], pass.p);
      if constexpr (rows_wanted) lane_sums[v] = fma(term.a, term.b, lane_sums[v]);
      if constexpr (columns_wanted) {
        Vec<T>& sum = as_vectors(pass.column_sums + at)[v];
        sum = fma(term.a, term.b, sum);
      }
    });
  }
}

// The last columns of a row, and blocks with a rare pair. Lanes past the end have g = c = 0,
// and fill the block, so that every vector width adds the same zeros.
template <class Term, bool rows_wanted, bool columns_wanted, class T>
[[gnu::noinline]] void add_guarded(const RowPass<T>& pass, const std::byte* grad,
                                   const std::byte* distances, int64_t column, int64_t end) {
  for (; column < round_up(end, kBlock); column += kLanes<T>) {
    const int64_t count = greater<int64_t>(0, lesser<int64_t>(kLanes<T>, end - column));
    Vec<T> weights[1][kPairPlanes] = {};
    Vec<T>&g = weights[0][kGradPlane], &c = weights[0][kDistancePlane];
    g = load_first<T>(grad + column * kItemBytes<T>, count);
    if (Term::kReadsDistance) c = load_first<T>(distances + column * kItemBytes<T>, count);
    Term::weigh(g, c, weights[0]);
    add_vectors<Guarded<Term>, rows_wanted, columns_wanted, 1>(pass, column, weights);
  }
}

template <class Term, bool rows_wanted, bool columns_wanted, class T>
void add_rows(const BackwardTile<T>& tile) {
  using V = Vec<T>;
  constexpr int kVectors = kBlockVectors<T>;
  V lane_sums[kNarrowCoordinates * kBlockVectors<T>];
  const int64_t plain_columns = tile.has_non_finite ? 0 : tile.columns / kBlock * kBlock;
  tile.ahead->spread_over(tile.rows);
  for (int64_t row = 0; row < tile.rows; ++row) {
    tile.ahead->step();
    const RowPass<T> pass{tile.points[kRows].at(row),
                          lane_sums,
                          tile.points[kColumns].values,
                          tile.sums[kColumns].values,
                          tile.points[kColumns].pitch,
                          tile.coordinates,
                          tile.p};
    for (int64_t i = 0; rows_wanted && i < pass.coordinates * kBlockVectors<T>; ++i)
      lane_sums[i] = V{};
    const std::byte *grad = tile.grad.row(row), *distances = tile.distances.row(row);
    const int64_t next_grad = tile.grad.row_stride, next_distances = tile.distances.row_stride;
    for (int64_t column = 0; column < plain_columns; column += kBlock) {
      V weights[kVectors][kPairPlanes];
      Mask<T> rare{};
      const int64_t offset = column * kItemBytes<T>;
      prefetch(grad + offset + next_grad);
      if (Term::kReadsDistance) prefetch(distances + offset + next_distances);
      unroll<kVectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
        const V c = Term::kReadsDistance ? load<T>(distances + offset + v * kVectorBytes) : V{};
        Term::weigh(load<T>(grad + offset + v * kVectorBytes), c, weights[v]);
        rare |= weights[v][0] != weights[v][0];
      });
      if (__builtin_expect(any(rare), false)) {
        add_guarded<Term, rows_wanted, columns_wanted>(RowPass<T>(pass), grad, distances, column,
                                                       column + kBlock);
      } else {
        add_vectors<Term, rows_wanted, columns_wanted, kVectors>(pass, column, weights);
      }
    }
    if (plain_columns < tile.columns) {
      add_guarded<Term, rows_wanted, columns_wanted>(RowPass<T>(pass), grad, distances,
                                                     plain_columns, tile.columns);
    }
    for (int64_t m = 0; rows_wanted && m < pass.coordinates; ++m) {
      *tile.sums[kRows].at(row, m) = fold_lanes<T>(lane_sums + m * kBlockVectors<T>);
    }
  }
}

}  // namespace

template <class T>
void add_narrow_tile(const BackwardTile<T>& tile) {
  with_term(tile.norm, [&]<class Term>(Term) {
    if (!tile.sums[kColumns].values) return add_rows<Term, true, false>(tile);
    if (!tile.sums[kRows].values) return add_rows<Term, false, true>(tile);
    add_rows<Term, true, true>(tile);
  });
}

template void add_narrow_tile(const BackwardTile<float>&);
template void add_narrow_tile(const BackwardTile<double>&);

}  // namespace gradkit::GRADKIT_ISA
