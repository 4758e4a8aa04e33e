// The loop driver for elementwise kernels. It cuts a call into tasks and blocks; block_mapper.h
// owns strides, and map_rows.h owns conversion and tails, and says what a Formula is.
#pragma once

#include "simd/block_mapper.h"

namespace gradkit::GRADKIT_ISA {

// The part of a plane that one task takes.
struct TaskArea {
  int64_t first_row, end_row;
  int64_t first_column, end_column;
};

GRADKIT_INLINE int64_t tasks_per_plane(const Tiling& tiling) {
  return ceil_div(tiling.rows.size, tiling.task_rows) *
         ceil_div(tiling.columns.size, tiling.task_columns);
}

GRADKIT_INLINE TaskArea task_area(const Tiling& tiling, int64_t task) {
  const int64_t across = ceil_div(tiling.columns.size, tiling.task_columns);
  const int64_t row = task / across * tiling.task_rows;
  const int64_t column = task % across * tiling.task_columns;
  return {row, lesser(row + tiling.task_rows, tiling.rows.size), column,
          lesser(column + tiling.task_columns, tiling.columns.size)};
}

template <class Formula, class S>
void map_task(const ElementwiseLoop& loop, const Launch& launch, Streaming streaming,
              int64_t first_plane, const TaskArea& area, const Worker& worker) {
  const Tiling& tiling = loop.tiling;
  BlockMapper<Formula, S> mapper(
      tiling, streaming, launch.scratch + loop.scratch + worker.index() * tiling.thread_bytes);
  const int64_t block_rows = mapper.unbounded() ? tiling.task_rows : tiling.block_rows;
  const int64_t end_plane = lesser(first_plane + loop.task_planes, loop.planes.count());
  for (int64_t plane = first_plane; plane < end_plane; ++plane) {
    const Offsets offsets = loop.planes.offsets_at(plane);
    for (int64_t row = area.first_row; row < area.end_row; row += block_rows) {
      for (int64_t column = area.first_column; column < area.end_column;) {
        Places places{{}, tiling.rows.strides, tiling.prefetch_bytes};
        unroll<Formula::kInputs + Formula::kOutputs>([&](auto i) GRADKIT_INLINE_LAMBDA {
          const OperandSource source = loop.sources[i];
          std::byte* tensor = i < Formula::kInputs
                                  ? const_cast<std::byte*>(launch.inputs[source.tensor])
                                  : launch.outputs[source.tensor];
          places.data[i] = tensor + (source.offset + offsets[i] + row * tiling.rows.strides[i] +
                                     column * tiling.columns.strides[i]);
        });
        const std::byte* out = places.data[Formula::kInputs + Formula::kOutputs - 1];
        const int64_t left = area.end_column - column;
        const int64_t columns = mapper.unbounded() ? left : lesser(left, mapper.block_columns(out));
        mapper.map(places, lesser(block_rows, area.end_row - row), columns);
        column += columns;
      }
    }
  }
}

// For a loop that is not empty.
template <class Formula>
void map_elements(const ElementwiseLoop& loop, const Launch& launch) {
  const int64_t areas = tasks_per_plane(loop.tiling);
  const Streaming streaming = streaming_for(loop.tiling, launch);
  with_storage(loop.tiling.dtype, [&]<class S>(S) {
    parallel_for(loop.tiling.threads, ceil_div(loop.planes.count(), loop.task_planes) * areas,
                 launch.interrupt, [&](int64_t task, const Worker& worker) {
                   map_task<Formula, S>(loop, launch, streaming, task / areas * loop.task_planes,
                                        task_area(loop.tiling, task % areas), worker);
                 });
  });
}

}  // namespace gradkit::GRADKIT_ISA
