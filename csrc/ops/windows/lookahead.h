// Fetches the next tile's terms while this tile is summed and written. The sums visit them in an
// order that the hardware cannot predict; this reads them in address order, at an even pace.
#pragma once

#include "core/summation.h"
#include "ops/windows/tile.h"

namespace gradkit::GRADKIT_ISA::windows {

class Lookahead {
 public:
  // Fetches nothing until it is aimed.
  explicit Lookahead(const std::byte* grad_out) : grad_out_(grad_out) {}

  void stop() { pace_ = at_ = goal_ = end_ = 0; }

  // Fetches all that `next` adds to `now`, which is about to be summed and written.
  void aim_at_tile(const Work& work, const Tile& now, const Tile& next) {
    const Range hops = next.ranges[kHop], phases = next.ranges[kPhase];
    const int64_t effort = now.outputs() * (work.terms + (work.streams ? kWriteEffort : 0));
    if (work.path != Path::kAnyStrides) {
      const Range begun{ceil_div(phases.begin, work.step), ceil_div(phases.end, work.step)};
      return aim(work, next, {begun.within({0, work.windows}), {0, work.size}}, {0, 1}, effort);
    }
    const Range lags =
        Range{0, ceil_div(greater<int64_t>(work.size - phases.begin, 0), work.step)}.within(
            {hops.begin - work.windows + 1, hops.end});
    aim(work, next, {hops, phases.within({0, work.size})}, lags, effort);
  }

  // Fetches one run of a tile while an earlier run is summed.
  void aim_at_run(const Work& work, const Tile& tile, const Terms& run) {
    const int64_t effort = tile.outputs() * kRunLength, step = work.step;
    const Range positions = tile.positions(work);
    const Range reaching{greater<int64_t>(positions.begin - run.elements.end + step, 0) / step,
                         ceil_div(greater<int64_t>(positions.end - run.elements.begin, 0), step)};
    const Range windows = run.windows.within(reaching);
    const Range reached{positions.begin - (windows.end - 1) * step,
                        positions.end - windows.begin * step};
    aim(work, tile, {windows, run.elements.within(reached)}, {0, 1}, effort);
  }

  GRADKIT_INLINE void after_adding(int64_t terms) { advance(terms); }
  GRADKIT_INLINE void after_writing(int64_t values) { advance(values * kWriteEffort); }

 private:
  // Writing a value takes about as long as adding this many terms.
  static constexpr int64_t kWriteEffort = 2;
  // Any more would leave the cache again before it was used.
  static constexpr double kMostBytes = 1 << 20;
  // The pace is a fixed-point number of bytes for each term added.
  static constexpr int kFractionBits = 12;

  struct Loop {
    int64_t count;
    int64_t stride;
    int64_t index;
  };

  // Spreads over `effort` the fetching of `terms`, moved by each of `lags` as in any_strides.h.
  void aim(const Work& work, const Tile& tile, const Terms& terms, Range lags, int64_t effort) {
    if (terms.windows.empty() || terms.elements.empty() || lags.empty()) return stop();
    const int64_t window_stride = work.axes[kHop].strides[kGrad];
    const int64_t element_stride = work.axes[kPhase].strides[kGrad];
    rank_ = 0;
    at_ = tile.grad;
    for (int axis = kInner; axis <= kOuter; ++axis) {
      add_loop({0, tile.ranges[axis].count()}, work.axes[axis].strides[kGrad]);
    }
    add_loop(terms.windows, window_stride);
    add_loop(terms.elements, element_stride);
    if (lags.end > 1) add_loop(lags, work.step * element_stride - window_stride);
    // The loops that leave no line out make one stretch.
    stretch_ = item_size(work.dtype);
    while (rank_ > 0 && loops_[rank_ - 1].stride < stretch_ + kLineBytes) {
      --rank_;
      stretch_ += (loops_[rank_].count - 1) * loops_[rank_].stride;
    }
    // It may start anywhere in a line.
    stretch_ += kLineBytes - item_size(work.dtype);
    goal_ = at_;
    end_ = at_ + stretch_;
    double bytes = static_cast<double>(stretch_);
    for (int i = 0; i < rank_; ++i) bytes *= static_cast<double>(loops_[i].count);
    if (bytes > kMostBytes) return stop();
    pace_ = ceil_div(static_cast<int64_t>(bytes) << kFractionBits, effort);
  }

  // Keeps the loops running upwards, and the longest stride first.
  GRADKIT_INLINE void add_loop(Range range, int64_t stride) {
    at_ += (stride < 0 ? range.end - 1 : range.begin) * stride;
    if (range.count() == 1 || stride == 0) return;
    int i = rank_++;
    for (; i > 0 && loops_[i - 1].stride < magnitude(stride); --i) loops_[i] = loops_[i - 1];
    loops_[i] = {range.count(), magnitude(stride), 0};
  }

  GRADKIT_INLINE void advance(int64_t effort) {
    goal_ += effort * pace_ >> kFractionBits;
    fetch();
    if (__builtin_expect(goal_ > end_, 0)) cross_stretches();
  }

  GRADKIT_INLINE void fetch() {
    int64_t at = at_;
    for (const int64_t end = lesser(goal_, end_); at < end; at += kLineBytes) {
      prefetch_to_l2(ahead_of(grad_out_, at));
    }
    at_ = at;
  }

  [[gnu::noinline]] void cross_stretches() {
    do {
      const int64_t beyond = goal_ - end_;
      if (!next_stretch()) return stop();
      at_ = end_ - stretch_;
      goal_ = at_ + beyond;
      fetch();
    } while (goal_ > end_);
  }

  GRADKIT_INLINE bool next_stretch() {
    for (int i = rank_ - 1; i >= 0; --i) {
      Loop& loop = loops_[i];
      if (++loop.index < loop.count) {
        end_ += loop.stride;
        return true;
      }
      end_ -= (loop.count - 1) * loop.stride;
      loop.index = 0;
    }
    return false;
  }

  const std::byte* grad_out_;
  // The loops step through stretches of `stretch_` bytes. What is left of one is [at_, end_).
  Loop loops_[kTileRank + 1];
  int rank_ = 0;
  int64_t stretch_ = 0;
  int64_t at_ = 0;
  int64_t end_ = 0;
  int64_t pace_ = 0;
  // Where `at_` should be by now.
  int64_t goal_ = 0;
};

}  // namespace gradkit::GRADKIT_ISA::windows
