// Many batches of very few points: each lane holds a batch. One pair's differences across the
// batches make a tile of columns against a single row at the origin, so the arithmetic, and every
// bit, is that of the walks.
#include "ops/pairs/backward/terms.h"
#include "ops/pairs/backward/tile.h"
#include "ops/pairs/batched/work.h"
#include "ops/pairs/metrics/products.h"

namespace gradkit::GRADKIT_ISA {
namespace {

template <class T>
class BatchedTask {
 public:
  BatchedTask(const BatchedWork& work, const Launch& launch, const Worker& worker, Range batches)
      : work_(work),
        launch_(launch),
        worker_(worker),
        batches_(batches),
        coordinates_(work.panels.count),
        vectors_(round_up(batches.count, kBlock) / kLanes<T>),
        differences_(matrix(work.differences)) {
    for (int side = kRows; side <= kColumns; ++side) {
      if (batches.count % kBlock != 0) clear(side, work.points[side]);
      visit_points(
          side, kPoint, work.points[side], [&](int64_t offset, const Block& block, T* values) {
            pack(launch.inputs[work.sides[side].input] + offset, block, values, differences_.pitch);
          });
    }
  }

  void measure(const FixedPower& power) {
    const Matrix<T> distances = matrix(work_.pairs[0]);
    ForwardTile<T> tile{work_.norm, Powers<T>(work_.p, power), 1, batches_.count, coordinates_};
    tile.row_points = {origin_, 0};
    tile.column_points = differences_;
    tile.scales = matrix(work_.pairs[1]);
    tile.ahead = &nothing_ahead_;
    for (int64_t row = 0; row < count_of(kRows); ++row) {
      for (int64_t column = 0; column < count_of(kColumns); ++column) {
        const bool by_products = work_.metric == Metric::kProducts;
        if (by_products && !multiply(row, column, distances.at(column))) continue;
        subtract(row, column);
        tile.results = {reinterpret_cast<std::byte*>(distances.at(column))};
        const bool marked =
            by_products ? remeasure_vectors(tile, Which::kMarked) : measure_pairs(tile);
        if (marked && find_scales(tile)) measure_scaled_pairs(tile);
      }
      visit_pairs(kDistance, row, distances, [&](int64_t offset, const Block& block, T* values) {
        unpack(values, distances.pitch, block, launch_.outputs[0] + offset);
      });
    }
  }

  void differentiate(const FixedPower& power) {
    const Matrix<T> grad = matrix(work_.pairs[0]), distances = matrix(work_.pairs[1]);
    BackwardTile<T> tile{};
    tile.norm = work_.norm;
    tile.order = {work_.p, power};
    tile.rows = 1;
    tile.columns = batches_.count;
    tile.coordinates = coordinates_;
    tile.points[kRows] = {reinterpret_cast<const std::byte*>(origin_)};
    tile.points[kColumns] = dense_rows<const std::byte>(differences_);
    tile.ahead = &nothing_ahead_;
    bool needs_plain_differences = false;
    with_term<T>(work_.norm,
                 [&]<class Term>(Term) { needs_plain_differences = Term::kNeedsPlainDifferences; });
    const int last_side = work_.sides[kColumns].output == kNotWanted ? kRows : kColumns;
    for (int side = kRows; side <= last_side; ++side) clear(side, work_.sums[side]);
    for (int64_t row = 0; row < count_of(kRows); ++row) {
      load_pairs(kDistanceGradInput, kDistanceGrad, row, grad);
      load_pairs(kDistanceInput, kDistance, row, distances);
      for (int64_t column = 0; column < count_of(kColumns); ++column) {
        subtract(row, column);
        tile.has_extremes = needs_plain_differences &&
                            any_extreme<T>(tile.points[kColumns], coordinates_, batches_.count);
        tile.grad = {reinterpret_cast<const std::byte*>(grad.at(column))};
        tile.distances = {reinterpret_cast<const std::byte*>(distances.at(column))};
        for (int side = kRows; side <= last_side; ++side) {
          tile.column_sums = point(work_.sums[side], side == kRows ? row : column);
          add_in_pair_lanes(tile);
        }
      }
    }
    for (int side = kRows; side <= last_side; ++side) write_gradient(side);
  }

 private:
  int64_t count_of(int side) const { return work_.sides[side].points.count(); }

  Matrix<T> matrix(Buffer place) const {
    return {buffer_in<T>(launch_, place, worker_.index()), tile_pitch(work_.tiles.size)};
  }

  // A point has a row for each coordinate.
  Matrix<T> point(Buffer place, int64_t index) const {
    return {matrix(place).at(index * coordinates_), differences_.pitch};
  }

  int64_t values_of(int side) const { return count_of(side) * coordinates_ * differences_.pitch; }
  void clear(int side, Buffer place) const {
    __builtin_memset(matrix(place).values, 0, values_of(side) * sizeof(T));
  }

  void subtract(int64_t row, int64_t column) const {
    const Matrix<T> a = point(work_.points[kRows], row), b = point(work_.points[kColumns], column),
                    d = differences_;
    for (int64_t m = 0, coordinates = coordinates_, vectors = vectors_; m < coordinates; ++m) {
      for (int64_t v = 0; v < vectors; ++v) {
        as_vectors(d.at(m))[v] = as_vectors(b.at(m))[v] - as_vectors(a.at(m))[v];
      }
    }
  }

  // Sets one pair's distances as multiply_pairs does. Returns whether it marked any.
  bool multiply(int64_t row, int64_t column, T* distances) const {
    const Matrix<T> points[] = {point(work_.points[kRows], row),
                                point(work_.points[kColumns], column)};
    const ProductGuard<T> guard(coordinates_, work_.norm);
    Mask<T> marked{};
    for (int64_t v = 0; v < vectors_; ++v) {
      const auto value = [&](int side, int64_t m)
                             GRADKIT_INLINE_LAMBDA { return as_vectors(points[side].at(m))[v]; };
      Vec<T> squares[2], products[1];
      sum_stripes(coordinates_, squares, [&](int64_t m) GRADKIT_INLINE_LAMBDA {
        unroll<2>([&](auto side) GRADKIT_INLINE_LAMBDA {
          squares[side] = fma(value(side, m), value(side, m), squares[side]);
        });
      });
      sum_in_runs<kProductRunLength, 1>(
          coordinates_, products, [&](int64_t m) GRADKIT_INLINE_LAMBDA {
            products[0] = fma(value(kRows, m), value(kColumns, m), products[0]);
          });
      as_vectors(distances)[v] = guard.distances(squares[kRows] + squares[kColumns], products[0]);
      marked |= (as_vectors(distances)[v] < 0) & first_lanes<T>(batches_.count - v * kLanes<T>);
    }
    return any(marked);
  }

  // The visitors get a byte offset in the tensor, a block with a column for each batch, and its
  // place in the tile.
  template <class Visit>
  void visit_points(int side, Operand operand, Buffer place, const Visit& visit) const {
    const PointSet& set = work_.sides[side];
    for_each_stretch(set.batches, batches_, [&](const Nest::Stretch& stretch, int64_t lane) {
      const Block block{work_.dtype, coordinates_, stretch.axis.size,
                        set.coordinate_strides[operand], stretch.axis.strides[operand]};
      for (int64_t index = 0; index < count_of(side); ++index) {
        visit(stretch.start[operand] + set.points.offsets_at(index)[operand], block,
              point(place, index).at(0, lane));
      }
    });
  }

  template <class Visit>
  void visit_pairs(Operand operand, int64_t row, Matrix<T> pairs, const Visit& visit) const {
    const DType dtype = operand == kDistance ? work_.distance_dtype : work_.dtype;
    const int64_t start = work_.sides[kRows].points.offsets_at(row)[operand];
    for_each_stretch(
        work_.sides[kRows].batches, batches_, [&](const Nest::Stretch& across, int64_t lane) {
          for_each_stretch(work_.sides[kColumns].points, {0, count_of(kColumns)},
                           [&](const Nest::Stretch& down, int64_t column) {
                             visit(start + across.start[operand] + down.start[operand],
                                   Block{dtype, down.axis.size, across.axis.size,
                                         down.axis.strides[operand], across.axis.strides[operand]},
                                   pairs.at(column, lane));
                           });
        });
  }

  void load_pairs(int input, Operand operand, int64_t row, Matrix<T> pairs) const {
    visit_pairs(operand, row, pairs, [&](int64_t offset, const Block& block, T* values) {
      pack(launch_.inputs[input] + offset, block, values, pairs.pitch);
    });
  }

  void write_gradient(int side) const {
    Vec<T>* sums = as_vectors(matrix(work_.sums[side]).values);
    for (int64_t i = 0, count = values_of(side) / kLanes<T>; side == kRows && i < count; ++i)
      sums[i] = 0 - sums[i];
    visit_points(side, kPointGrad, work_.sums[side],
                 [&](int64_t offset, const Block& block, T* values) {
                   unpack(values, differences_.pitch, block,
                          launch_.outputs[work_.sides[side].output] + offset);
                 });
  }

  const BatchedWork& work_;
  const Launch& launch_;
  const Worker& worker_;
  const Range batches_;
  const int64_t coordinates_, vectors_;
  const Matrix<T> differences_;
  // A pass in pair lanes reads a few coordinates past the last.
  T origin_[kPassLength + kMostPairLaneCoordinates] = {};
  PrefetchQueue nothing_ahead_;
};

template <class T>
void run_batched(const BatchedWork& work, const Launch& launch) {
  const FixedPower power = power_for(work, work.backward);
  parallel_for(work.threads, work.tiles.pieces(), launch.interrupt,
               [&](int64_t tile, const Worker& worker) {
                 BatchedTask<T> task(work, launch, worker, work.tiles[tile]);
                 work.backward ? task.differentiate(power) : task.measure(power);
               });
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const pairs::BatchedWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.dtype == DType::kFloat64 ? run_batched<double> : run_batched<float>)(work, launch);
}
