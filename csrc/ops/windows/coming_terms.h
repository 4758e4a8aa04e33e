// Which terms to prefetch while others are summed and written. The queue's unit of effort is the
// adding of one term.
#pragma once

#include "core/summation.h"
#include "ops/windows/tile.h"

namespace gradkit::GRADKIT_ISA::windows {

// Spreads over `effort` the fetching of `terms`, moved by each of `lags` as in any_strides.h.
inline void queue_terms(PrefetchQueue& ahead, const Work& work, const Tile& tile,
                        const Terms& terms, Range lags, int64_t effort) {
  const auto stride = [&](int axis) { return work.axes[axis].strides[kGrad]; };
  ahead.clear();
  ahead.add(ahead_of(tile.grad_out, tile.grad), item_size(work.dtype),
            {{{0, tile.ranges[kInner].count}, stride(kInner)},
             {{0, tile.ranges[kOuter].count}, stride(kOuter)},
             {terms.windows, stride(kHop)},
             {terms.elements, stride(kPhase)},
             {lags, lags.end() > 1 ? work.step * stride(kPhase) - stride(kHop) : 0}});
  if (ahead.bytes() <= kMostQueuedBytes) ahead.spread_over(effort);
}

// All that `next` adds to `now`, which is about to be summed and written.
inline void queue_tile(PrefetchQueue& ahead, const Work& work, const Tile& now, const Tile& next) {
  const Range hops = next.ranges[kHop], phases = next.ranges[kPhase];
  const int64_t effort = now.outputs() * (work.terms + (work.streaming ? kWriteEffort : 0));
  if (work.path != Path::kAnyStrides) {
    const Range begun =
        Range::between(ceil_div(phases.first, work.step), ceil_div(phases.end(), work.step));
    return queue_terms(ahead, work, next, {begun.within({0, work.windows}), {0, work.size}}, {0, 1},
                       effort);
  }
  const Range lags =
      Range{0, ceil_div(greater<int64_t>(work.size - phases.first, 0), work.step)}.within(
          Range::between(hops.first - work.windows + 1, hops.end()));
  queue_terms(ahead, work, next, {hops, phases.within({0, work.size})}, lags, effort);
}

// One run of a tile, while an earlier run is summed.
inline void queue_run(PrefetchQueue& ahead, const Work& work, const Tile& tile, const Terms& run) {
  const int64_t effort = tile.outputs() * kRunLength, step = work.step;
  const Range positions = tile.positions(work);
  const Range reaching =
      Range::between(greater<int64_t>(positions.first - run.elements.end() + step, 0) / step,
                     ceil_div(greater<int64_t>(positions.end() - run.elements.first, 0), step));
  const Range windows = run.windows.within(reaching);
  const Range reached = Range::between(positions.first - (windows.end() - 1) * step,
                                       positions.end() - windows.first * step);
  queue_terms(ahead, work, tile, {windows, run.elements.within(reached)}, {0, 1}, effort);
}

}  // namespace gradkit::GRADKIT_ISA::windows
