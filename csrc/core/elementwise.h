// The work split of an elementwise kernel. simd/elementwise.h runs it.
#pragma once

#include "core/kernel.h"
#include "core/nest.h"
#include "core/tensor.h"

namespace gradkit {

// Where an operand starts: `offset` bytes into the launch's input or output number `tensor`.
struct OperandSource {
  int tensor;
  int64_t offset;
};

// Values in each operand's packed tile: five such tiles of float fit a 32 KiB L1 cache.
inline constexpr int64_t kElementwiseTileValues = 1024;

// outer x rows x columns elements, in tasks of tile_rows x tile_columns. Inputs come first.
struct ElementwiseLoop {
  DType dtype;
  OperandSource sources[kMaxOperands];
  Nest outer;
  Axis rows;
  Axis columns;
  // Whether every operand is contiguous along the columns, so that nothing needs packing.
  bool dense;
  int64_t task_rows;
  int64_t task_columns;
  int threads;
};

// Fills in the split from loop.outer, which arrives holding every axis, and loop.dtype.
void split_elementwise(ElementwiseLoop& loop, int operands, int available_threads);

}  // namespace gradkit
