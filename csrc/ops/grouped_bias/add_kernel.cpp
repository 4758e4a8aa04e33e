// The forward is an elementwise sum of x and a block that holds each row's bias.
#include "ops/grouped_bias/groups.h"
#include "simd/copy_rows.h"
#include "simd/elementwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

struct Add {
  static constexpr int kInputs = 2, kOutputs = 1;

  template <class V>
  GRADKIT_INLINE void apply(const V (&in)[kInputs], V (&out)[kOutputs]) const {
    out[0] = in[0] + in[1];
  }
};

// Gives the biases of a block of rows as dense rows. Blocks must come in the order of their rows.
class BiasBlocks {
 public:
  BiasBlocks(const GroupedAddWork& work, const Launch& launch, int64_t first_row, std::byte* tile)
      : groups_(work.grouping, launch),
        bias_(launch.inputs[1]),
        strides_(work.bias),
        width_(work.grouping.width),
        item_(item_size(work.grouping.dtype)),
        joined_(work.loop.tiling.joined),
        tile_(tile),
        group_(groups_.first([&](int64_t group) { return groups_.end(group) > first_row; })) {}

  struct Rows {
    const std::byte* data;
    int64_t stride;
  };

  Rows fetch(int64_t row, int64_t rows, int64_t column, int64_t columns) {
    while (groups_.end(group_) <= row) ++group_;
    const std::byte* const bias = bias_ + column * strides_.column;
    const bool dense = strides_.column == item_ || columns == 1;
    const bool one_group = groups_.end(group_) >= row + rows;
    if (one_group && dense && !joined_) return {bias + group_ * strides_.group, 0};

    const int64_t row_bytes = columns * item_;
    const bool whole_rows = columns == width_;
    if (one_group && whole_rows && group_ == repeated_group_) return {tile_, row_bytes};
    repeated_group_ = one_group && whole_rows ? group_ : -1;
    if (dense) {
      with_row_copier(row_bytes, [&](const auto& copy) GRADKIT_INLINE_LAMBDA {
        fill(bias, row, rows, row_bytes, copy);
      });
    } else {
      fill(bias, row, rows, row_bytes, [&](std::byte* to, const std::byte* from) {
        copy_byte_rows(to, item_, from, strides_.column, columns, item_);
      });
    }
    return {tile_, row_bytes};
  }

 private:
  template <class Copy>
  GRADKIT_INLINE void fill(const std::byte* bias, int64_t row, int64_t rows, int64_t row_bytes,
                           const Copy& copy) const {
    const Groups groups = groups_;
    const int64_t end = row + rows, group_stride = strides_.group;
    std::byte* to = tile_;
    for (int64_t group = group_; row < end; ++group) {
      for (const int64_t stop = lesser(end, groups.end(group)); row < stop; ++row) {
        copy(to, bias + group * group_stride);
        to += row_bytes;
      }
    }
  }

  const Groups groups_;
  const std::byte* const bias_;
  const BiasStrides strides_;
  const int64_t width_;
  const int64_t item_;
  const bool joined_;
  std::byte* const tile_;
  int64_t group_;
  // The group whose bias fills the tile, if any. Only a task's last block has fewer rows.
  int64_t repeated_group_ = -1;
};

std::byte* element(const std::byte* tensor, const Tiling& tiling, int operand, int64_t row,
                   int64_t column) {
  return const_cast<std::byte*>(tensor) +
         (row * tiling.rows.strides[operand] + column * tiling.columns.strides[operand]);
}

void add_biases(const RowMapper& add, const GroupedAddWork& work, const Launch& launch,
                Streaming streaming, const TaskArea& area, const Worker& worker) {
  const Tiling& tiling = work.loop.tiling;
  BlockMapper mapper(add, tiling, streaming,
                     launch.scratch + work.loop.scratch + worker.index() * tiling.thread_bytes);
  BiasBlocks biases(work, launch, area.rows.first,
                    launch.scratch + work.bias_tiles + worker.index() * tiling.tile_bytes);
  for (int64_t row = area.rows.first; row < area.rows.end(); row += tiling.block_rows) {
    const int64_t rows = lesser(tiling.block_rows, area.rows.end() - row);
    for (int64_t column = area.columns.first; column < area.columns.end();) {
      std::byte* const out = element(launch.outputs[0], tiling, kAddOut, row, column);
      const int64_t columns = lesser(mapper.block_columns(out), area.columns.end() - column);
      const BiasBlocks::Rows bias = biases.fetch(row, rows, column, columns);
      Places places{{element(launch.inputs[0], tiling, kAddX, row, column),
                     const_cast<std::byte*>(bias.data), out},
                    tiling.rows.strides,
                    tiling.prefetch_bytes};
      places.row_strides[kAddBias] = bias.stride;
      mapper.map(places, rows, columns);
      column += columns;
    }
  }
}

// Copies bytes, because a conversion would change a NaN's bits.
void copy_padding(const Tiling& tiling, const Launch& launch, const TaskArea& area) {
  if (launch.inputs[0] == launch.outputs[0]) return;
  const int64_t item = item_size(tiling.dtype), columns = area.columns.count;
  const auto copy_down = [&](int64_t row, int64_t rows, int64_t column, int64_t bytes) {
    copy_byte_rows(element(launch.outputs[0], tiling, kAddOut, row, column),
                   tiling.rows.strides[kAddOut],
                   element(launch.inputs[0], tiling, kAddX, row, column),
                   tiling.rows.strides[kAddX], rows, bytes);
  };
  if (tiling.columns.strides[kAddX] == item && tiling.columns.strides[kAddOut] == item) {
    return copy_down(area.rows.first, area.rows.count, area.columns.first, columns * item);
  }
  // Few enough that their lines stay in the cache from one column to the next.
  constexpr int64_t kBandRows = 32;
  for (int64_t row = area.rows.first; row < area.rows.end(); row += kBandRows) {
    for (int64_t column = area.columns.first; column < area.columns.end(); ++column) {
      copy_down(row, lesser(kBandRows, area.rows.end() - row), column, item);
    }
  }
}

void run_task(const RowMapper& add, const GroupedAddWork& work, const Launch& launch,
              Streaming streaming, int64_t task, const Worker& worker) {
  TaskArea grouped = task_area(work.loop.tiling, task), padding = grouped;
  const int64_t last_end = Groups(work.grouping, launch).last_end();
  grouped.rows = grouped.rows.within({0, last_end});
  padding.rows = padding.rows.within(Range::between(last_end, work.grouping.rows));
  if (!grouped.rows.empty()) add_biases(add, work, launch, streaming, grouped, worker);
  if (!padding.rows.empty()) copy_padding(work.loop.tiling, launch, padding);
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const GroupedAddWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  const Add formula;
  const RowMapper add(formula, work.grouping.dtype);
  if (work.broadcast) return map_elements(add, work.loop, launch);
  const Streaming streaming = streaming_for(work.loop.tiling, launch);
  parallel_for(work.loop.tiling.threads, tasks_per_plane(work.loop.tiling), launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 run_task(add, work, launch, streaming, task, worker);
               });
}
