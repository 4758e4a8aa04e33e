// Writes a finished tile of sums to `out`.
#pragma once

#include "ops/unfold/tile.h"
#include "simd/pack.h"

namespace gradkit::GRADKIT_ISA {

// Writes `counts` values along each axis, in as few and as large blocks as the layouts allow.
inline void write_box(const Work& work, const int64_t (&counts)[kTileRank], const std::byte* sums,
                      std::byte* out) {
  struct Side {
    int64_t count = 1, pitch = 1, stride = 0;
  } sides[kTileRank];
  int rank = 1;
  for (int i = kTileRank - 1; i >= 0; --i) {
    const TileAxis& axis = work.axes[work.order[i]];
    const Side next{counts[work.order[i]], axis.pitch, axis.strides[kOut]};
    Side& last = sides[rank - 1];
    if (next.count == 1) continue;
    if (last.count == 1 && next.pitch == 1) {
      last = next;
    } else if (next.pitch == last.count * last.pitch && next.stride == last.count * last.stride) {
      last.count *= next.count;
    } else {
      sides[rank++] = next;
    }
  }
  // The columns are the tile's vectors, and the rows whatever else is closest together in `out`.
  for (int i = 2; i < rank; ++i) {
    if (magnitude(sides[i].stride) >= magnitude(sides[1].stride)) continue;
    const Side closer = sides[i];
    sides[i] = sides[1];
    sides[1] = closer;
  }
  const Block block{work.dtype, sides[1].count, sides[0].count, sides[1].stride, sides[0].stride};
  const int64_t value_bytes = item_size(compute_dtype(work.dtype));
  for (int64_t a = 0; a < sides[3].count; ++a) {
    for (int64_t b = 0; b < sides[2].count; ++b) {
      unpack(sums + (a * sides[3].pitch + b * sides[2].pitch) * value_bytes, sides[1].pitch, block,
             out + a * sides[3].stride + b * sides[2].stride);
    }
  }
}

inline void write_tile(const Work& work, const Tile& tile) {
  const TileAxis &hop = work.axes[kHop], &phase = work.axes[kPhase];
  const Range hops = tile.ranges[kHop], phases = tile.ranges[kPhase];
  int64_t counts[kTileRank];
  for (int axis = 0; axis < kTileRank; ++axis) counts[axis] = tile.ranges[axis].count();
  std::byte* out = tile.out + hops.begin * hop.strides[kOut] + phases.begin * phase.strides[kOut];
  // A row may end partway through its last hop.
  const Range last_phases = phases.within({0, work.length - (hops.end - 1) * work.step});
  if (last_phases.end == phases.end) return write_box(work, counts, tile.sums, out);
  const int64_t whole_hops = --counts[kHop];
  if (whole_hops > 0) write_box(work, counts, tile.sums, out);
  if (last_phases.empty()) return;
  counts[kHop] = 1;
  counts[kPhase] = last_phases.count();
  write_box(work, counts, tile.sums + whole_hops * hop.pitch * item_size(compute_dtype(work.dtype)),
            out + whole_hops * hop.strides[kOut]);
}

}  // namespace gradkit::GRADKIT_ISA
