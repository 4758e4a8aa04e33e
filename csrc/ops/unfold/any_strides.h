// The path for any layout. The outputs at (hop, phase) take element lag * step + phase of window
// hop - lag, so each lag adds one strided box of grad_out to the tile. Vectors run along whichever
// axis suits grad_out's layout, and nothing outside the box is read.
#pragma once

#include "ops/unfold/tile.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {

// One axis of a box of terms: bytes apart in grad_out, and values apart in the tile.
struct BoxAxis {
  int64_t count;
  int64_t stride;
  int64_t pitch;
};

template <class S>
void add_rows(const std::byte* source, Compute<S>* sums, BoxAxis rows, BoxAxis lanes) {
  using T = Compute<S>;
  constexpr int kWidth = kLanes<T>;
  const int64_t whole = lanes.count / kWidth * kWidth, stride = lanes.stride;
  const auto add = [](T* at, Vec<T> terms)
                       GRADKIT_INLINE_LAMBDA { store<T>(at, load<T>(at) + terms); };
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::byte* from = source + row * rows.stride;
    T* to = sums + row * rows.pitch;
    const auto add_vectors = [&](const auto& vector_at) GRADKIT_INLINE_LAMBDA {
      for (int64_t i = 0; i < whole; i += kWidth) add(to + i, vector_at(from + i * stride));
    };
    if (stride == kItemBytes<S>) {
      add_vectors([](const std::byte* at) GRADKIT_INLINE_LAMBDA { return load<S>(at); });
    } else if (stride == 0) {
      const Vec<T> terms = gather<S>(from, 0);
      add_vectors([&](const std::byte*) GRADKIT_INLINE_LAMBDA { return terms; });
    } else if (stride == -kItemBytes<S>) {
      add_vectors([](const std::byte* at) GRADKIT_INLINE_LAMBDA {
        return reverse(load<S>(at - (kWidth - 1) * kItemBytes<S>));
      });
    } else {
      add_vectors([&](const std::byte* at) GRADKIT_INLINE_LAMBDA { return gather<S>(at, stride); });
    }
    for (int64_t i = whole; i < lanes.count; ++i) to[i] += load_one<S>(from + i * stride);
  }
}

template <class S>
void sum_any_strides(const Work& work, const Tile& tile, const Terms& terms) {
  __builtin_memset(tile.sums, 0, static_cast<size_t>(work.tile_bytes));
  if (terms.elements.empty()) return;
  const TileAxis &hop = work.axes[kHop], &phase = work.axes[kPhase];
  const Range tile_hops = tile.ranges[kHop], tile_phases = tile.ranges[kPhase];
  const Range lags =
      Range{terms.elements.begin / work.step, ceil_div(terms.elements.end, work.step)}.within(
          {tile_hops.begin - terms.windows.end + 1, tile_hops.end - terms.windows.begin});
  // The greatest lag is the earliest window.
  for (int64_t lag = lags.end - 1; lag >= lags.begin; --lag) {
    const Range hops = tile_hops.within(terms.windows.shifted(lag));
    const Range phases = tile_phases.within(terms.elements.shifted(-lag * work.step));
    if (phases.empty()) continue;
    const std::byte* source = tile.grad + (hops.begin - lag) * hop.strides[kGrad] +
                              (lag * work.step + phases.begin) * phase.strides[kGrad];
    auto* sums = reinterpret_cast<Compute<S>*>(tile.sums) +
                 (hops.begin - tile_hops.begin) * hop.pitch +
                 (phases.begin - tile_phases.begin) * phase.pitch;
    BoxAxis box[kTileRank];
    for (int i = 0; i < kTileRank; ++i) {
      const int axis = work.order[i];
      const Range range = axis == kHop ? hops : axis == kPhase ? phases : tile.ranges[axis];
      box[i] = {range.count(), work.axes[axis].strides[kGrad], work.axes[axis].pitch};
    }
    for (int64_t a = 0; a < box[0].count; ++a) {
      for (int64_t b = 0; b < box[1].count; ++b) {
        add_rows<S>(source + a * box[0].stride + b * box[1].stride,
                    sums + a * box[0].pitch + b * box[1].pitch, box[2], box[3]);
      }
    }
  }
}

}  // namespace gradkit::GRADKIT_ISA
