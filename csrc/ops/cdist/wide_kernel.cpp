#include "ops/cdist/backward_tile.h"
#include "ops/cdist/terms.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Fills the planes for one row, and says whether it has a rare pair. With `guarded` the row's g and
// c are kept as well.
template <class Term, bool guarded, class T>
bool weigh_row(const BackwardTile<T>& tile, int64_t row) {
  using V = Vec<T>;
  const std::byte *grad = tile.grad.row(row), *distances = tile.distances.row(row);
  T* planes = tile.planes.at(row);
  const int64_t plane_values = tile.plane_values, columns = tile.columns;
  Mask<T> rare{};
  const auto weigh = [&](int64_t column, const auto& load_from) GRADKIT_INLINE_LAMBDA {
    const V g = load_from(grad + column * kItemBytes<T>);
    const V c = Term::kReadsDistance ? load_from(distances + column * kItemBytes<T>) : V{};
    const auto plane = [&](int index) GRADKIT_INLINE_LAMBDA {
      return as_vectors(planes + index * plane_values + column);
    };
    if constexpr (guarded) {
      *plane(kGradPlane) = g;
      *plane(kDistancePlane) = c;
    } else {
      V weights[Term::kWeights];
      Term::weigh(g, c, weights);
      rare |= weights[0] != weights[0];
      unroll<Term::kWeights>([&](auto i) GRADKIT_INLINE_LAMBDA { *plane(i) = weights[i]; });
    }
  };
  int64_t column = 0;
  for (; column + kLanes<T> <= columns; column += kLanes<T>) {
    weigh(column, [](const std::byte* source) GRADKIT_INLINE_LAMBDA { return load<T>(source); });
  }
  if (column < columns) {
    weigh(column, [&](const std::byte* source)
                      GRADKIT_INLINE_LAMBDA { return load_first<T>(source, columns - column); });
  }
  return any(rare);
}

// Sums `vectors` vectors of coordinates of `rows` rows over all the tile's columns, in registers.
template <class Term, bool guarded, bool both, int rows, int vectors, class T>
[[gnu::noinline]] void add_strip(const BackwardTile<T>& tile, int64_t row, int64_t coordinate) {
  using V = Vec<T>;
  using Arithmetic = Guarded<Term>;
  const int64_t pitch = tile.points[kColumns].pitch, columns = tile.columns;
  const int64_t plane_pitch = tile.planes.pitch, plane_values = tile.plane_values;
  const T p = tile.p;
  const T* planes = tile.planes.at(row);
  T* b = tile.points[kColumns].at(0, coordinate);
  const int64_t to_column_sums =
      both ? tile.sums[kColumns].values - tile.points[kColumns].values : 0;
  V a[rows * vectors], sums[rows * vectors],
      runs[pairwise_depth(kPassLength / kRunLength) * rows * vectors];
  unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
    a[i] = as_vectors(tile.points[kRows].at(row + i / vectors, coordinate))[i % vectors];
  });
  for (int64_t run = 0, j = 0;; ++run) {
    unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA { sums[i] = V{}; });
    for (const int64_t end = lesser(columns, j + kRunLength); j < end; ++j, b += pitch) {
      V point[vectors], column_sums[vectors];
      unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
        point[v] = as_vectors(b)[v];
        if constexpr (both) column_sums[v] = as_vectors(b + to_column_sums)[v];
      });
      unroll<rows>([&](auto r) GRADKIT_INLINE_LAMBDA {
        V weights[kPairPlanes] = {};
        unroll<kPairPlanes>([&](auto k) GRADKIT_INLINE_LAMBDA {
          if constexpr (k < Term::kWeights || (guarded && k >= kGradPlane))
            weights[k] = splat(planes[k * plane_values + r * plane_pitch + j]);
        });
        unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
          const V d = a[r * vectors + v] - point[v];
          const Factors<V> term =
              guarded ? Arithmetic::factors(d, weights, p) : Term::factors(d, weights, p);
          sums[r * vectors + v] = fma(term.a, term.b, sums[r * vectors + v]);
          if constexpr (both) column_sums[v] = fma(term.a, term.b, column_sums[v]);
        });
      });
      if constexpr (both) {
        unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
          as_vectors(b + to_column_sums)[v] = column_sums[v];
        });
      }
    }
    add_pairwise(sums, run, j == columns, runs);
    if (j == columns) break;
  }
  unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
    as_vectors(tile.sums[kRows].at(row + i / vectors, coordinate))[i % vectors] = sums[i];
  });
}

// All rows over one strip of the columns' coordinates, which stays in L1 meanwhile.
template <class Term, bool both, int vectors, class T>
void add_rows(const BackwardTile<T>& tile, int64_t coordinate, uint64_t guarded_rows) {
  constexpr int kTogether = Term::kRowsAtOnce;
  for (int64_t row = 0; row < tile.rows;) {
    tile.ahead->step();
    const uint64_t guarded = guarded_rows >> row;
    if (row + kTogether <= tile.rows && guarded % (1 << kTogether) == 0) {
      add_strip<Term, false, both, kTogether, vectors>(tile, row, coordinate);
      row += kTogether;
    } else if (guarded % 2 == 0) {
      add_strip<Term, false, both, 1, vectors>(tile, row++, coordinate);
    } else {
      add_strip<Term, true, both, 1, vectors>(tile, row++, coordinate);
    }
  }
}

template <class Term, bool both, class T>
void add_strips(const BackwardTile<T>& tile, uint64_t guarded_rows) {
  const int64_t vectors = ceil_div(tile.coordinates, kLanes<T>);
  tile.ahead->spread_over(ceil_div(vectors, kStripVectors) *
                          ceil_div(tile.rows, Term::kRowsAtOnce));
  int64_t vector = 0;
  for (; vector + kStripVectors <= vectors; vector += kStripVectors) {
    add_rows<Term, both, kStripVectors>(tile, vector * kLanes<T>, guarded_rows);
  }
  for (; vector < vectors; ++vector)
    add_rows<Term, both, 1>(tile, vector * kLanes<T>, guarded_rows);
}

}  // namespace

template <class T>
void add_wide_tile(const BackwardTile<T>& tile) {
  with_term(tile.norm, [&]<class Term>(Term) {
    uint64_t guarded_rows = 0;
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (weigh_row<Term, false>(tile, row) || tile.has_non_finite) {
        weigh_row<Term, true>(tile, row);
        guarded_rows |= uint64_t{1} << row;
      }
    }
    (tile.sums[kColumns].values ? add_strips<Term, true, T>
                                : add_strips<Term, false, T>)(tile, guarded_rows);
  });
}

template void add_wide_tile(const BackwardTile<float>&);
template void add_wide_tile(const BackwardTile<double>&);

}  // namespace gradkit::GRADKIT_ISA
