// The sink of softmin's and kernel_sum's gradients. From a tile of distances it makes their
// gradients, and hands both to the arithmetic of cdist's backward. A column's sums take a tile's
// rows in sequence.
#include "ops/pairs/backward/tile.h"
#include "ops/pairs/sinks/soft/soft_sink.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Sets row r of `results` to the sum over t of coefficient(r, t) times row t of `terms`, in the
// standard order, for whole steps of columns.
template <class T>
struct Combination {
  const T* coefficients;
  int64_t result_step, term_step;
  Matrix<T> terms;
  int64_t term_count, columns;

  void write_to(Matrix<T> results, int64_t count) const {
    int64_t row = 0;
    for (; row + kTogether <= count; row += kTogether) write_rows<kTogether>(results, row);
    for (; row < count; ++row) write_rows<1>(results, row);
  }

 private:
  using V = Vec<T>;
  static constexpr int kVectors = kFillsRegisters ? lesser(kStepVectors<T>, 4) : 1;
  static constexpr int kTogether = kFillsRegisters ? 8 / kVectors : 1;

  template <int together>
  [[gnu::noinline]] void write_rows(Matrix<T> results, int64_t row) const {
    constexpr int kCount = together * kVectors;
    const Combination given = *this;
    V stack[kMostLevels * kCount];
    for (int64_t column = 0; column < given.columns; column += kVectors * kLanes<T>) {
      V sums[kCount];
      for (int64_t run = 0, t = 0;; ++run) {
        unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA { sums[i] = V{}; });
        for (const int64_t end = lesser(given.term_count, t + kRunLength); t < end; ++t) {
          unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA {
            const T coefficient =
                given.coefficients[(row + i / kVectors) * given.result_step + t * given.term_step];
            sums[i] = fma(splat(coefficient), as_vectors(given.terms.at(t, column))[i % kVectors],
                          sums[i]);
          });
        }
        if (given.term_count <= kRunLength) break;
        add_pairwise(sums, run, t == given.term_count, stack);
        if (t == given.term_count) break;
      }
      unroll<kCount>([&](auto i) GRADKIT_INLINE_LAMBDA {
        as_vectors(results.at(row + i / kVectors, column))[i % kVectors] = sums[i];
      });
    }
  }

  // For more channels than any scratch could hold.
  static constexpr int kMostLevels = 40;
};

// A subnormal gradient would send its whole block through cdist's careful arithmetic.
template <class V>
GRADKIT_INLINE V unless_subnormal(V x) {
  return abs(x) < Format<LaneOf<V>>::kSmallestNormal ? V{} : x;
}

template <class T>
class GradientSink final : public SoftSink<T> {
  using V = Vec<T>;
  using Base = SoftSink<T>;
  using Base::batch_, Base::buffer, Base::eps_, Base::exponentials_, Base::launch_, Base::pitch_,
      Base::sums, Base::weights_;

 public:
  GradientSink(const SoftGradientWork& work, const Launch& launch, int64_t batch,
               const Worker& worker, const FixedPower& power)
      : Base(work, launch, batch, worker),
        work_(work),
        in_pair_lanes_(work.sums_in == Sums::kPairLanes),
        moves_points_((wants(kX1GradOutput) || wants(kX2GradOutput)) && work.norm != Norm::kZero &&
                      work.panels.count > 0),
        row_points_{buffer(work.own_points[kRows]), work.point_pitch},
        column_points_{buffer(work.own_points[kColumns]),
                       in_pair_lanes_ ? pitch_ : work.point_pitch},
        distance_grads_{buffer(work.distance_grads), pitch_},
        channel_sums_{sums(kColumns) + work.channel_sums_start, pitch_} {
    tile_.norm = work.norm;
    tile_.order = {work.p, power};
    tile_.coordinates = work.panels.count;
    tile_.points[kRows] = dense_rows<const std::byte>(row_points_);
    tile_.points[kColumns] = dense_rows<const std::byte>(column_points_);
    tile_.row_sums = dense_rows<std::byte>(Matrix<T>{sums(kRows), work.row_sums_pitch});
    tile_.column_sums = {wants(kX2GradOutput) ? sums(kColumns) : nullptr, column_points_.pitch};
    tile_.grad = dense_rows<const std::byte>(distance_grads_);
    tile_.planes = {buffer(work.planes), pitch_};
    tile_.plane_values = kSoftTileRows * pitch_;
    tile_.ahead = &nothing_ahead_;
    if (moves_points_)
      with_term<T>(work.norm, [&]<class Term>(Term) {
        needs_plain_differences_ = Term::kNeedsPlainDifferences;
      });
  }

  void take(Matrix<T> distances, Range rows, Range columns) override {
    if (this->load_weights(columns) && moves_points_) load_column_points(columns);
    const bool any_for_columns = work_.sums[kColumns].tile_values > 0;
    if (any_for_columns) this->clear(kColumns);
    if (!moves_points_ || rows.count < kSoftTileRows) this->clear(kRows);
    if (moves_points_)
      batch_.load_points(launch_, kRows, rows, {0, tile_.coordinates}, Layout::kPointRows,
                         row_points_);
    work_.is_softmin ? weigh_softmin(distances, rows, columns)
                     : weigh_kernel_sum(distances, rows, columns);
    if (moves_points_) {
      tile_.rows = rows.count;
      tile_.columns = columns.count;
      tile_.distances = dense_rows<const std::byte>(distances);
      tile_.has_extremes = has_extreme_columns_ ||
                           (needs_plain_differences_ &&
                            any_extreme<T>(tile_.points[kRows], rows.count, tile_.coordinates));
      in_pair_lanes_ ? add_in_pair_lanes(tile_) : add_in_coordinate_lanes(tile_);
    }
    if (work_.sums[kRows].tile_values > 0) this->keep_sums(kRows, rows, columns);
    if (any_for_columns) this->keep_sums(kColumns, rows, columns);
  }

 private:
  bool wants(int output) const { return work_.wanted[output]; }
  Layout column_layout() const {
    return in_pair_lanes_ ? Layout::kPointColumns : Layout::kPointRows;
  }
  V* eps_sums() const { return as_vectors(channel_sums_.at(work_.channels)); }

  // A dropped column's point may hold anything, and a weight of 0 would not hide a NaN.
  void load_column_points(Range columns) {
    const int64_t width = tile_.coordinates;
    batch_.load_points(launch_, kColumns, columns, {0, width}, column_layout(), column_points_);
    for (int64_t column = 0; this->drops_any_ && column < columns.count; ++column) {
      for (int64_t m = 0; this->is_dropped(column) && m < width; ++m)
        *(in_pair_lanes_ ? column_points_.at(m, column) : column_points_.at(column, m)) = 0;
    }
    has_extreme_columns_ =
        needs_plain_differences_ &&
        any_extreme<T>(tile_.points[kColumns], in_pair_lanes_ ? width : columns.count,
                       in_pair_lanes_ ? columns.count : width);
  }

  // A distance's gradient is the row's times the pair's weight w. The bias gets -eps times their
  // sum, and eps gets that of the gradient times log(w) - bias.
  void weigh_softmin(Matrix<T> distances, Range rows, Range columns) const {
    const Matrix<T> values{buffer(work_.row_values), kSoftTileRows};
    for (int i = 0; i < 3; ++i)
      this->load(kResultGradInput + i, rows, 1, Layout::kPointColumns, {values.at(i), 0});
    const V* offsets = as_vectors(weights_.values);
    V *bias_sums = as_vectors(channel_sums_.values), *eps_row = eps_sums();
    const bool for_eps = wants(kEpsGradOutput), for_bias = for_eps || wants(kWeightsGradOutput);
    const Exponentials<T> exponentials = exponentials_;
    for (int64_t row = 0; row < rows.count; ++row) {
      const T total = *values.at(2, row), share = total == 0 ? 0 : *values.at(0, row) / total;
      const V from = finite_or_zero(splat(*values.at(1, row)));
      const V log_total = for_eps ? log2_of_total(splat(total)) : V{};
      // Like a dropped column's, the point of a row with no column may hold anything.
      if (total == 0 && moves_points_)
        __builtin_memset(row_points_.at(row), 0, tile_.coordinates * sizeof(T));
      this->hide_dropped(distances.at(row), columns.count);
      const V* costs = as_vectors(distances.at(row));
      V* grads = as_vectors(distance_grads_.at(row));
      exponentials.over_row(
          columns.count,
          [&](int64_t v) GRADKIT_INLINE_LAMBDA { return from - (costs[v] + offsets[v]); },
          [&](auto, int64_t v, V power, V logarithm) GRADKIT_INLINE_LAMBDA {
            const V grad = unless_subnormal(power * share);
            grads[v] = grad;
            if (for_bias) bias_sums[v] += grad;
            if (for_eps) eps_row[v] = fma(grad, logarithm - log_total, eps_row[v]);
          });
    }
  }

  // A distance's gradient is -power * (grad . v) / eps, and eps gets it times log(power).
  void weigh_kernel_sum(Matrix<T> distances, Range rows, Range columns) const {
    const int64_t channels = work_.channels,
                  vectors = round_up(columns.count, kSoftStep) / kLanes<T>;
    const Matrix<T> grad{buffer(work_.row_values), channels},
        powers{buffer(work_.exponentials), pitch_};
    this->load(kResultGradInput, rows, channels, Layout::kPointRows, grad);
    for (int64_t row = 0; row < rows.count; ++row)
      find_powers(exponentials_, distances.at(row), columns.count, powers.at(row));
    if (wants(kWeightsGradOutput))
      Combination<T>{grad.values, 1, channels, powers, rows.count, vectors * kLanes<T>}.write_to(
          channel_sums_, channels);
    const bool for_eps = wants(kEpsGradOutput);
    if (!moves_points_ && !for_eps) return;
    Combination<T>{grad.values, channels, 1, weights_, channels, vectors * kLanes<T>}.write_to(
        distance_grads_, rows.count);
    const T slope = -1 / eps_;
    const Exponentials<T> exponentials = exponentials_;
    V* eps_row = eps_sums();
    for (int64_t row = 0; row < rows.count; ++row) {
      V* grads = as_vectors(distance_grads_.at(row));
      const V *row_powers = as_vectors(powers.at(row)),
              *row_distances = as_vectors(distances.at(row));
      for (int64_t v = 0; v < vectors; ++v) {
        const V value = unless_subnormal(row_powers[v] * grads[v] * slope);
        grads[v] = value;
        if (for_eps)
          eps_row[v] = fma(value, exponentials.logarithm_of(-row_distances[v]), eps_row[v]);
      }
    }
  }

  // What is not wanted is set to zero.
  void write_results(int side, int64_t tile) override {
    const Range points = work_.sides[side].tiles[tile];
    const int64_t width = work_.panels.count;
    const auto store = [&](int output, int64_t count, Layout layout, Matrix<T> values) {
      if (wants(output)) return this->store(output, points, count, layout, values);
      // Any buffer with room for a point's values will do.
      T* zeros = output == kWeightsGradOutput ? buffer(work_.row_values) : row_points_.values;
      __builtin_memset(zeros, 0, count * sizeof(T));
      this->store(output, points, count, Layout::kPointRows, {zeros, 0});
    };
    if (side == kRows)
      return store(kX1GradOutput, width, Layout::kPointRows, {sums(kRows), work_.row_sums_pitch});
    store(kX2GradOutput, width, column_layout(), tile_.column_sums);
    buffer_in<double>(
        launch_, work_.eps_sums)[this->batch_index_ * work_.sides[kColumns].tiles.pieces() + tile] =
        wants(kEpsGradOutput) ? eps_gradient(points) : 0;
    for (int64_t j = 0; work_.is_softmin && wants(kWeightsGradOutput) && j < points.count; ++j)
      channel_sums_.values[j] = 0 - eps_ * channel_sums_.values[j];
    store(kWeightsGradOutput, work_.channels, Layout::kPointColumns, channel_sums_);
  }

  double eps_gradient(Range columns) const {
    T* bias = distance_grads_.values;
    if (work_.is_softmin) this->load(kWeightsInput, columns, 1, Layout::kPointColumns, {bias, 0});
    const T *logarithms = channel_sums_.at(work_.channels), *bias_sums = channel_sums_.values;
    return sum_in_float64(columns.count, [&](int64_t j) {
      const double own = kLn2<double> * logarithms[j];
      return work_.is_softmin && bias_sums[j] != 0 ? own - double{bias[j]} * bias_sums[j] : own;
    });
  }

  const SoftGradientWork& work_;
  const bool in_pair_lanes_, moves_points_;
  const Matrix<T> row_points_, column_points_, distance_grads_, channel_sums_;
  bool needs_plain_differences_ = false, has_extreme_columns_ = false;
  BackwardTile<T> tile_{};
  PrefetchQueue nothing_ahead_;
};

template <class T>
void run_gradients(const SoftGradientWork& work, const Launch& launch) {
  run_soft<GradientSink<T>, T>(work, launch, power_for(work, true));
  const PointArray& result = work.outputs[kEpsGradOutput];
  const int64_t tiles = work.sides[kColumns].tiles.pieces();
  parallel_for(1, result.batches.count(), launch.interrupt, [&](int64_t batch, const Worker&) {
    const double* parts = buffer_in<double>(launch, work.eps_sums) + batch * tiles;
    write(launch.outputs[kEpsGradOutput] + result.batches.offsets_at(batch)[0],
          T(sum_in_float64(tiles, [&](int64_t tile) { return parts[tile]; })));
  });
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const pairs::SoftGradientWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.dtype == DType::kFloat64 ? run_gradients<double> : run_gradients<float>)(work, launch);
}
