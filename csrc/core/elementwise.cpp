#include "core/elementwise.h"

#include <algorithm>

#include "core/memory.h"
#include "core/pieces.h"

namespace gradkit {
namespace {

// Tasks are many, so that threads finish together, but each is worth the trip to the queue.
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kLeastTaskValues = 1 << 14;
constexpr int64_t kMostTaskValues = 1 << 19;
// Each operand's share of a block. All the tiles stay in the L1 cache, and reading and writing
// alternate often enough to overlap.
constexpr int64_t kBlockBytes = 2048;
// A block with a transposed operand lives in the L2 cache instead, because memory is only fast in
// stretches: this long down a column, and this long across a row.
constexpr int64_t kCrossedColumnBytes = 1024;
constexpr int64_t kCrossedRowBytes = 256;
// Far enough to cover the wait for memory, near enough to stay in the L1 cache until it is used.
constexpr int64_t kPrefetchBytes = 1024;
// A shorter row would be mostly the vector loop's tail. simd/halves.h takes rows up to this long.
constexpr int64_t kJoinedRowBytes = 2 * kLineBytes;

template <class Predicate>
bool all_operands(int first, int last, const Predicate& holds) {
  while (first < last && holds(first)) ++first;
  return first == last;
}

// Whether an operand lies closer along `rows` than along `columns`, as a transposed one does.
bool crosses(const Axis& rows, const Axis& columns, int operand) {
  return rows.strides[operand] != 0 &&
         magnitude(rows.strides[operand]) < magnitude(columns.strides[operand]);
}

void choose_blocks(const ElementwiseShape& shape, Tiling& tiling) {
  const int64_t rows = shape.rows.size, columns = shape.columns.size;
  const int64_t item = item_size(shape.dtype), block_values = kBlockBytes / item;
  const int64_t task_values =
      std::clamp(shape.planes * rows * columns / (tiling.threads * kTasksPerThread),
                 kLeastTaskValues, kMostTaskValues);
  tiling.crossed = !all_operands(0, shape.inputs + shape.outputs,
                                 [&](int i) { return !crosses(shape.rows, shape.columns, i); });
  if (tiling.crossed) {
    tiling.block_columns =
        even_pieces(columns, std::max(kCrossedRowBytes / item, block_values / rows));
    tiling.block_rows =
        even_pieces(rows, std::max(kCrossedColumnBytes / item, block_values / columns));
    // A task follows its columns down, and only takes more of them if they are short.
    tiling.task_columns = tiling.block_rows < rows
                              ? tiling.block_columns
                              : round_up(ceil_div(task_values, rows), tiling.block_columns);
  } else {
    tiling.block_columns = even_pieces(columns, block_values);
    tiling.block_rows = tiling.block_columns < columns ? 1 : std::min(rows, block_values / columns);
    // This many rows of any length are whole lines.
    constexpr int64_t kLineRows = kLineBytes / 2;
    if (tiling.block_rows > kLineRows && tiling.block_rows < rows) tiling.block_rows &= -kLineRows;
    tiling.task_columns = round_up(task_values, tiling.block_columns);
  }
  tiling.task_columns = std::min(columns, tiling.task_columns);
  tiling.task_rows = round_up(ceil_div(task_values, tiling.task_columns), tiling.block_rows);
}

void choose_tiles(const ElementwiseShape& shape, Tiling& tiling) {
  const int operands = shape.inputs + shape.outputs;
  const int64_t item = item_size(shape.dtype), row_bytes = tiling.block_columns * item;
  const auto dense = [&](int i) {
    return shape.columns.size == 1 || shape.columns.strides[i] == item;
  };
  const auto flat = [&](int i) { return dense(i) && shape.rows.strides[i] == row_bytes; };
  tiling.joined = tiling.block_rows > 1 && tiling.block_columns == shape.columns.size &&
                  (row_bytes < kJoinedRowBytes || all_operands(0, operands, flat));
  tiling.tiled = tiling.joined;
  // What follows a short row may be another block's, or another operand's.
  const bool by_rows = tiling.block_rows > 1 && !tiling.joined;
  const int64_t rows_ahead = ceil_div(kPrefetchBytes, row_bytes);
  for (int i = 0; i < operands; ++i) {
    tiling.through_tile[i] = tiling.joined ? !flat(i) : !dense(i);
    tiling.tiled |= tiling.through_tile[i];
    if (tiling.through_tile[i]) continue;
    tiling.prefetch_bytes[i] =
        by_rows ? std::min(rows_ahead, shape.rows.size) * shape.rows.strides[i] : kPrefetchBytes;
  }
  tiling.tile_pitch = tiling.joined ? row_bytes : spread_pitch(row_bytes);
  // A line writer takes two lines more than its block.
  tiling.tile_bytes = round_up(tiling.block_rows * tiling.tile_pitch, kLineBytes) + 2 * kLineBytes;
}

Streaming choose_streaming(const ElementwiseShape& shape, const Tiling& tiling) {
  const int64_t item = item_size(shape.dtype), row_bytes = tiling.block_columns * item;
  const auto outputs_step = [&](const Axis& axis, int64_t bytes) {
    return axis.size == 1 || all_operands(shape.inputs, shape.inputs + shape.outputs,
                                          [&](int i) { return axis.strides[i] == bytes; });
  };
  const int64_t bytes = shape.planes * shape.rows.size * shape.columns.size * item * shape.outputs;
  // A smaller result is better left in the cache for whatever reads it next.
  if (bytes < tiling.cache_bytes || !outputs_step(shape.columns, item)) return Streaming::kOff;
  if (tiling.block_columns == shape.columns.size) {
    if (shape.outputs_adjoin && outputs_step(shape.rows, 2 * row_bytes))
      return Streaming::kTogether;
    if (outputs_step(shape.rows, row_bytes)) return Streaming::kApart;
  }
  return row_bytes >= kLeastStreamedRowBytes ? Streaming::kByRow : Streaming::kOff;
}

// Whether the operand after `first` starts `bytes` further into the same tensor.
bool adjoin(const OperandSource* first, int64_t bytes) {
  return first[0].tensor == first[1].tensor && first[1].offset - first[0].offset == bytes;
}

// The innermost axis. But where two inputs alternate item by item, each row is one column, an axis
// that the nest has dropped.
Axis remove_columns(ElementwiseLoop& loop, int inputs, int64_t item) {
  Nest& nest = loop.planes;
  const bool alternating = nest.rank() > 0 && inputs >= 2 &&
                           adjoin(loop.sources + inputs - 2, item) &&
                           nest.axis(nest.rank() - 1).strides[inputs - 1] == 2 * item;
  return alternating ? Axis{} : nest.remove_innermost();
}

// The axis to pair with `columns`: the fastest one of an operand that crosses them, or else the
// next one out. A short one gives way to the longest, or the planes would be tiny.
Axis remove_rows(Nest& nest, const Axis& columns, int operands) {
  if (nest.rank() == 0) return {};
  const int innermost = nest.rank() - 1;
  for (int operand = 0; operand < operands; ++operand) {
    int fastest = -1;
    for (int index = 0; index <= innermost; ++index) {
      if (crosses(nest.axis(index), fastest < 0 ? columns : nest.axis(fastest), operand)) {
        fastest = index;
      }
    }
    if (fastest >= 0) return nest.remove(fastest);
  }
  constexpr int64_t kTinyPlaneValues = 64;
  int chosen = innermost;
  if (nest.axis(innermost).size * columns.size < kTinyPlaneValues) {
    for (int index = 0; index < innermost; ++index) {
      if (nest.axis(index).size > nest.axis(chosen).size) chosen = index;
    }
  }
  return nest.remove(chosen);
}

}  // namespace

Tiling choose_tiling(const ElementwiseShape& shape, int threads, int64_t cache_bytes) {
  Tiling tiling{};
  tiling.dtype = shape.dtype;
  tiling.rows = shape.rows;
  tiling.columns = shape.columns;
  tiling.threads = threads;
  tiling.cache_bytes = cache_bytes;
  choose_blocks(shape, tiling);
  choose_tiles(shape, tiling);
  tiling.streaming = choose_streaming(shape, tiling);
  const int writers = tiling.streaming == Streaming::kOff ? 0 : shape.outputs;
  if (tiling.tiled || writers > 0) {
    tiling.thread_bytes = (shape.inputs + shape.outputs + writers) * tiling.tile_bytes;
  }
  return tiling;
}

void split_elementwise(ElementwiseLoop& loop, DType dtype, int inputs, int outputs, int threads,
                       int64_t cache_bytes) {
  const int64_t item = item_size(dtype);
  loop.planes.sort_by(inputs + outputs - 1);
  const Axis columns = remove_columns(loop, inputs, item);
  const Axis rows = remove_rows(loop.planes, columns, inputs + outputs);
  const bool outputs_adjoin = outputs == 2 && adjoin(loop.sources + inputs, columns.size * item);
  loop.tiling =
      choose_tiling({dtype, inputs, outputs, rows, columns, loop.planes.count(), outputs_adjoin},
                    threads, cache_bytes);
  const int64_t task_values = loop.tiling.task_rows * loop.tiling.task_columns;
  const bool whole_planes = loop.tiling.task_columns == columns.size;
  loop.task_planes =
      whole_planes ? std::max<int64_t>(1, task_values / (rows.size * columns.size)) : 1;
}

Streaming streaming_for(const Tiling& tiling, const Launch& launch) {
  if (tiling.streaming == Streaming::kOff) return Streaming::kOff;
  const std::byte* out = launch.outputs[0];
  // Lines that the call has just read, or that the system has just cleared, are in the cache.
  const bool in_place = std::count(launch.inputs, launch.inputs + kMaxInputs, out) > 0;
  return in_place || is_untouched(out + tiling.cache_bytes / 4) ? Streaming::kOff
                                                                : tiling.streaming;
}

}  // namespace gradkit
