#include "simd/pack.h"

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
};

using Source = Grid<const std::byte>;
using Target = Grid<std::byte>;

template <class S>
GRADKIT_INLINE Vec<Compute<S>> load_strided(const std::byte* source, int64_t stride) {
  if (stride == kItemBytes<S>) return load<S>(source);
  if (stride == -kItemBytes<S>) return reverse(load<S>(source + (kLanes<Compute<S>> - 1) * stride));
  return gather<S>(source, stride);
}

template <class S>
GRADKIT_INLINE void scatter(std::byte* destination, int64_t stride, Vec<Compute<S>> values,
                            int64_t count) {
  const auto raw = Storage<S>::narrow(values);
  for (int64_t i = 0; i < count; ++i) write(destination + i * stride, raw[i]);
}

// Vectors run along the rows.
template <class From, class To>
void copy_rows(Source from, Target to, int64_t rows, int64_t columns) {
  constexpr int kWidth = kLanes<Compute<From>>;
  const bool dense_source = from.column_stride == kItemBytes<From>;
  const bool dense_target = to.column_stride == kItemBytes<To>;
  for (int64_t row = 0; row < rows; ++row) {
    if (columns < kWidth) {
      Vec<Compute<From>> values;
      if (dense_source) {
        values = load_first<From>(from.at(row, 0), columns);
      } else {
        typename Storage<From>::Raw raw{};
        unroll<kWidth - 1>([&](auto i) GRADKIT_INLINE_LAMBDA {
          if (i < columns) raw[+i] = read<typename Storage<From>::Item>(from.at(row, i));
        });
        values = Storage<From>::widen(raw);
      }
      if (dense_target) {
        store_first<To>(to.at(row, 0), values, columns);
      } else {
        scatter<To>(to.at(row, 0), to.column_stride, values, columns);
      }
      continue;
    }
    // The last vector steps back to end with the row, and copies some values again.
    const auto for_each_vector = [&](const auto& body) GRADKIT_INLINE_LAMBDA {
      for (int64_t column = 0; column < columns - kWidth; column += kWidth) body(column);
      body(columns - kWidth);
    };
    if (dense_source && dense_target) {
      const std::byte* source = from.at(row, 0);
      std::byte* target = to.at(row, 0);
      for_each_vector([&](int64_t column) GRADKIT_INLINE_LAMBDA {
        store<To>(target + column * kItemBytes<To>, load<From>(source + column * kItemBytes<From>));
      });
      continue;
    }
    for (int64_t next = 0; next < columns; next += kWidth) {
      const int64_t column = lesser(next, columns - kWidth);
      const auto values = load_strided<From>(from.at(row, column), from.column_stride);
      if (dense_target) {
        store<To>(to.at(row, column), values);
      } else {
        scatter<To>(to.at(row, column), to.column_stride, values, kWidth);
      }
    }
  }
}

// The source is dense along its rows and the target along its columns; neither side is shorter
// than a vector. Edge squares step back to end with the block.
template <class From, class To>
void copy_transposing(Source from, Target to, int64_t rows, int64_t columns) {
  constexpr int kWidth = kLanes<Compute<From>>;
  for (int64_t next_row = 0; next_row < rows; next_row += kWidth) {
    const int64_t row = lesser(next_row, rows - kWidth);
    for (int64_t next_column = 0; next_column < columns; next_column += kWidth) {
      const int64_t column = lesser(next_column, columns - kWidth);
      const std::byte* source = from.at(row, column);
      std::byte* target = to.at(row, column);
      Vec<Compute<From>> square[kWidth];
      unroll<kWidth>([&](auto i) GRADKIT_INLINE_LAMBDA {
        square[i] = load<From>(source + i * from.row_stride);
      });
      transpose(square);
      unroll<kWidth>([&](auto i) GRADKIT_INLINE_LAMBDA {
        store<To>(target + i * to.column_stride, square[i]);
      });
    }
  }
}

template <class From, class To>
void copy(Source from, Target to, int64_t rows, int64_t columns) {
  constexpr int kWidth = kLanes<Compute<From>>;
  if (rows >= kWidth && columns >= kWidth) {
    if (from.column_stride == kItemBytes<From> && to.row_stride == kItemBytes<To>) {
      return copy_transposing<From, To>(from, to, rows, columns);
    }
    if (from.row_stride == kItemBytes<From> && to.column_stride == kItemBytes<To>) {
      return copy_transposing<From, To>(from.transposed(), to.transposed(), columns, rows);
    }
  }
  const bool dense = from.column_stride == kItemBytes<From> && to.column_stride == kItemBytes<To>;
  if (columns < kWidth && rows >= kWidth && (!dense || columns == 1)) {
    return copy_rows<From, To>(from.transposed(), to.transposed(), columns, rows);
  }
  copy_rows<From, To>(from, to, rows, columns);
}

}  // namespace

void pack(const std::byte* source, const Block& block, void* tile, int64_t pitch) {
  with_storage(block.dtype, [&]<class S>(S) {
    constexpr int64_t kItem = kItemBytes<Compute<S>>;
    copy<S, Compute<S>>({source, block.row_stride, block.column_stride},
                        {static_cast<std::byte*>(tile), pitch * kItem, kItem}, block.rows,
                        block.columns);
  });
}

void unpack(const void* tile, int64_t pitch, const Block& block, std::byte* destination) {
  with_storage(block.dtype, [&]<class S>(S) {
    constexpr int64_t kItem = kItemBytes<Compute<S>>;
    copy<Compute<S>, S>({static_cast<const std::byte*>(tile), pitch * kItem, kItem},
                        {destination, block.row_stride, block.column_stride}, block.rows,
                        block.columns);
  });
}

}  // namespace gradkit::GRADKIT_ISA
