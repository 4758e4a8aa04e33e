// Getting a panel's rows dense in memory.
#pragma once

#include "ops/grouped_bias/groups.h"
#include "simd/copy_block.h"

namespace gradkit::GRADKIT_ISA {

// Gives rows where they lie, or else packs them. It packs ahead, across the ends of groups, so that
// tiny groups share a tile; so rows must be fetched in order.
class RowSource {
 public:
  RowSource(const GroupedSumWork& work, const Groups& groups, const std::byte* panel,
            int64_t columns, std::byte* tile)
      : work_(work),
        groups_(groups),
        panel_(panel),
        columns_(columns),
        tile_(tile),
        pitch_(work.interleave > 1 ? columns * item_size(work.grouping.dtype) : work.tile_pitch),
        stride_(work.packed && work.grad.row != 0 ? pitch_ : work.grad.row) {}

  int64_t stride() const { return stride_; }

  // The address of `count` rows, stride() bytes apart, which is good until the next fetch. Any
  // `interleave` rows from there on are contiguous.
  GRADKIT_INLINE const std::byte* fetch(int64_t group, int64_t row, int64_t count) {
    if (!packed_) return panel_ + groups_.offset(strides_, group, row);
    if (row + count > end_row_) refill(group, row);
    return tile_ + (row - first_row_) * stride_;
  }

 private:
  [[gnu::noinline]] void refill(int64_t group, int64_t row) {
    const int64_t left = (strides_.flat ? groups_.last_end() : groups_.end(group)) - row;
    // Where all rows are the same memory, a few copies stand for them all.
    const int64_t rows = lesser(left, stride_ == 0 ? work_.interleave : work_.tile_rows);
    copy_to_tile(panel_ + groups_.offset(strides_, group, row),
                 {work_.grouping.dtype, rows, columns_, strides_.row, strides_.column}, tile_,
                 pitch_);
    first_row_ = row;
    end_row_ = row + (stride_ == 0 ? left : rows);
  }

  const GroupedSumWork& work_;
  const bool packed_ = work_.packed;
  const RowStrides strides_ = work_.grad;
  const Groups groups_;
  const std::byte* const panel_;
  const int64_t columns_;
  std::byte* const tile_;
  const int64_t pitch_;
  const int64_t stride_;
  // The rows that the tile holds.
  int64_t first_row_ = 0;
  int64_t end_row_ = 0;
};

}  // namespace gradkit::GRADKIT_ISA
