#include "simd/block_mapper.h"

#include "simd/copy_block.h"
#include "simd/halves.h"

namespace gradkit::GRADKIT_ISA {

BlockMapper::BlockMapper(const RowMapper& formula, const Tiling& tiling, Streaming streaming,
                         std::byte* scratch)
    : formula_(formula), tiling_(tiling), streaming_(streaming), tiles_(scratch) {
  if (streaming_ == Streaming::kOff) return;
  for (int i = 0; i < outputs_; ++i) writers_[i].use(tile(operands_ + i));
}

BlockMapper::~BlockMapper() {
  if (streaming_ == Streaming::kOff) return;
  for (int i = 0; i < outputs_; ++i) writers_[i].flush();
  finish_streaming();
}

// Fills the inputs' tiles, or empties the outputs'.
template <bool inputs>
GRADKIT_INLINE void BlockMapper::copy_tiles(const Places& places, const Places& dense, int64_t rows,
                                            int64_t columns) const {
  const int64_t row_bytes = columns * item_;
  const int end = inputs ? inputs_ : operands_;
  const auto block = [&](int i) {
    return Block{tiling_.dtype, rows, columns, places.row_strides[i], tiling_.columns.strides[i]};
  };
  const auto is_a_half = [&](int i) {
    return block(i).row_stride == 2 * row_bytes &&
           (columns == 1 || block(i).column_stride == item_);
  };
  for (int i = inputs ? 0 : inputs_; i < end; ++i) {
    if (!tiling_.through_tile[i]) continue;
    if (tiling_.joined && i + 1 < end && places.data[i + 1] == places.data[i] + row_bytes &&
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

// Points the outputs at one writer's buffer, which takes the room of all, for `fill` to fill.
template <class Fill>
void BlockMapper::write_together(Places& places, int64_t rows, int64_t columns, const Fill& fill) {
  const int64_t row_bytes = columns * item_;
  std::byte* const buffer = writers_[0].open(places.data[inputs_]);
  for (int i = 0; i < outputs_; ++i) places.data[inputs_ + i] = buffer + i * row_bytes;
  fill();
  writers_[0].commit(outputs_ * rows * row_bytes);
}

void BlockMapper::map_tiled(Places& places, int64_t rows, int64_t columns) {
  Places dense{};
  unroll<kMaxOperands>([&](auto i) GRADKIT_INLINE_LAMBDA {
    const bool moved = tiling_.through_tile[i];
    const int64_t pitch = tiling_.joined ? columns * item_ : tiling_.tile_pitch;
    dense.data[i] = moved ? tile(i) : places.data[i];
    dense.row_strides[i] = moved ? pitch : places.row_strides[i];
  });
  dense.prefetch_bytes = tiling_.prefetch_bytes;
  copy_tiles<true>(places, dense, rows, columns);
  if (streaming_ != Streaming::kTogether || !tiling_.through_tile[inputs_]) {
    tiling_.joined ? map_dense(dense, 1, rows * columns) : map_dense(dense, rows, columns);
    return copy_tiles<false>(places, dense, rows, columns);
  }
  formula_.map(dense, 1, rows * columns);
  write_together(places, rows, columns, [&] { copy_tiles<false>(places, dense, rows, columns); });
}

// For operands whose rows are all dense.
void BlockMapper::map_dense(Places& places, int64_t rows, int64_t columns) {
  if (streaming_ == Streaming::kOff) return formula_.map(places, rows, columns);
  // The vector loop streams by itself where it can. A line writer's stores come in bursts, which
  // overlap with nothing.
  if (writes_whole_lines(places, rows, columns)) return formula_.stream(places, rows, columns);
  if (streaming_ == Streaming::kTogether) {
    return write_together(places, rows, columns, [&] { formula_.map(places, rows, columns); });
  }
  if (streaming_ == Streaming::kApart) return write_apart(places, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    // The lines at a row's two ends are shared, so they go through the cache.
    constexpr int kRowsAhead = 4;
    for (int i = inputs_; i < operands_ && rows > 1; ++i) {
      const std::byte* coming = places.data[i] + kRowsAhead * places.row_strides[i];
      prefetch(coming);
      prefetch(coming + columns * item_ - 1);
    }
    write_apart(places, 1, columns);
    for (int i = 0; i < operands_; ++i) places.data[i] += places.row_strides[i];
  }
}

bool BlockMapper::writes_whole_lines(const Places& places, int64_t rows, int64_t columns) const {
  uintptr_t edges = columns * item_;
  for (int i = inputs_; i < operands_; ++i) {
    edges |= reinterpret_cast<uintptr_t>(places.data[i]) | (rows > 1 ? places.row_strides[i] : 0);
  }
  return edges % kLineBytes == 0;
}

// Leaves `places` as it was.
void BlockMapper::write_apart(Places& places, int64_t rows, int64_t columns) {
  std::byte** const outputs = places.data + inputs_;
  for (int i = 0; i < outputs_; ++i) outputs[i] = writers_[i].open(outputs[i]);
  formula_.map(places, rows, columns);
  for (int i = 0; i < outputs_; ++i) {
    outputs[i] = writers_[i].destination();
    writers_[i].commit(rows * columns * item_);
  }
}

}  // namespace gradkit::GRADKIT_ISA
