// Bringing a block of each operand to the vector loop and back: tiles and streaming. None of that
// depends on the formula, so it is compiled once.
#pragma once

#include "core/elementwise.h"
#include "simd/line_writer.h"
#include "simd/map_rows.h"

namespace gradkit::GRADKIT_ISA {

// Applies a formula to blocks of a tiling, for one task. The outputs are complete once it is gone.
class BlockMapper {
 public:
  // `scratch` is this thread's tiling.thread_bytes.
  BlockMapper(const RowMapper& formula, const Tiling& tiling, Streaming streaming,
              std::byte* scratch);
  ~BlockMapper();

  // Whether a block may be of any size, because it goes through none of the mapper's tiles.
  bool unbounded() const { return !tiling_.tiled && streaming_ == Streaming::kOff; }

  // The columns of a block whose last output starts at `out`. The pieces of a long row end with a
  // line, so that all but the first and last are whole lines.
  int64_t block_columns(const std::byte* out) const {
    if (streaming_ != Streaming::kByRow || tiling_.block_rows > 1 ||
        tiling_.block_columns == tiling_.columns.size) {
      return tiling_.block_columns;
    }
    const uintptr_t into_line = reinterpret_cast<uintptr_t>(out) % kLineBytes;
    return tiling_.block_columns - (into_line >> __builtin_ctzll(item_));
  }

  // May change the addresses in `places`.
  void map(Places& places, int64_t rows, int64_t columns) {
    if (unbounded()) return formula_.map(places, rows, columns);
    tiling_.tiled ? map_tiled(places, rows, columns) : map_dense(places, rows, columns);
  }

 private:
  std::byte* tile(int index) const { return tiles_ + index * tiling_.tile_bytes; }

  void map_tiled(Places& places, int64_t rows, int64_t columns);
  template <bool inputs>
  void copy_tiles(const Places& places, const Places& dense, int64_t rows, int64_t columns) const;
  void map_dense(Places& places, int64_t rows, int64_t columns);
  bool writes_whole_lines(const Places& places, int64_t rows, int64_t columns) const;
  void write_apart(Places& places, int64_t rows, int64_t columns);
  template <class Fill>
  void write_together(Places& places, int64_t rows, int64_t columns, const Fill& fill);

  const RowMapper formula_;
  const Tiling& tiling_;
  const Streaming streaming_;
  std::byte* const tiles_;
  const int64_t item_ = item_size(tiling_.dtype);
  const int inputs_ = formula_.inputs, outputs_ = formula_.outputs, operands_ = inputs_ + outputs_;
  LineWriter writers_[kMaxOutputs];
};

}  // namespace gradkit::GRADKIT_ISA
