#include "simd/pack.h"

#include "simd/cover.h"
#include "simd/shuffle.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// One side of a copy.
template <class Byte>
struct Grid {
  Byte* data;
  int64_t row_stride;
  int64_t column_stride;

  Byte* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Grid transposed() const { return {data, column_stride, row_stride}; }
  Grid from_row(int64_t row) const { return {at(row, 0), row_stride, column_stride}; }
  Grid upside_down(int64_t rows) const { return {at(rows - 1, 0), -row_stride, column_stride}; }
};

using Source = Grid<const std::byte>;
using Target = Grid<std::byte>;

// The CPU's prefetcher cannot follow rows this short if they lie far apart.
constexpr int64_t kShortRowBytes = 512;
constexpr int64_t kRowsAhead = 24;

// Into L2: rows a power of two apart would crowd one another out of L1.
GRADKIT_INLINE void prefetch_rows(Source from, int64_t first, int64_t last, int64_t row_bytes) {
  for (int64_t row = first; row < last; ++row) {
    for (int64_t byte = 0; byte < row_bytes; byte += kLineBytes)
      prefetch_to_l2(from.at(row, 0) + byte);
  }
}

// Copies between storage types that share a compute type.
template <class From, class To>
class Copier {
 public:
  // `source_first` makes the source, rather than the target, the side that is walked in order.
  GRADKIT_INLINE static void copy(Source from, Target to, int64_t rows, int64_t columns,
                                  bool source_first) {
    if (from.row_stride == columns * from.column_stride &&
        to.row_stride == columns * to.column_stride) {
      return copy_rows(from, to, 1, rows * columns);
    }
    if (rows > 1 && columns > 1 && (rows >= kWidth || columns >= kWidth)) {
      if (from.column_stride == kFromBytes && to.row_stride == kToBytes) {
        return transpose(from, to, rows, columns, source_first);
      }
      if (from.row_stride == kFromBytes && to.column_stride == kToBytes) {
        return transpose(from.transposed(), to.transposed(), columns, rows, source_first);
      }
    }
    if (columns < kWidth && rows >= kWidth && (columns == 1 || !are_dense(from, to))) {
      return copy_rows(from.transposed(), to.transposed(), columns, rows);
    }
    copy_rows(from, to, rows, columns);
  }

 private:
  using V = Vec<Compute<From>>;
  using Raw = typename Storage<From>::Raw;
  static constexpr int kWidth = kLanes<Compute<From>>;
  static constexpr int kFromBytes = sizeof(From), kToBytes = sizeof(To);
  // Larger transposes are put together by the loads or the stores, which is
  // cheaper than shuffling across 16-byte lanes, and serves narrow blocks with the same code.
  static constexpr int kGroup = kSquareSide<Compute<From>>;

  static bool are_dense(Source from, Target to) {
    return from.column_stride == kFromBytes && to.column_stride == kToBytes;
  }

  // Pieces of `group` items that lie `stride` bytes apart.
  template <int group>
  GRADKIT_INLINE static V load_pieces(const std::byte* source, int64_t stride) {
    return Storage<From>::widen(
        bit_cast<Raw>(read_pieces<sizeof(Raw), group * kFromBytes>(source, stride)));
  }

  // Rows that are shorter than a vector, `group` items at a time.
  template <int group>
  static void copy_short_rows(Source from, Target to, int64_t rows, int64_t columns) {
    cover(columns, group, [&](int64_t column) GRADKIT_INLINE_LAMBDA {
      for (int64_t row = 0; row < rows; ++row) {
        V values;
        if constexpr (group == 1) {
          values = gather<From>(from.at(row, column), 0);
        } else {
          values = load_pieces<group>(from.at(row, column), 0);
        }
        write_piece<group * kToBytes, 0>(to.at(row, column), Storage<To>::narrow(values));
      }
    });
  }

  // Vectors run along the rows.
  static void copy_rows(Source from, Target to, int64_t rows, int64_t columns) {
    if (columns < kWidth) {
      if (columns < 2 || !are_dense(from, to)) return copy_short_rows<1>(from, to, rows, columns);
      if (columns < kGroup) return copy_short_rows<2>(from, to, rows, columns);
      return copy_short_rows<kGroup>(from, to, rows, columns);
    }
    const auto copy_vectors = [&](int64_t from_stride, int64_t to_stride) GRADKIT_INLINE_LAMBDA {
      for (int64_t row = 0; row < rows; ++row) {
        const std::byte* source = from.at(row, 0);
        std::byte* target = to.at(row, 0);
        cover(columns, kWidth, [&](int64_t column) GRADKIT_INLINE_LAMBDA {
          store_strided(target + column * to_stride, to_stride,
                        load_strided<From>(source + column * from_stride, from_stride));
        });
      }
    };
    // Constant strides leave no test in the loop.
    if (are_dense(from, to)) return copy_vectors(kFromBytes, kToBytes);
    if (from.column_stride == 0 && to.column_stride == kToBytes) return copy_vectors(0, kToBytes);
    if (from.column_stride == -kFromBytes && to.column_stride == kToBytes)
      return copy_vectors(-kFromBytes, kToBytes);
    copy_vectors(from.column_stride, to.column_stride);
  }

  GRADKIT_INLINE static void store_strided(std::byte* target, int64_t stride, V values) {
    if (stride == kToBytes) return store<To>(target, values);
    if (stride == -kToBytes) return store<To>(target + (kWidth - 1) * stride, reverse(values));
    const auto raw = Storage<To>::narrow(values);
    unroll<kWidth>([&](auto i) GRADKIT_INLINE_LAMBDA { write(target + i * stride, raw[+i]); });
  }

  // The source is dense along its rows and the target along its columns. One side of the block is
  // at least a vector long, and the other at least 2.
  static void transpose(Source from, Target to, int64_t rows, int64_t columns, bool source_first) {
    if (rows >= kWidth && (source_first || columns < kWidth)) {
      const bool end_to_end = from.row_stride == columns * kFromBytes;
      if (columns == 2 && end_to_end) return split_pairs(from, to, rows);
      if (columns >= kGroup) return split_rows<kGroup>(from, to, rows, columns);
      if (!end_to_end || rows == kWidth) return split_rows<2>(from, to, rows, columns);
      // Triples are moved as quadruples, whose fourth item is the next triple's first. That leaves
      // the last triple, which has no next.
      split_rows<kGroup, kGroup - 1>(from, to, rows - 1, columns);
      return copy_short_rows<1>(from.from_row(rows - 1), to.from_row(rows - 1), 1, columns);
    }
    const bool end_to_end = to.column_stride == rows * kToBytes;
    if (rows == 2 && end_to_end) return weave_pairs(from, to, columns);
    if (rows >= kGroup) return weave_rows<kGroup>(from, to, rows, columns);
    if (!end_to_end || columns == kWidth) return weave_rows<2>(from, to, rows, columns);
    weave_rows<kGroup, kGroup - 1>(from, to, rows, columns - 1);
    copy_short_rows<1>(from.transposed().from_row(columns - 1),
                       to.transposed().from_row(columns - 1), 1, rows);
  }

  // For pairs that lie end to end, which whole vectors can hold.
  static void split_pairs(Source from, Target to, int64_t rows) {
    cover(rows, kWidth, [&](int64_t row) GRADKIT_INLINE_LAMBDA {
      const std::byte* source = from.data + 2 * row * kFromBytes;
      const V low = load<From>(source), high = load<From>(source + kWidth * kFromBytes);
      unroll<2>([&](auto i) GRADKIT_INLINE_LAMBDA {
        store<To>(to.data + row * kToBytes + i * to.column_stride,
                  shuffle<unzipped_lane<i>>(low, high));
      });
    });
  }

  static void weave_pairs(Source from, Target to, int64_t columns) {
    cover(columns, kWidth, [&](int64_t column) GRADKIT_INLINE_LAMBDA {
      const std::byte* source = from.data + column * kFromBytes;
      const V first = load<From>(source), second = load<From>(source + from.row_stride);
      unroll<2>([&](auto i) GRADKIT_INLINE_LAMBDA {
        store<To>(to.data + (2 * column + i * kWidth) * kToBytes,
                  shuffle<zipped_lane<kWidth, kWidth, i>>(first, second));
      });
    });
  }

  // Reads `group` items from each of a vector's worth of rows, and writes `kept` whole vectors.
  template <int group, int kept = group>
  static void split_rows(Source from, Target to, int64_t rows, int64_t columns) {
    const int64_t row_bytes = columns * kFromBytes;
    const bool scattered =
        row_bytes <= kShortRowBytes && magnitude(from.row_stride) >= 2 * kShortRowBytes;
    cover(rows, kWidth, [&](int64_t row) GRADKIT_INLINE_LAMBDA {
      if (scattered)
        prefetch_rows(from, row + kRowsAhead, lesser(rows, row + kRowsAhead + kWidth), row_bytes);
      cover(columns, kept, [&](int64_t column) GRADKIT_INLINE_LAMBDA {
        const std::byte* source = from.data + row * from.row_stride + column * kFromBytes;
        std::byte* target = to.data + row * kToBytes + column * to.column_stride;
        V lines[group];
        unroll<group>([&](auto i) GRADKIT_INLINE_LAMBDA {
          lines[i] = load_pieces<group>(source + i * from.row_stride, group * from.row_stride);
        });
        transpose_groups(lines);
        unroll<kept>([&](auto i) GRADKIT_INLINE_LAMBDA {
          store<To>(target + i * to.column_stride, lines[i]);
        });
      });
    });
  }

  // Reads whole vectors from `kept` rows, and writes `group` items to each column, in order.
  template <int group, int kept = group>
  static void weave_rows(Source from, Target to, int64_t rows, int64_t columns) {
    cover(columns, kWidth, [&](int64_t column) GRADKIT_INLINE_LAMBDA {
      cover(rows, kept, [&](int64_t row) GRADKIT_INLINE_LAMBDA {
        const std::byte* source = from.data + row * from.row_stride + column * kFromBytes;
        std::byte* target = to.data + row * kToBytes + column * to.column_stride;
        V lines[group] = {};
        unroll<kept>([&](auto i) GRADKIT_INLINE_LAMBDA {
          lines[i] = load<From>(source + i * from.row_stride);
        });
        transpose_groups(lines);
        typename Storage<To>::Raw raw[group];
        unroll<group>([&](auto i)
                          GRADKIT_INLINE_LAMBDA { raw[i] = Storage<To>::narrow(lines[i]); });
        unroll<kWidth>([&](auto i) GRADKIT_INLINE_LAMBDA {
          write_piece<group * kToBytes, i / group>(target + i * to.column_stride, raw[i % group]);
        });
      });
    });
  }
};

// A transposed block that runs backwards is dense once its rows are taken in the opposite order.
template <class From, class To>
GRADKIT_INLINE void copy_block(Source from, Target to, const Block& block, bool source_first) {
  if (block.rows == 0 || block.columns == 0) return;
  if (block.row_stride == -item_size(block.dtype) && block.rows > 1 && block.columns > 1) {
    from = from.upside_down(block.rows);
    to = to.upside_down(block.rows);
  }
  Copier<From, To>::copy(from, to, block.rows, block.columns, source_first);
}

}  // namespace

void pack(const std::byte* source, const Block& block, void* tile, int64_t pitch) {
  with_storage(block.dtype, [&]<class S>(S) {
    constexpr int64_t kItem = kItemBytes<Compute<S>>;
    copy_block<S, Compute<S>>({source, block.row_stride, block.column_stride},
                              {static_cast<std::byte*>(tile), pitch * kItem, kItem}, block, true);
  });
}

void unpack(const void* tile, int64_t pitch, const Block& block, std::byte* destination) {
  with_storage(block.dtype, [&]<class S>(S) {
    constexpr int64_t kItem = kItemBytes<Compute<S>>;
    copy_block<Compute<S>, S>({static_cast<const std::byte*>(tile), pitch * kItem, kItem},
                              {destination, block.row_stride, block.column_stride}, block, false);
  });
}

}  // namespace gradkit::GRADKIT_ISA
