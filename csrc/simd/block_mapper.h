// Bringing a block of each operand to the vector loop and back: tiles and streaming.
#pragma once

#include "core/elementwise.h"
#include "simd/copy_block.h"
#include "simd/halves.h"
#include "simd/line_writer.h"
#include "simd/map_rows.h"

namespace gradkit::GRADKIT_ISA {

// Applies a formula to blocks of a tiling, for one task. The outputs are complete once it is gone.
template <class Formula, class S>
class BlockMapper {
  static constexpr int kInputs = Formula::kInputs, kOutputs = Formula::kOutputs;
  static constexpr int kOperands = kInputs + kOutputs;

 public:
  // `scratch` is this thread's tiling.thread_bytes.
  BlockMapper(const Tiling& tiling, Streaming streaming, std::byte* scratch)
      : tiling_(tiling), streaming_(streaming), tiles_(scratch) {
    if (streaming_ == Streaming::kOff) return;
    for (int i = 0; i < kOutputs; ++i) writers_[i].use(tile(kOperands + i));
  }

  ~BlockMapper() {
    if (streaming_ == Streaming::kOff) return;
    for (LineWriter& writer : writers_) writer.flush();
    finish_streaming();
  }

  // Whether a block may be of any size, because it goes through none of the mapper's tiles.
  bool unbounded() const { return !tiling_.tiled && streaming_ == Streaming::kOff; }

  // The columns of a block whose last output starts at `out`. The pieces of a long row end with a
  // line, so that all but the first and last are whole lines.
  int64_t block_columns(const std::byte* out) const {
    if (streaming_ != Streaming::kByRow || tiling_.block_rows > 1 ||
        tiling_.block_columns == tiling_.columns.size) {
      return tiling_.block_columns;
    }
    return tiling_.block_columns - reinterpret_cast<uintptr_t>(out) % kLineBytes / sizeof(S);
  }

  void map(Places places, int64_t rows, int64_t columns) {
    if (!tiling_.tiled) return map_dense(places, rows, columns);
    Places dense = places;
    for (int i = 0; i < kOperands; ++i) {
      if (!tiling_.through_tile[i]) continue;
      dense.data[i] = tile(i);
      dense.row_strides[i] = tiling_.joined ? columns * kItemBytes<S> : tiling_.tile_pitch;
    }
    copy_tiles<true>(places, dense, rows, columns);
    if (streaming_ != Streaming::kTogether || !tiling_.through_tile[kInputs]) {
      tiling_.joined ? map_dense(dense, 1, rows * columns) : map_dense(dense, rows, columns);
      return copy_tiles<false>(places, dense, rows, columns);
    }
    map_rows<Formula, S>(dense, 1, rows * columns);
    write_together(places, rows, columns, [&] { copy_tiles<false>(places, dense, rows, columns); });
  }

 private:
  std::byte* tile(int index) const { return tiles_ + index * tiling_.tile_bytes; }

  // Fills the inputs' tiles, or empties the outputs'.
  template <bool inputs>
  void copy_tiles(const Places& places, const Places& dense, int64_t rows, int64_t columns) const {
    const int64_t row_bytes = columns * kItemBytes<S>;
    constexpr int kEnd = inputs ? kInputs : kOperands;
    const auto block = [&](int i) {
      return Block{tiling_.dtype, rows, columns, places.row_strides[i], tiling_.columns.strides[i]};
    };
    const auto is_a_half = [&](int i) {
      return block(i).row_stride == 2 * row_bytes &&
             (columns == 1 || block(i).column_stride == kItemBytes<S>);
    };
    for (int i = inputs ? 0 : kInputs; i < kEnd; ++i) {
      if (!tiling_.through_tile[i]) continue;
      if (tiling_.joined && i + 1 < kEnd && places.data[i + 1] == places.data[i] + row_bytes &&
          is_a_half(i) && is_a_half(i + 1)) {
        move_halves<inputs>(places.data[i], tile(i), tile(i + 1), rows, row_bytes);
        ++i;
      } else if (inputs) {
        copy_to_tile(places.data[i], block(i), tile(i), dense.row_strides[i]);
      } else {
        copy_from_tile(tile(i), dense.row_strides[i], block(i), places.data[i]);
      }
    }
  }

  // For operands whose rows are all dense.
  void map_dense(Places& places, int64_t rows, int64_t columns) {
    if (streaming_ == Streaming::kOff) return map_rows<Formula, S>(places, rows, columns);
    // The vector loop streams by itself where it can. A line writer's stores come in bursts, which
    // overlap with nothing.
    if (writes_whole_lines(places, rows, columns))
      return map_rows<Formula, S, true>(places, rows, columns);
    if (streaming_ == Streaming::kTogether) {
      return write_together(places, rows, columns,
                            [&] { map_rows<Formula, S>(places, rows, columns); });
    }
    if (streaming_ == Streaming::kApart) return write_apart(places, rows, columns);
    for (int64_t row = 0; row < rows; ++row) {
      // The lines at a row's two ends are shared, so they go through the cache.
      constexpr int kRowsAhead = 4;
      for (int i = kInputs; i < kOperands && rows > 1; ++i) {
        const std::byte* coming = places.data[i] + kRowsAhead * places.row_strides[i];
        prefetch(coming);
        prefetch(coming + columns * kItemBytes<S> - 1);
      }
      write_apart(places, 1, columns);
      for (int i = 0; i < kOperands; ++i) places.data[i] += places.row_strides[i];
    }
  }

  static bool writes_whole_lines(const Places& places, int64_t rows, int64_t columns) {
    uintptr_t edges = columns * kItemBytes<S>;
    for (int i = kInputs; i < kOperands; ++i) {
      edges |= reinterpret_cast<uintptr_t>(places.data[i]) | (rows > 1 ? places.row_strides[i] : 0);
    }
    return edges % kLineBytes == 0;
  }

  void write_apart(Places places, int64_t rows, int64_t columns) {
    std::byte** const outputs = places.data + kInputs;
    for (int i = 0; i < kOutputs; ++i) outputs[i] = writers_[i].open(outputs[i]);
    map_rows<Formula, S>(places, rows, columns);
    for (LineWriter& writer : writers_) writer.commit(rows * columns * kItemBytes<S>);
  }

  // Points the outputs at one writer's buffer, which takes the room of all, for `fill` to fill.
  template <class Fill>
  void write_together(Places& places, int64_t rows, int64_t columns, const Fill& fill) {
    const int64_t row_bytes = columns * kItemBytes<S>;
    std::byte* const buffer = writers_[0].open(places.data[kInputs]);
    for (int i = 0; i < kOutputs; ++i) places.data[kInputs + i] = buffer + i * row_bytes;
    fill();
    writers_[0].commit(kOutputs * rows * row_bytes);
  }

  const Tiling& tiling_;
  const Streaming streaming_;
  std::byte* const tiles_;
  LineWriter writers_[kOutputs];
};

}  // namespace gradkit::GRADKIT_ISA
