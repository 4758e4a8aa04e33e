// The sinks of softmin and kernel_sum. In a tile, column j of a row goes to sub-sum j mod kBlock,
// in sequence, and the sub-sums are folded.
#include "ops/pairs/sinks/soft/soft_sink.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// A tile's sums are each row's least cost, and then each row's total of powers.
template <class T>
class SoftminSink final : public SoftSink<T> {
  using V = Vec<T>;
  using Base = SoftSink<T>;
  using Base::exponentials_, Base::sums, Base::weights_;
  static constexpr int kRowVectors = kSoftTileRows / kLanes<T>;

 public:
  using Base::Base;

  void take(Matrix<T> distances, Range rows, Range columns) override {
    this->load_weights(columns);
    if (rows.count < kSoftTileRows) clear(kRows);
    T* least = sums(kRows);
    for (int64_t row = 0; row < rows.count; ++row) {
      this->hide_dropped(distances.at(row), columns.count);
      least[row] = least_cost(as_vectors(distances.at(row)), columns.count);
    }
    for (int64_t row = 0; row < rows.count; ++row)
      least[kSoftTileRows + row] =
          total_of(as_vectors(distances.at(row)), columns.count, least[row]);
    this->keep_sums(kRows, rows, columns);
  }

 private:
  // NaNs aside. They reach the total.
  GRADKIT_INLINE T least_cost(V* costs, int64_t count) const {
    const V* offsets = as_vectors(weights_.values);
    V least[kStepVectors<T>];
    for (V& some : least) some = splat(T(__builtin_inf()));
    for (int64_t first = 0; first * kLanes<T> < count; first += kStepVectors<T>) {
      unroll<kStepVectors<T>>([&](auto i) GRADKIT_INLINE_LAMBDA {
        least[i] = min(costs[first + i] += offsets[first + i], least[i]);
      });
    }
    unroll<kStepVectors<T>>([&](auto i)
                                GRADKIT_INLINE_LAMBDA { least[0] = min(least[i], least[0]); });
    return least_lane(least[0]);
  }

  GRADKIT_INLINE T total_of(const V* costs, int64_t count, T least) const {
    const V from = finite_or_zero(splat(least));
    V totals[kBlockVectors<T>] = {};
    Exponentials<T>(exponentials_)
        .over_row(
            count, [&](int64_t v) GRADKIT_INLINE_LAMBDA { return from - costs[v]; },
            [&](auto i, int64_t, V power, V)
                GRADKIT_INLINE_LAMBDA { totals[i % kBlockVectors<T>] += power; });
    return fold_lanes(totals);
  }

  void clear(int side) override {
    for (int v = 0; side == kRows && v < 2 * kRowVectors; ++v)
      as_vectors(sums(kRows))[v] = splat(v < kRowVectors ? T(__builtin_inf()) : T(0));
  }

  void combine(int, const T* earlier) override {
    for (int v = 0; v < kRowVectors; ++v) {
      V &least = as_vectors(sums(kRows))[v], &total = as_vectors(sums(kRows))[kRowVectors + v];
      const V earlier_least = read<V>(earlier + v * kLanes<T>), joint = min(earlier_least, least);
      V gaps[] = {finite_or_zero(joint) - earlier_least, finite_or_zero(joint) - least}, powers[2];
      exponentials_.of(gaps, powers);
      total = fma(read<V>(earlier + kSoftTileRows + v * kLanes<T>), powers[0], total * powers[1]);
      least = joint;
    }
  }

  void write_results(int side, int64_t tile) override {
    if (side != kRows) return;
    const Range rows = this->soft_.sides[kRows].tiles[tile];
    const auto store = [&](int output, T* values) {
      this->store(output, rows, 1, Layout::kPointColumns, {values, 0});
    };
    store(kLeastOutput, sums(kRows));
    store(kTotalOutput, sums(kRows) + kSoftTileRows);
    V* values = as_vectors(sums(kRows));
    for (int v = 0; v < kRowVectors; ++v)
      values[v] =
          fma(splat(-this->eps_ * kLn2<T>), log2_of_total(values[kRowVectors + v]), values[v]);
    store(kResultOutput, sums(kRows));
  }
};

// A tile's sums have a row of channels for each row.
template <class T>
class KernelSumSink final : public SoftSink<T> {
  using V = Vec<T>;
  using Base = SoftSink<T>;
  using Base::soft_, Base::sums, Base::weights_;
  // Eight independent sums hide an FMA's latency.
  static constexpr int kSums = kFillsRegisters ? greater(8 / kBlockVectors<T>, 1) : 1;
  static constexpr int kChannelsAtOnce = lesser(kSums, 2);

 public:
  using Base::Base;

  void take(Matrix<T> distances, Range rows, Range columns) override {
    this->load_weights(columns);
    if (rows.count < kSoftTileRows) this->clear(kRows);
    for (int64_t row = 0; row < rows.count; ++row)
      find_powers(this->exponentials_, distances.at(row), columns.count, distances.at(row));
    int64_t channel = 0;
    for (; channel + kChannelsAtOnce <= soft_.channels; channel += kChannelsAtOnce)
      add_channels<kSums / kChannelsAtOnce, kChannelsAtOnce>(distances, rows.count, columns.count,
                                                             channel);
    if (channel < soft_.channels)
      add_channels<kSums, 1>(distances, rows.count, columns.count, channel);
    this->keep_sums(kRows, rows, columns);
  }

 private:
  // The last group repeats the last row.
  template <int together, int channels>
  [[gnu::noinline]] void add_channels(Matrix<T> powers, int64_t rows, int64_t columns,
                                      int64_t channel) const {
    constexpr int kVectors = kBlockVectors<T>;
    const Matrix<T> results{sums(kRows), soft_.channels}, v{weights_.at(channel), weights_.pitch};
    for (int64_t first = 0; first < rows; first += together) {
      const auto row = [&](int i) GRADKIT_INLINE_LAMBDA { return lesser(first + i, rows - 1); };
      V totals[together * channels][kVectors] = {};
      for (int64_t column = 0; column < columns; column += kBlock) {
        unroll<kVectors * together * channels>([&](auto i) GRADKIT_INLINE_LAMBDA {
          constexpr int kPart = i / (together * channels), kSum = i % (together * channels);
          totals[kSum][kPart] =
              fma(as_vectors(powers.at(row(kSum / channels), column))[kPart],
                  as_vectors(v.at(kSum % channels, column))[kPart], totals[kSum][kPart]);
        });
      }
      unroll<together * channels>([&](auto i) GRADKIT_INLINE_LAMBDA {
        *results.at(row(i / channels), channel + i % channels) = fold_lanes(totals[i]);
      });
    }
  }

  void write_results(int side, int64_t tile) override {
    if (side != kRows) return;
    this->store(kResultOutput, soft_.sides[kRows].tiles[tile], soft_.channels, Layout::kPointRows,
                {sums(kRows), soft_.channels});
  }
};

template <class T>
void run_values(const SoftWork& work, const Launch& launch) {
  work.is_softmin ? run_soft<SoftminSink<T>, T>(work, launch)
                  : run_soft<KernelSumSink<T>, T>(work, launch);
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const pairs::SoftWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.dtype == DType::kFloat64 ? run_values<double> : run_values<float>)(work, launch);
}
