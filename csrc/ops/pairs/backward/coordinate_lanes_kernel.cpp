#include <type_traits>

#include "ops/pairs/backward/terms.h"
#include "ops/pairs/backward/tile.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Each weight of each row takes an address register.
template <class Term>
constexpr int kRowsAtOnce = lesser(rows_at_once(Term::kCost), Term::kWeights > 1 ? 4 : 8);

// Whether the columns' sums are wanted too. Only the loops in which a test would show are compiled
// for each answer.
enum class Both { kNo, kYes, kAsk };

// Fills the planes for `count` pairs from the start of `row`, and says whether one needs more care.
// With `guarded` it keeps their g and c too.
template <class Term, bool guarded, class T>
bool weigh_pairs(const BackwardTile<T>& tile, int64_t row, int64_t count) {
  using V = Vec<T>;
  const std::byte *grad = tile.grad.row(row), *distances = tile.distances.row(row);
  T* planes = tile.planes.at(row);
  const int64_t plane_values = tile.plane_values;
  const Order<T> order = tile.order;
  Mask<T> rare{};
  const auto weigh = [&](int64_t pair, const auto& load_from) GRADKIT_INLINE_LAMBDA {
    const V g = load_from(grad + pair * kItemBytes<T>);
    const V c = Term::kReadsDistance ? load_from(distances + pair * kItemBytes<T>) : V{};
    const auto plane = [&](int index) GRADKIT_INLINE_LAMBDA {
      return as_vectors(planes + index * plane_values + pair);
    };
    V weights[Term::kWeights];
    rare |=
        guarded ? Guarded<Term>::weigh(g, c, order, weights) : Term::weigh(g, c, order, weights);
    unroll<Term::kWeights>([&](auto i) GRADKIT_INLINE_LAMBDA { *plane(i) = weights[i]; });
    if constexpr (guarded) {
      *plane(kDistanceGradPlane) = g;
      *plane(kDistancePlane) = c;
    }
  };
  int64_t pair = 0;
  for (; pair + kLanes<T> <= count; pair += kLanes<T>) {
    weigh(pair, [](const std::byte* source) GRADKIT_INLINE_LAMBDA { return load<T>(source); });
  }
  if (pair < count) {
    weigh(pair, [&](const std::byte* source)
                    GRADKIT_INLINE_LAMBDA { return load_first<T>(source, count - pair); });
  }
  return any(rare);
}

// Sums `vectors` vectors of coordinates of `rows` rows over all the tile's columns, in registers.
// The strip starts `offset` bytes into each point.
template <class Term, bool guarded, Both wanted, int rows, int vectors, class T>
GRADKIT_INLINE void add_strip(const BackwardTile<T>& tile, int64_t row, int64_t offset) {
  using V = Vec<T>;
  const bool both =
      wanted == Both::kAsk ? tile.column_sums.values != nullptr : wanted == Both::kYes;
  constexpr int kCount = rows * vectors;
  const int64_t columns = tile.columns, column_stride = tile.points[kColumns].row_stride;
  const int64_t plane_pitch = tile.planes.pitch, plane_values = tile.plane_values,
                sums_pitch = tile.column_sums.pitch;
  const int64_t lookahead = tile.column_lookahead;
  const Order<T> order = tile.order;
  const T* planes = tile.planes.at(row);
  const std::byte* b = tile.points[kColumns].data + offset;
  T* b_sums = both ? tile.column_sums.values + offset / kItemBytes<T> : nullptr;
  V a[kCount], sums[kCount], runs[kPassDepth * kCount];
  unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA {
    a[i] = read<V>(tile.points[kRows].row(row + i / vectors) + offset + i % vectors * kVectorBytes);
    if constexpr (Term::kNeedsPlainDifferences) a[i] = plain_subtrahend(a[i]);
  });
  for (int64_t run = 0, j = 0;; ++run) {
    tile.ahead->step();
    unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA { sums[i] = V{}; });
    for (const int64_t end = lesser(columns, j + kRunLength); j < end; ++j, b += column_stride) {
      if constexpr (rows == 1) prefetch_to_l2(ahead_of(b, lookahead));
      V point[vectors], column_sums[vectors] = {}, weights[rows][kPairPlanes] = {};
      unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
        point[v] = read<V>(b + v * kVectorBytes);
        if (both) column_sums[v] = as_vectors(b_sums)[v];
      });
      // Each is fetched where it is first used, which leaves the registers to the sums.
      const auto weights_of = [&](auto i) GRADKIT_INLINE_LAMBDA {
        unroll<kPairPlanes>([&](auto k) GRADKIT_INLINE_LAMBDA {
          if constexpr (k < Term::kWeights || (guarded && k >= kDistanceGradPlane))
            weights[i / vectors][k] =
                Term::broadcast(k, planes + k * plane_values + i / vectors * plane_pitch + j);
        });
        return weights[i / vectors];
      };
      for_each_term<std::conditional_t<guarded, Guarded<Term>, Term>, kCount>(
          [&](auto i) GRADKIT_INLINE_LAMBDA { return point[i % vectors] - a[i]; }, weights_of,
          order,
          [&](auto i, Factors<V> term) GRADKIT_INLINE_LAMBDA {
            sums[i] = fma(term.a, term.b, sums[i]);
            if (both) column_sums[i % vectors] = fma(term.a, term.b, column_sums[i % vectors]);
          });
      if (both) {
        unroll<vectors>([&](auto v)
                            GRADKIT_INLINE_LAMBDA { as_vectors(b_sums)[v] = column_sums[v]; });
        b_sums += sums_pitch;
      }
    }
    add_pairwise(sums, run, j == columns, runs);
    if (j == columns) break;
  }
  const DenseRows<std::byte> results = tile.row_sums;
  const bool streams = vectors * kVectorBytes >= kLineBytes && tile.streams_row_sums;
  unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA {
    std::byte* place = results.row(row + i / vectors) + offset + i % vectors * kVectorBytes;
    streams ? write_streaming(place, bit_cast<Bits<float>>(0 - sums[i]))
            : write(place, 0 - sums[i]);
  });
}

// The strips of whole groups of rows from `row` to `end`. With few columns, a call for each group
// would cost as much as its arithmetic.
template <class Term, bool guarded, Both both, int rows, int vectors, class T>
[[gnu::noinline]] void add_groups(const BackwardTile<T>& given, int64_t row, int64_t end,
                                  int64_t offset) {
  const BackwardTile<T> tile = given;
  for (; row < end; row += rows) add_strip<Term, guarded, both, rows, vectors>(tile, row, offset);
}

// Which rows need the guarded arithmetic.
struct GuardedRows {
  bool of[kMostBackwardRows];
  bool any = false;

  bool any_of(int64_t row, int count) const {
    for (int i = 0; any && i < count; ++i) {
      if (of[row + i]) return true;
    }
    return false;
  }
};

// Adds the largest groups that start at `row`, of at most `rows` each. Returns where they end.
template <class Term, Both both, int rows, int vectors, class T>
GRADKIT_INLINE int64_t add_next_rows(const BackwardTile<T>& tile, int64_t row, int64_t offset,
                                     const GuardedRows& guarded) {
  if (row + rows <= tile.rows && !guarded.any_of(row, rows)) {
    const int64_t end = row + (guarded.any ? 1 : (tile.rows - row) / rows) * rows;
    add_groups<Term, false, rows == 1 ? Both::kAsk : both, rows, vectors>(tile, row, end, offset);
    return end;
  }
  if constexpr (rows > 1) {
    return add_next_rows<Term, both, fewer_rows(rows), vectors>(tile, row, offset, guarded);
  } else {
    for (int v = 0; v < vectors; ++v)
      add_groups<Term, true, Both::kAsk, 1, 1>(tile, row, row + 1, offset + v * kVectorBytes);
    return row + 1;
  }
}

// All rows over one strip of the columns' coordinates, which stays in L1 meanwhile.
template <class Term, Both both, int vectors, class T>
void add_rows(const BackwardTile<T>& tile, int64_t offset, const GuardedRows& guarded) {
  for (int64_t row = 0; row < tile.rows;)
    row = add_next_rows<Term, both, kRowsAtOnce<Term>, vectors>(tile, row, offset, guarded);
}

template <class Term, Both both, class T>
void add_strips(const BackwardTile<T>& tile, const GuardedRows& guarded) {
  const int64_t vectors = ceil_div(tile.coordinates, kLanes<T>);
  const int64_t steps = ceil_div(tile.rows, kRowsAtOnce<Term>) * ceil_div(tile.columns, kRunLength);
  tile.ahead->spread_over(ceil_div(vectors, kStripVectors) * steps);
  int64_t vector = 0;
  for (; vector + kStripVectors <= vectors; vector += kStripVectors) {
    add_rows<Term, both, kStripVectors>(tile, vector * kVectorBytes, guarded);
  }
  for (; vector < vectors; ++vector) add_rows<Term, both, 1>(tile, vector * kVectorBytes, guarded);
}

}  // namespace

template <class T>
void add_in_coordinate_lanes(const BackwardTile<T>& tile) {
  with_term<T>(tile.norm, [&]<class Term>(Term) {
    GuardedRows guarded;
    const int64_t together = tile.planes.pitch < kBlock ? tile.rows : 1;
    for (int64_t row = 0; row < tile.rows; row += together) {
      const int64_t pairs = together * tile.columns;
      const bool is_plain = !tile.has_extremes && !weigh_pairs<Term, false>(tile, row, pairs);
      const bool needs_guard =
          !is_plain && (weigh_pairs<Term, true>(tile, row, pairs) || tile.has_extremes);
      for (int64_t i = 0; i < together; ++i) guarded.of[row + i] = needs_guard;
      guarded.any |= needs_guard;
    }
    if constexpr (Term::kCost != Cost::kCheap) {
      add_strips<Term, Both::kAsk>(tile, guarded);
    } else if (tile.column_sums.values) {
      add_strips<Term, Both::kYes>(tile, guarded);
    } else {
      add_strips<Term, Both::kNo>(tile, guarded);
    }
  });
}

template void add_in_coordinate_lanes(const BackwardTile<float>&);
template void add_in_coordinate_lanes(const BackwardTile<double>&);

}  // namespace gradkit::GRADKIT_ISA
