#include "ops/pairs/backward/terms.h"
#include "ops/pairs/backward/tile.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// The coordinates of one pass over a row's pairs: as many as have registers for their sums beside
// the ten that weighing takes. Costly arithmetic dwarfs the weighing that each pass repeats.
template <class Term, class T>
constexpr int kPassCoordinates =
    !kFillsRegisters || Term::kCost != Cost::kCheap
        ? 1
        : lesser<int>(kMostPairLaneCoordinates, ceil_div(kRegisters - 10, kBlockVectors<T>));

// One pass over one row's pairs, for a few coordinates.
template <class Term, class T>
struct Pass {
  static constexpr int kMaxCoordinates = kPassCoordinates<Term, T>;

  Vec<T> point[kMaxCoordinates];
  Vec<T> lane_sums[kMaxCoordinates][kBlockVectors<T>];
  int64_t coordinates;
  const std::byte *grad, *distances;
  // The pass's first coordinate of the columns and of their sums, which share a pitch.
  const T* columns;
  T* column_sums;
  int64_t pitch;
};

// Adds whole blocks from `column`, up to `end` or a block with an unsafe weight. Returns where it
// stopped.
template <bool rows_wanted, bool columns_wanted, class Term, class T>
[[gnu::noinline]] int64_t add_plain_blocks(const BackwardTile<T>& tile, Pass<Term, T>& state,
                                           int64_t column, int64_t end) {
  using V = Vec<T>;
  constexpr int kVectors = kBlockVectors<T>;
  Pass<Term, T> pass = state;
  const int64_t next_grad = tile.grad.row_stride, next_distances = tile.distances.row_stride;
  const Order<T> order = tile.order;
  for (; column < end; column += kBlock) {
    V weights[kVectors][Term::kWeights];
    Mask<T> rare{};
    const std::byte *grad = pass.grad + column * kItemBytes<T>,
                    *distances = pass.distances + column * kItemBytes<T>;
    unroll<kVectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
      constexpr int kOffset = v * kVectorBytes;
      if constexpr (kOffset % kLineBytes == 0) {
        prefetch_to_l2(grad + kOffset + next_grad);
        if (Term::kReadsDistance) prefetch_to_l2(distances + kOffset + next_distances);
      }
      rare |=
          Term::weigh(load<T>(grad + kOffset),
                      Term::kReadsDistance ? load<T>(distances + kOffset) : V{}, order, weights[v]);
    });
    if (__builtin_expect(any(rare), false)) break;
    unroll<pass.kMaxCoordinates>([&](auto m) GRADKIT_INLINE_LAMBDA {
      if (__builtin_expect(m > 0 && m >= pass.coordinates, false)) return;
      const int64_t at = m * pass.pitch + column;
      for_each_term<Term, kVectors>(
          [&](auto v) GRADKIT_INLINE_LAMBDA {
            return read<V>(pass.columns + at + v * kLanes<T>) - pass.point[m];
          },
          [&](auto v) GRADKIT_INLINE_LAMBDA { return weights[v]; }, order,
          [&](auto v, Factors<V> term) GRADKIT_INLINE_LAMBDA {
            if constexpr (rows_wanted)
              pass.lane_sums[m][v] = fma(term.a, term.b, pass.lane_sums[m][v]);
            if constexpr (columns_wanted) {
              V& sum = as_vectors(pass.column_sums + at)[v];
              sum = fma(term.a, term.b, sum);
            }
          });
    });
  }
  unroll<rows_wanted ? pass.kMaxCoordinates * kVectors : 0>([&](auto i) GRADKIT_INLINE_LAMBDA {
    state.lane_sums[i / kVectors][i % kVectors] = pass.lane_sums[i / kVectors][i % kVectors];
  });
  return column;
}

// Adds any one block. Lanes past the last column have g = c = d = 0 and fill the block, so that
// every vector width adds the same zeros.
template <class Term, class T>
[[gnu::noinline]] void add_guarded_block(const BackwardTile<T>& tile, Pass<Term, T>& pass,
                                         int64_t column) {
  using V = Vec<T>;
  for (int v = 0; v < kBlockVectors<T>; ++v, column += kLanes<T>) {
    V weights[kPairPlanes] = {};
    const int64_t count = lesser<int64_t>(kLanes<T>, tile.columns - column);
    if (count > 0) {
      weights[kDistanceGradPlane] = load_first<T>(pass.grad + column * kItemBytes<T>, count);
      weights[kDistancePlane] = load_first<T>(pass.distances + column * kItemBytes<T>, count);
    }
    Guarded<Term>::weigh(weights[kDistanceGradPlane], weights[kDistancePlane], tile.order, weights);
    for (int64_t m = 0, at = column; m < pass.coordinates; ++m, at += pass.pitch) {
      const V d = keep_if(first_lanes<T>(count), read<V>(pass.columns + at) - pass.point[m]);
      const auto term = Guarded<Term>::factors(d, weights, tile.order);
      pass.lane_sums[m][v] = fma(term.a, term.b, pass.lane_sums[m][v]);
      if (!pass.column_sums) continue;
      V& sum = *as_vectors(pass.column_sums + at);
      sum = fma(term.a, term.b, sum);
    }
  }
}

template <class Term, class T>
void add_pass(const BackwardTile<T>& tile, int64_t row, int64_t first_coordinate) {
  Pass<Term, T> pass;
  pass.coordinates = lesser<int64_t>(pass.kMaxCoordinates, tile.coordinates - first_coordinate);
  pass.grad = tile.grad.row(row);
  pass.distances = tile.distances.row(row);
  pass.columns = reinterpret_cast<const T*>(tile.points[kColumns].row(first_coordinate));
  pass.column_sums = tile.column_sums.values ? tile.column_sums.at(first_coordinate) : nullptr;
  pass.pitch = tile.column_sums.pitch;
  const int64_t offset = first_coordinate * kItemBytes<T>;
  unroll<pass.kMaxCoordinates>([&](auto m) GRADKIT_INLINE_LAMBDA {
    pass.point[m] =
        plain_subtrahend(splat(read<T>(tile.points[kRows].row(row) + offset + m * kItemBytes<T>)));
  });

  // Beside costly arithmetic, row sums that nobody wants are not worth a loop without them.
  constexpr bool kAlwaysSumsRows = !kFillsRegisters || Term::kCost != Cost::kCheap;
  const auto add_plain = !pass.column_sums    ? add_plain_blocks<true, false, Term, T>
                         : tile.row_sums.data ? add_plain_blocks<true, true, Term, T>
                                              : add_plain_blocks<kAlwaysSumsRows, true, Term, T>;
  T sums[pass.kMaxCoordinates], runs[pairwise_depth(kLaneTileRuns) * pass.kMaxCoordinates];
  for (int64_t run = 0, column = 0;; ++run) {
    unroll<pass.kMaxCoordinates * kBlockVectors<T>>([&](auto i) GRADKIT_INLINE_LAMBDA {
      pass.lane_sums[i / kBlockVectors<T>][i % kBlockVectors<T>] = Vec<T>{};
    });
    const int64_t end = lesser(tile.columns, column + kLaneRunColumns);
    const int64_t plain_end = tile.has_extremes ? 0 : end / kBlock * kBlock;
    while (column < end) {
      if (column < plain_end) column = add_plain(tile, pass, column, plain_end);
      if (column == end) break;
      add_guarded_block(tile, pass, column);
      column += kBlock;
    }
    unroll<pass.kMaxCoordinates>(
        [&](auto m) GRADKIT_INLINE_LAMBDA { sums[m] = fold_lanes(pass.lane_sums[m]); });
    add_pairwise(sums, run, end == tile.columns, runs);
    if (end == tile.columns) break;
  }
  for (int64_t m = 0; tile.row_sums.data && m < pass.coordinates; ++m) {
    write(tile.row_sums.row(row) + offset + m * kItemBytes<T>, 0 - sums[m]);
  }
}

}  // namespace

template <class T>
void add_in_pair_lanes(const BackwardTile<T>& tile) {
  with_term<T>(tile.norm, [&]<class Term>(Term) {
    constexpr int kStep = kPassCoordinates<Term, T>;
    tile.ahead->spread_over(tile.rows * ceil_div(tile.coordinates, kStep));
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t coordinate = 0; coordinate < tile.coordinates; coordinate += kStep) {
        tile.ahead->step();
        add_pass<Term>(tile, row, coordinate);
      }
    }
  });
}

template void add_in_pair_lanes(const BackwardTile<float>&);
template void add_in_pair_lanes(const BackwardTile<double>&);

}  // namespace gradkit::GRADKIT_ISA
