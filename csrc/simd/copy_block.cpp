#include "simd/copy_block.h"

#include "simd/copy_rows.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Turns a vector of each of a few rows into kSquareBytes of each of many.
template <class Item>
GRADKIT_INLINE void transpose_strip(const std::byte* from, int64_t from_stride, std::byte* to,
                                    int64_t to_stride) {
  using V = Vec<Item>;
  constexpr int kSide = kSquareSide<Item>;
  V rows[kSide];
  unroll<kSide>([&](auto i) GRADKIT_INLINE_LAMBDA { rows[i] = read<V>(from + i * from_stride); });
  transpose_groups(rows);
  unroll<kLanes<Item>>([&](auto i) GRADKIT_INLINE_LAMBDA {
    write_piece<kSquareBytes, i / kSide>(to + i * to_stride, rows[i % kSide]);
  });
}

// Row i of `from` becomes column i of `to`. Edge strips step back to end with the block.
template <class Item>
void transpose_rows(const std::byte* from, int64_t from_stride, int64_t rows, int64_t columns,
                    std::byte* to, int64_t to_stride) {
  constexpr int64_t kItem = sizeof(Item);
  constexpr int kSide = kSquareSide<Item>;
  // The rows are too short for the CPU to see the pattern in time.
  const int64_t rows_ahead = lesser<int64_t>(rows, 8);
  for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
    const int64_t row = lesser(next_row, rows - kSide);
    // After the last rows come the first ones again, further along.
    const int64_t ahead = row + rows_ahead < rows
                              ? rows_ahead * from_stride
                              : (rows_ahead - rows) * from_stride + columns * kItem;
    for (int64_t next_column = 0; next_column < columns; next_column += kLanes<Item>) {
      const int64_t column = lesser(next_column, columns - kLanes<Item>);
      const std::byte* source = from + row * from_stride + column * kItem;
      unroll<kSide>([&](auto i) GRADKIT_INLINE_LAMBDA {
        prefetch(source + ahead + i * from_stride + kVectorBytes - 1);
      });
      transpose_strip<Item>(source, from_stride, to + column * to_stride + row * kItem, to_stride);
    }
  }
}

// Takes the even lanes of the first vector and the odd ones of the second.
template <int lanes>
constexpr int alternate_lane(int i) {
  return 2 * i + (i >= lanes / 2);
}

// For rows of at least a vector whose items are all the same one, as the gradient of a sum's are,
// or every second one, as interleaved gates are.
template <class Item>
void copy_regular_rows(const std::byte* source, const Block& block, std::byte* tile,
                       int64_t pitch) {
  using V = Vec<Item>;
  constexpr int64_t kItem = sizeof(Item);
  constexpr int64_t kPrefetchBytes = 2048;
  const int64_t bytes = block.columns * kItem;
  const bool repeated = block.column_stride == 0;
  for (int64_t row = 0; row < block.rows; ++row) {
    const std::byte* from = source + row * block.row_stride;
    const V first = splat(read<Item>(from));
    for (int64_t next = 0; next < bytes; next += kVectorBytes) {
      const int64_t at = lesser(next, bytes - kVectorBytes);
      V values = first;
      if (!repeated) {
        prefetch(from + 2 * at + kPrefetchBytes);
        // The second load steps back an item, so as to end with the last one wanted.
        values = shuffle<alternate_lane<kLanes<Item>>>(
            read<V>(from + 2 * at), read<V>(from + 2 * at + kVectorBytes - kItem));
      }
      write(tile + row * pitch + at, values);
    }
  }
}

// Calls body(Item{}) with the unsigned type of this size.
template <class Body>
GRADKIT_INLINE void with_item(int64_t bytes, const Body& body) {
  bytes == 2 ? body(uint16_t{}) : bytes == 4 ? body(uint32_t{}) : body(uint64_t{});
}

// Returns false, and does nothing, if the block is too small.
bool try_transposing(int64_t item, const std::byte* from, int64_t from_stride, int64_t rows,
                     int64_t columns, std::byte* to, int64_t to_stride) {
  if (rows * item < kSquareBytes || columns * item < kVectorBytes) return false;
  with_item(item, [&]<class Item>(Item) {
    transpose_rows<Item>(from, from_stride, rows, columns, to, to_stride);
  });
  return true;
}

// Copies 16-bit values by way of float, which pack and unpack have vector paths for.
void copy_through_floats(const std::byte* from, Block source, std::byte* to, Block target) {
  constexpr int64_t kValues = 1024;
  alignas(kLineBytes) float floats[kValues];
  const int64_t rows = source.rows, columns = source.columns;
  const int64_t band = greater<int64_t>(1, kValues / columns);
  for (int64_t row = 0; row < rows; row += band) {
    for (int64_t column = 0; column < columns; column += kValues) {
      source.rows = target.rows = lesser(band, rows - row);
      source.columns = target.columns = lesser(kValues, columns - column);
      pack(from + row * source.row_stride + column * source.column_stride, source, floats,
           source.columns);
      unpack(floats, source.columns, target,
             to + row * target.row_stride + column * target.column_stride);
    }
  }
}

}  // namespace

void copy_to_tile(const std::byte* source, const Block& block, std::byte* tile, int64_t pitch) {
  const auto [dtype, rows, columns, row_stride, column_stride] = block;
  const int64_t item = item_size(dtype);
  if (column_stride == item || columns == 1) {
    return copy_byte_rows(tile, pitch, source, row_stride, rows, columns * item);
  }
  if (row_stride == item &&
      try_transposing(item, source, column_stride, columns, rows, tile, pitch))
    return;
  if ((column_stride == 0 || column_stride == 2 * item) && columns * item >= kVectorBytes) {
    return with_item(
        item, [&]<class Item>(Item) { copy_regular_rows<Item>(source, block, tile, pitch); });
  }
  if (item > 2) return pack(source, block, tile, pitch / item);
  copy_through_floats(source, block, tile, {dtype, rows, columns, pitch, item});
}

void copy_from_tile(const std::byte* tile, int64_t pitch, const Block& block,
                    std::byte* destination) {
  const auto [dtype, rows, columns, row_stride, column_stride] = block;
  const int64_t item = item_size(dtype);
  if (column_stride == item || columns == 1) {
    return copy_byte_rows(destination, row_stride, tile, pitch, rows, columns * item);
  }
  if (row_stride == item &&
      try_transposing(item, tile, pitch, rows, columns, destination, column_stride))
    return;
  if (item > 2) return unpack(tile, pitch / item, block, destination);
  copy_through_floats(tile, {dtype, rows, columns, pitch, item}, destination, block);
}

}  // namespace gradkit::GRADKIT_ISA
