// Writes a finished tile of sums to `out`, in as few and as large blocks as the layouts allow.
#pragma once

#include "ops/windows/tile.h"
#include "simd/line_writer.h"
#include "simd/pack.h"

namespace gradkit::GRADKIT_ISA::windows {

class TileWriter {
 public:
  TileWriter(const Work& work, const Tile& tile, PrefetchQueue& ahead)
      : work_(work), tile_(tile), ahead_(ahead) {}

  void write() const {
    const TileAxis &hop = work_.axes[kHop], &phase = work_.axes[kPhase];
    const Range hops = tile_.ranges[kHop], phases = tile_.ranges[kPhase];
    std::byte* out =
        tile_.out + hops.first * hop.strides[kOut] + phases.first * phase.strides[kOut];
    // A row may end partway through its last hop.
    const Range last_phases = phases.within({0, work_.length - (hops.end() - 1) * work_.step});
    const int64_t whole_hops = hops.count - (last_phases.end() < phases.end());
    if (whole_hops > 0) write_box(whole_hops, phases.count, tile_.sums, out);
    if (whole_hops == hops.count || last_phases.empty()) return;
    write_box(1, last_phases.count, tile_.sums + whole_hops * hop.pitch * value_bytes_,
              out + whole_hops * hop.strides[kOut]);
  }

 private:
  // Values apart in the tile, and bytes apart in `out`.
  struct Side {
    int64_t count = 1;
    int64_t pitch = 1;
    int64_t stride = 0;
  };

  void write_box(int64_t hops, int64_t phases, const std::byte* sums, std::byte* out) const {
    Side sides[kTileRank + 1];
    int rank = 1;
    for (int i = kTileRank - 1; i >= 0; --i) {
      const int index = work_.order[i];
      const TileAxis& axis = work_.axes[index];
      const int64_t count = index == kHop     ? hops
                            : index == kPhase ? phases
                                              : tile_.ranges[index].count;
      if (count == 1) continue;
      Side& last = sides[rank - 1];
      if (last.count == 1 && axis.pitch == 1) last.stride = axis.strides[kOut];
      if (axis.pitch == last.count * last.pitch && axis.strides[kOut] == last.count * last.stride) {
        last.count *= count;
      } else {
        sides[rank++] = {count, axis.pitch, axis.strides[kOut]};
      }
    }
    // The columns are the tile's vectors, and the rows whatever else is closest together in `out`.
    int rows = 1;
    for (int i = 2; i < rank; ++i) {
      if (magnitude(sides[i].stride) < magnitude(sides[rows].stride)) rows = i;
    }
    const Side &near = sides[rows == 1 ? 2 : 1], &far = sides[rows == 3 ? 2 : 3];
    for (int64_t a = 0; a < far.count; ++a) {
      for (int64_t b = 0; b < near.count; ++b) {
        write_block(sides[rows], sides[0], sums + (a * far.pitch + b * near.pitch) * value_bytes_,
                    out + a * far.stride + b * near.stride);
      }
    }
  }

  void write_block(const Side& rows, const Side& columns, const std::byte* sums,
                   std::byte* out) const {
    const bool transposed = columns.stride != item_;
    const Side &along = transposed ? rows : columns, &across = transposed ? columns : rows;
    const bool one_row = transposed && across.stride == along.count * item_;
    const int64_t length = one_row ? across.count * along.count : along.count;
    if (!work_.streaming || along.stride != item_ || length * item_ < kLeastStreamedRowBytes) {
      ahead_.step(rows.count * columns.count * kWriteEffort);
      return unpack(sums, rows.pitch,
                    {work_.dtype, rows.count, columns.count, rows.stride, columns.stride}, out);
    }
    if (transposed) {
      std::byte* spare = tile_.sums + work_.tile_bytes;
      pack(sums,
           {compute_dtype(work_.dtype), columns.count, rows.count, value_bytes_,
            rows.pitch * value_bytes_},
           spare, rows.count);
      sums = spare;
    }
    const int64_t pitch = transposed ? rows.count : rows.pitch;
    const auto fetch_ahead = [&ahead = ahead_](int64_t values) {
      ahead.step(values * kWriteEffort);
    };
    with_storage(work_.dtype, [&]<class S>(S) {
      for (int64_t row = 0; row < (one_row ? 1 : across.count); ++row) {
        stream_row<S, kBurstBytes>(reinterpret_cast<const Compute<S>*>(sums) + row * pitch,
                                   out + row * across.stride, length, fetch_ahead);
      }
    });
  }

  const Work& work_;
  const Tile& tile_;
  PrefetchQueue& ahead_;
  const int64_t item_ = item_size(work_.dtype);
  const int64_t value_bytes_ = item_size(compute_dtype(work_.dtype));
};

}  // namespace gradkit::GRADKIT_ISA::windows
