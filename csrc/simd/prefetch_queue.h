#pragma once

#include "simd/pack.h"
#include "simd/simd.h"

namespace gradkit::GRADKIT_ISA {

// Fetches the next tile's blocks a few lines at a time while this tile is computed. The hardware's
// prefetcher sees such a kernel's reads only as short bursts, and does not run ahead of them.
class PrefetchQueue {
 public:
  void clear() { regions_ = lines_ = 0; }

  // A block that is dense in neither direction, or one too many, is left to the hardware.
  void add(const std::byte* data, Block block) {
    const int64_t item = item_size(block.dtype);
    if (block.column_stride != item) {
      block = {block.dtype, block.columns, block.rows, block.column_stride, block.row_stride};
    }
    if (block.column_stride != item || regions_ == kMaxRegions) return;
    Region region{reinterpret_cast<uintptr_t>(data), block.row_stride, block.rows,
                  block.columns * item};
    if (region.stride == region.row_bytes)
      region = {region.row, 0, 1, region.rows * region.row_bytes};
    if (region.stride == 0) region.rows = 1;
    lines_ += region.rows * (region.row_bytes / kLineBytes + 1);
    queue_[regions_++] = region;
  }

  // Makes this many calls of step() fetch everything.
  void spread_over(int64_t steps) { lines_per_step_ = ceil_div(lines_, steps); }

  void step() {
    for (int64_t left = lines_per_step_; left > 0 && regions_ > 0;) {
      Region& region = queue_[regions_ - 1];
      const uintptr_t row_end = region.row + region.row_bytes;
      uintptr_t line = (region.row + region.done) / kLineBytes * kLineBytes;
      const uintptr_t end = lesser<uintptr_t>(row_end, line + left * kLineBytes), first = line;
      for (; line < end; line += kLineBytes) prefetch_to_l2(reinterpret_cast<const void*>(line));
      left -= (line - first) / kLineBytes;
      region.done = static_cast<int64_t>(line - region.row);
      if (line < row_end) return;
      region.row += region.stride;
      region.done = 0;
      regions_ -= --region.rows == 0;
    }
  }

 private:
  static constexpr int kMaxRegions = 6;

  struct Region {
    uintptr_t row;
    int64_t stride;
    int64_t rows;
    int64_t row_bytes;
    int64_t done = 0;
  };

  Region queue_[kMaxRegions];
  int64_t regions_ = 0;
  int64_t lines_ = 0;
  int64_t lines_per_step_ = 0;
};

}  // namespace gradkit::GRADKIT_ISA
