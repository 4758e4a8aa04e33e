// Two ways to get a panel's rows dense in memory. fetch(group, row, count) gives the address of
// `count` rows, stride() bytes apart, which is good until the next fetch. Any
// `interleave` rows from that address on are contiguous.
#pragma once

#include "ops/grouped_bias/groups.h"
#include "simd/copy_block.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

class RowsInPlace {
 public:
  RowsInPlace(const GroupedSumWork& work, const Groups& groups, const std::byte* panel, int64_t,
              std::byte*)
      : strides_(work.grad), groups_(groups), panel_(panel) {}

  int64_t stride() const { return strides_.row; }
  const std::byte* fetch(int64_t group, int64_t row, int64_t) const {
    return panel_ + groups_.offset(strides_, group, row);
  }

 private:
  const RowStrides strides_;
  const Groups groups_;
  const std::byte* const panel_;
};

// Packs ahead, across the ends of groups, so that tiny groups share a tile. Rows must be fetched
// in order.
class PackedRows {
 public:
  PackedRows(const GroupedSumWork& work, const Groups& groups, const std::byte* panel,
             int64_t columns, std::byte* tile)
      : work_(work),
        groups_(groups),
        panel_(panel),
        columns_(columns),
        tile_(tile),
        pitch_(work.interleave > 1 ? columns * item_size(work.grouping.dtype) : work.tile_pitch),
        stride_(work.grad.row == 0 ? 0 : pitch_) {}

  int64_t stride() const { return stride_; }
  const std::byte* fetch(int64_t group, int64_t row, int64_t count) {
    if (row + count > end_row_) refill(group, row);
    return tile_ + (row - first_row_) * stride_;
  }

 private:
  void refill(int64_t group, int64_t row) {
    const RowStrides& strides = work_.grad;
    const int64_t left = (strides.flat ? groups_.last_end() : groups_.end(group)) - row;
    // Where all rows are the same memory, a few copies stand for them all.
    const int64_t rows = lesser(left, stride_ == 0 ? work_.interleave : work_.tile_rows);
    copy_to_tile(panel_ + groups_.offset(strides, group, row),
                 {work_.grouping.dtype, rows, columns_, strides.row, strides.column}, tile_,
                 pitch_);
    first_row_ = row;
    end_row_ = row + (stride_ == 0 ? left : rows);
  }

  const GroupedSumWork& work_;
  const Groups groups_;
  const std::byte* const panel_;
  const int64_t columns_;
  std::byte* const tile_;
  const int64_t pitch_;
  const int64_t stride_;
  int64_t first_row_ = 0;
  int64_t end_row_ = 0;
};

}  // namespace gradkit::GRADKIT_ISA
