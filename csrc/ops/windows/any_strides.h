// The path for any layout. The outputs at (hop, phase) take element lag * step + phase of window
// hop - lag, so each lag adds one strided box of grad_out to the tile. Vectors run along whichever
// axis suits grad_out's layout, and nothing outside the box is read.
#pragma once

#include "ops/windows/tile.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA::windows {

// One axis of a box of terms: bytes apart in grad_out, and values apart in the tile.
struct BoxAxis {
  int64_t count;
  int64_t stride;
  int64_t pitch;
};

template <class S>
void add_rows(const std::byte* source, Compute<S>* sums, const BoxAxis& rows, const BoxAxis& lanes,
              PrefetchQueue& ahead) {
  using T = Compute<S>;
  constexpr int kWidth = kLanes<T>;
  constexpr int64_t kItem = kItemBytes<S>;
  constexpr int64_t kBurst = kBurstVectors * kWidth;
  const int64_t count = lanes.count, whole = count & -kWidth;
  const int64_t row_count = rows.count, row_stride = rows.stride, pitch = rows.pitch;
  if (whole == 0) {
    for (int64_t i = 0; i < count; ++i) {
      const std::byte* from = source + i * lanes.stride;
      for (int64_t row = 0; row < row_count; ++row) {
        sums[row * pitch + i] += load_one<S>(from + row * row_stride);
      }
      ahead.step(row_count);
    }
    return;
  }
  const auto add = [](T* at, Vec<T> terms)
                       GRADKIT_INLINE_LAMBDA { store<T>(at, load<T>(at) + terms); };
  const auto add_all = [&](int64_t stride) GRADKIT_INLINE_LAMBDA {
    for (int64_t row = 0; row < row_count; ++row) {
      const std::byte* from = source + row * row_stride;
      T* to = sums + row * pitch;
      for (int64_t i = 0; i < whole;) {
        const int64_t burst = lesser(kBurst, whole - i);
        for (const int64_t end = i + burst; i < end; i += kWidth) {
          add(to + i, load_strided<S>(from + i * stride, stride));
        }
        ahead.step(burst);
      }
    }
    if (whole == count) return;
    // The last vector steps back, and drops the lanes that have been added. It comes this late
    // because loading part of a recent store stalls.
    const int64_t last = count - kWidth;
    const auto fresh = ElementLanes<T>(last - whole).within(kWidth);
    for (int64_t row = 0; row < row_count; ++row) {
      add(sums + row * pitch + last,
          keep_if(fresh, load_strided<S>(source + row * row_stride + last * stride, stride)));
    }
  };
  // Constant strides leave no test in the loop.
  if (lanes.stride == kItem) return add_all(kItem);
  if (lanes.stride == 0) return add_all(0);
  add_all(lanes.stride);
}

template <class S>
void sum_any_strides(const Work& work, const Tile& tile, const Terms& terms, PrefetchQueue& ahead) {
  __builtin_memset(tile.sums, 0, static_cast<size_t>(work.tile_bytes));
  if (terms.elements.empty()) return;
  const TileAxis &hop = work.axes[kHop], &phase = work.axes[kPhase];
  const Range tile_hops = tile.ranges[kHop], tile_phases = tile.ranges[kPhase];
  const Range lags =
      Range::between(terms.elements.first / work.step, ceil_div(terms.elements.end(), work.step))
          .within(Range::between(tile_hops.first - terms.windows.end() + 1,
                                 tile_hops.end() - terms.windows.first));
  // The greatest lag is the earliest window.
  for (int64_t lag = lags.end() - 1; lag >= lags.first; --lag) {
    const Range hops = tile_hops.within(terms.windows.shifted(lag));
    const Range phases = tile_phases.within(terms.elements.shifted(-lag * work.step));
    if (phases.empty()) continue;
    const std::byte* source = tile.grad_out + tile.grad + (hops.first - lag) * hop.strides[kGrad] +
                              (lag * work.step + phases.first) * phase.strides[kGrad];
    auto* sums = reinterpret_cast<Compute<S>*>(tile.sums) +
                 (hops.first - tile_hops.first) * hop.pitch +
                 (phases.first - tile_phases.first) * phase.pitch;
    BoxAxis box[kTileRank];
    for (int i = 0; i < kTileRank; ++i) {
      const int axis = work.order[i];
      const Range range = axis == kHop ? hops : axis == kPhase ? phases : tile.ranges[axis];
      box[i] = {range.count, work.axes[axis].strides[kGrad], work.axes[axis].pitch};
    }
    for (int64_t a = 0; a < box[0].count; ++a) {
      for (int64_t b = 0; b < box[1].count; ++b) {
        add_rows<S>(source + a * box[0].stride + b * box[1].stride,
                    sums + a * box[0].pitch + b * box[1].pitch, box[2], box[3], ahead);
      }
    }
  }
}

}  // namespace gradkit::GRADKIT_ISA::windows
