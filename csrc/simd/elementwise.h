// The loop driver for elementwise kernels. It cuts a call into tasks and blocks; block_mapper.h
// owns strides, and map_rows.h owns conversion and tails, and says what a Formula is.
#pragma once

#include "core/pieces.h"
#include "simd/block_mapper.h"

namespace gradkit::GRADKIT_ISA {

// The part of a plane that one task takes.
struct TaskArea {
  Range rows;
  Range columns;
};

GRADKIT_INLINE int64_t tasks_per_plane(const Tiling& tiling) {
  return Pieces{tiling.rows.size, tiling.task_rows}.pieces() *
         Pieces{tiling.columns.size, tiling.task_columns}.pieces();
}

GRADKIT_INLINE TaskArea task_area(const Tiling& tiling, int64_t task) {
  const Pieces down{tiling.rows.size, tiling.task_rows};
  const Pieces across{tiling.columns.size, tiling.task_columns};
  return {down[task / across.pieces()], across[task % across.pieces()]};
}

// For a loop that is not empty.
void map_elements(const RowMapper& formula, const ElementwiseLoop& loop, const Launch& launch);

}  // namespace gradkit::GRADKIT_ISA
