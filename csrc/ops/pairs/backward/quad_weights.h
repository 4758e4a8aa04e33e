// Weighing a tile's pairs for quads.h. A point is huge if one of the panel's coordinates is NaN or
// above kLargestInQuad. A pair with a distance other than 0 is rare if it has a huge point, or if
// its weight is above that limit, NaN or has underflowed. It then weighs 0 in its quad, and is
// added by itself.
#pragma once

#include "ops/pairs/backward/quads.h"
#include "ops/pairs/backward/tile.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {

// The values from one field, point or quad of a side to the next.
template <int side>
struct QuadSteps {
  static constexpr int64_t kField = quad_field_step(side);
  static constexpr int64_t kPoint = side == kRows ? kQuadFields * kField : 1;
  static constexpr int64_t kQuad = side == kRows ? 1 : kQuadFields * kField;
};

template <class T>
class QuadWeights {
  using V = Vec<T>;
  static_assert(kRowsWeighedAtOnce % kQuad == 0);

 public:
  // `fields` is each side's scratch. The columns' is null if their sums are not wanted.
  QuadWeights(const BackwardTile<T>& tile, T* row_fields, T* column_fields)
      : tile_(tile), fields_{row_fields, column_fields} {
    for (int side : kSides) {
      for (int64_t point = 0; tile.has_huge_points && point < points_on(side); ++point) {
        is_huge_[side][point] = needs_care_[side][point] =
            any_above<T>({tile.points[side].row(point), 0}, 1, tile.coordinates, kLargestInQuad<T>);
      }
    }
    column_fields ? weigh_tile<true>() : weigh_tile<false>();
  }

  int64_t points_on(int side) const { return side == kRows ? tile_.rows : tile_.columns; }
  bool is_huge(int side, int64_t point) const { return is_huge_[side][point]; }
  // Whether the point is huge or has a rare pair.
  bool needs_care(int side, int64_t point) const { return needs_care_[side][point]; }
  bool any_needs_care() const { return any_needs_care_; }
  bool is_rare(int64_t row, int64_t column) const {
    return needs_care_[kRows][row] && *tile_.planes.at(row, column) != 0;
  }

  // From here, QuadSteps<side> holds to the last point, and to the end of the quad's run.
  template <int side>
  T* fields_of(int64_t point, int64_t quad) const {
    using Steps = QuadSteps<side>;
    if constexpr (side == kColumns) return fields_[side] + point + quad * Steps::kQuad;
    return fields_[side] + (quad / kBlock * tile_.rows + point) * Steps::kPoint + quad % kBlock;
  }

 private:
  template <bool both>
  void weigh_tile() {
    for (int64_t row = 0; row < tile_.rows; row += kRowsWeighedAtOnce) {
      const int64_t end = lesser(row + kRowsWeighedAtOnce, tile_.rows);
      if (!tile_.has_huge_points && !weigh_rows<both, false>(row, end)) continue;
      weigh_rows<both, true>(row, end);
      for (int64_t marked = row; marked < end; ++marked) note_rare_pairs(marked);
    }
  }

  // Unless `guarded`, returns whether they have to be weighed again so.
  template <bool both, bool guarded>
  [[gnu::noinline]] bool weigh_rows(int64_t row, int64_t end) {
    V least = splat<T>(1), total{};
    for (; row < end; ++row) {
      weigh_row<both, guarded>(row, least, total);
      if (both && (row % kQuad == kQuad - 1 || row + 1 == end)) join_rows(row);
    }
    return any((least < Format<T>::kSmallestNormal) | ~(total <= kLargestInQuad<T>));
  }

  void note_rare_pairs(int64_t row) {
    const T* marks = tile_.planes.at(row);
    for (int64_t column = 0; column < tile_.columns; column += kLanes<T>) {
      const Mask<T> rare = read<V>(marks + column) != 0;
      for (int lane = 0; any(rare) && lane < kLanes<T>; ++lane) {
        if (rare[lane]) needs_care_[kRows][row] = needs_care_[kColumns][column + lane] = true;
      }
    }
    any_needs_care_ |= needs_care_[kRows][row] || tile_.has_huge_points;
  }

  // The largest weights of a vector of pairs. None passes for a huge point.
  V largest_weights(int64_t row, int64_t column) const {
    V largest = splat(kLargestInQuad<T>);
    for (int lane = 0; tile_.has_huge_points && lane < kLanes<T>; ++lane) {
      if (is_huge_[kRows][row] || is_huge_[kColumns][column + lane]) largest[lane] = -1;
    }
    return largest;
  }

  // With `guarded` it marks the rare pairs in the first plane. Without, it only takes the weights'
  // sizes into their `least` and their `total`.
  template <bool both, bool guarded>
  GRADKIT_INLINE void weigh_row(int64_t row, V& least, V& total) {
    const std::byte *grad = tile_.grad.row(row), *distances = tile_.distances.row(row);
    const int64_t columns = tile_.columns;
    const bool is_squared = tile_.norm == Norm::kSquared;
    const auto weigh = [&](int64_t column, V g, V c) GRADKIT_INLINE_LAMBDA {
      if (is_squared) c = splat(T(kSquareDivisor));
      V weights = g / c;
      const V sizes = abs(weights);
      if constexpr (guarded) {
        const Mask<T> plain = (sizes <= largest_weights(row, column)) &
                              ((sizes >= Format<T>::kSmallestNormal) | (g == 0));
        write(tile_.planes.at(row, column), keep_if(~plain & (c != 0), splat<T>(1)));
        weights = keep_if(plain, weights);
      } else {
        total += sizes;
        least = g != 0 ? min(sizes, least) : least;
      }
      if constexpr (both) write(last_rows_[row % kQuad] + column, weights);
      return weights;
    };
    int64_t first = 0;
    V weights[kQuad];
    for (; first + kQuad * kLanes<T> <= columns; first += kQuad * kLanes<T>) {
      unroll<kQuad>([&](auto i) GRADKIT_INLINE_LAMBDA {
        const int64_t column = first + i * kLanes<T>, offset = column * kItemBytes<T>;
        if constexpr (i * kVectorBytes % kLineBytes == 0) {
          prefetch(ahead_of(grad + offset, kWeighedRowsAhead * tile_.grad.row_stride));
          prefetch(ahead_of(distances + offset, kWeighedRowsAhead * tile_.distances.row_stride));
        }
        weights[i] = weigh(column, load<T>(grad + offset), load<T>(distances + offset));
      });
      join_columns(row, first, weights);
    }
    if (first < columns) {
      unroll<kQuad>([&](auto i) GRADKIT_INLINE_LAMBDA {
        const int64_t column = first + i * kLanes<T>, offset = column * kItemBytes<T>;
        const int64_t count = lesser<int64_t>(columns - column, kLanes<T>);
        weights[i] = V{};
        if (count <= 0) return;
        const V c = load_first<T>(distances + offset, count);
        weights[i] = weigh(column, load_first<T>(grad + offset, count),
                           first_lanes<T>(count) ? c : splat<T>(1));
      });
      join_columns(row, first, weights);
    }
  }

  // Takes the weights of the columns from `first` on, in order.
  GRADKIT_INLINE void join_columns(int64_t row, int64_t first, const V (&weights)[kQuad]) const {
    const auto unzip = [](const V(&from)[kQuad], V(&to)[kQuad]) GRADKIT_INLINE_LAMBDA {
      unroll<kQuad>([&](auto i) GRADKIT_INLINE_LAMBDA {
        to[i] = shuffle<unzipped_lane<i / 2>>(from[i % 2 * 2], from[i % 2 * 2 + 1]);
      });
    };
    V halves[kQuad], members[kQuad];
    unzip(weights, halves);
    unzip(halves, members);
    write_quad_fields(members, fields_of<kRows>(row, first / kQuad), QuadSteps<kRows>::kField);
  }

  // Takes the weights of the quad of rows that ends with `last`.
  void join_rows(int64_t last) const {
    T* fields = fields_of<kColumns>(0, last / kQuad);
    for (int64_t column = 0, end = tile_.columns; column < end; column += kLanes<T>) {
      V members[kQuad];
      unroll<kQuad>([&](auto i) GRADKIT_INLINE_LAMBDA {
        members[i] = i <= last % kQuad ? read<V>(last_rows_[i] + column) : V{};
      });
      write_quad_fields(members, fields + column, QuadSteps<kColumns>::kField);
    }
  }

  const BackwardTile<T>& tile_;
  T* const fields_[2];
  bool is_huge_[2][kQuadTilePoints] = {}, needs_care_[2][kQuadTilePoints] = {};
  bool any_needs_care_ = false;
  alignas(kLineBytes) T last_rows_[kQuad][kQuadTilePoints];
};

}  // namespace gradkit::GRADKIT_ISA
