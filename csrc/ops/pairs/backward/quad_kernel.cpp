#include "ops/pairs/backward/quad_weights.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

constexpr int64_t kRunQuads = kRunLength / kQuad;
static_assert(kBlock % kRunQuads == 0, "a run's fields lie in one block");

// Stands in for a huge point, and for those that the last quad lacks.
constexpr std::byte kOrigin[kQuadStripBytes] = {};

// The sums of one side's points over the other side's.
template <class T, int side>
class SideSums {
  using V = Vec<T>;
  using Steps = QuadSteps<side>;

 public:
  SideSums(const BackwardTile<T>& tile, const QuadWeights<T>& weights, const QuadSide<T>& sums)
      : tile_(tile),
        weights_(weights),
        sums_(sums),
        points_(weights.points_on(side)),
        others_(weights.points_on(1 - side)) {}

  // How often add() steps the prefetch queue.
  int64_t steps() const {
    return ceil_div(tile_.coordinates, kQuadVectors * kLanes<T>) *
           (points_ < kLeastTabledPoints
                ? points_ * ceil_div(others_, kQuad)
                : points_ / kQuadPointsAtOnce * ceil_div(others_, kRunLength));
  }

  template <int vectors = kQuadVectors>
  void add(int64_t vector = 0) {
    for (; vector + vectors <= ceil_div(tile_.coordinates, kLanes<T>); vector += vectors) {
      offset_ = vector * kVectorBytes;
      for (first_ = 0; first_ < others_; first_ += kRunLength) add_run<vectors>();
    }
    if constexpr (vectors > 1) add<vectors - 1>(vector);
  }

 private:
  int64_t run_length() const { return lesser(kRunLength, others_ - first_); }

  GRADKIT_INLINE Quad<T> quad_at(int64_t number) const {
    Quad<T> quad;
    unroll<kQuad>([&](auto i) GRADKIT_INLINE_LAMBDA {
      const int64_t other = first_ + number * kQuad + i;
      quad.points[i] = other < others_ && !weights_.is_huge(1 - side, other)
                           ? tile_.points[1 - side].row(other) + offset_
                           : kOrigin;
    });
    return quad;
  }

  template <int vectors>
  void add_run() {
    if (points_ < kLeastTabledPoints) return add_points<1, vectors, false>(0, points_);
    for (int64_t quad = 0; quad * kQuad < run_length(); ++quad)
      table_[quad].set(quad_at(quad), vectors);
    for (int64_t point = 0; point < points_;) {
      int64_t plain_end = weights_.any_needs_care() ? point : points_;
      while (plain_end < points_ && !weights_.needs_care(side, plain_end)) ++plain_end;
      add_plain_points<kQuadPointsAtOnce, vectors>(point, plain_end);
      if (plain_end < points_) add_points<1, vectors, true>(plain_end, plain_end + 1);
      point = plain_end + 1;
    }
  }

  template <int together, int vectors>
  GRADKIT_INLINE void add_plain_points(int64_t point, int64_t end) const {
    const int64_t groups_end = end - (end - point) % together;
    if (point < groups_end) add_points<together, vectors, true>(point, groups_end);
    if constexpr (together > 1) add_plain_points<together - 1, vectors>(groups_end, end);
  }

  // Adds the run to the points up to `end`, `together` at a time. Only one alone may need care.
  template <int together, int vectors, bool tabled>
  [[gnu::noinline]] void add_points(int64_t point, int64_t end) const {
    constexpr int kCount = together * vectors;
    const int64_t stride = tile_.points[side].row_stride, quads = ceil_div(run_length(), kQuad);
    const int64_t run = sums_.earlier_runs + first_ / kRunLength, level = sums_.level_vectors;
    const bool last = sums_.completes && first_ + kRunLength >= others_;
    const std::byte* values = tile_.points[side].row(point) + offset_;
    const T* fields = weights_.template fields_of<side>(point, first_ / kQuad);
    V* stack = sums_.stack + offset_ / kVectorBytes * points_ + point * vectors;
    for (; point < end; point += together) {
      V a[kCount], sums[kCount];
      unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA {
        a[i] = read<V>(values + i / vectors * stride + i % vectors * kVectorBytes);
        sums[i] = V{};
      });
      for (int64_t quad = 0; quad < quads; ++quad) {
        const auto field = [&](int i, int index) GRADKIT_INLINE_LAMBDA {
          return fields + quad * Steps::kQuad + i * Steps::kPoint + index * Steps::kField;
        };
        if constexpr (tabled) {
          if (quad == kPrefetchingQuad) tile_.ahead->step();
          add_quad<together, vectors>(table_[quad], field, a, sums);
        } else {
          tile_.ahead->step();
          add_quad<together, vectors>(quad_at(quad), field, a, sums);
        }
      }
      if (together == 1 && weights_.needs_care(side, point)) {
        unroll<vectors>([&](auto v) GRADKIT_INLINE_LAMBDA {
          sums[v] = with_rare_pairs(sums[v], point, offset_ + v * kVectorBytes);
        });
      }
      add_pairwise(sums, run, last, stack, level);
      if (last) store_totals<vectors>(point, sums);
      values += together * stride;
      fields += together * Steps::kPoint;
      stack += kCount;
    }
  }

  // Adding 0 turns -0 into +0, as the other kernels have it.
  template <int vectors, int count>
  GRADKIT_INLINE void store_totals(int64_t point, const V (&sums)[count]) const {
    const DenseRows<std::byte> totals{sums_.totals.row(point) + offset_, sums_.totals.row_stride};
    unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA {
      write(totals.row(i / vectors) + i % vectors * kVectorBytes, sums[i] + 0);
    });
  }

  // A huge point has rare pairs alone, and its quads may have made a NaN of their zeros.
  [[gnu::noinline]] V with_rare_pairs(V sum, int64_t point, int64_t offset) const {
    if (weights_.is_huge(side, point)) sum = V{};
    const V a = read<V>(tile_.points[side].row(point) + offset);
    for (int64_t other = first_, end = first_ + run_length(); other < end; ++other) {
      const int64_t row = side == kRows ? point : other, column = side == kRows ? other : point;
      if (!weights_.is_rare(row, column)) continue;
      V weights[kPairPlanes] = {};
      weights[kDistanceGradPlane] = splat(read<T>(tile_.grad.row(row) + column * kItemBytes<T>));
      weights[kDistancePlane] =
          splat(tile_.norm == Norm::kSquared
                    ? T(kSquareDivisor)
                    : read<T>(tile_.distances.row(row) + column * kItemBytes<T>));
      Guarded<TwoTerm>::weigh(weights[kDistanceGradPlane], weights[kDistancePlane], tile_.order,
                              weights);
      const V d = a - read<V>(tile_.points[1 - side].row(other) + offset);
      const Factors<V> term = Guarded<TwoTerm>::factors(d, weights, tile_.order);
      sum = fma(term.a, term.b, sum);
    }
    return sum;
  }

  const BackwardTile<T>& tile_;
  const QuadWeights<T>& weights_;
  const QuadSide<T> sums_;
  const int64_t points_, others_;
  // The strip's place in each point in bytes, and the run's first point.
  int64_t offset_ = 0, first_ = 0;
  // It stays in L1 while the points pass over it.
  TabledQuad<T> table_[kRunQuads];
};

}  // namespace

template <class T>
void add_in_quads(const BackwardTile<T>& tile, const QuadSide<T> (&sides)[2]) {
  const QuadWeights<T> weights(tile, sides[kRows].fields, sides[kColumns].fields);
  SideSums<T, kRows> rows(tile, weights, sides[kRows]);
  SideSums<T, kColumns> columns(tile, weights, sides[kColumns]);
  const bool both = sides[kColumns].fields != nullptr;
  tile.ahead->spread_over(rows.steps() + (both ? columns.steps() : 0));
  rows.add();
  if (both) columns.add();
}

template void add_in_quads(const BackwardTile<float>&, const QuadSide<float> (&)[2]);
template void add_in_quads(const BackwardTile<double>&, const QuadSide<double> (&)[2]);

}  // namespace gradkit::GRADKIT_ISA
