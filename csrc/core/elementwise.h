// The work split of an elementwise kernel. simd/elementwise.h runs it.
#pragma once

#include "core/kernel.h"
#include "core/nest.h"
#include "core/tensor.h"

namespace gradkit {

// Whether outputs bypass the cache, which saves reading each line that is about to be overwritten.
enum class Streaming {
  kOff,
  kApart,     // a block of each output is one stretch of memory
  kByRow,     // each row of a block of each output is a stretch of its own
  kTogether,  // the outputs' rows alternate, and a block of them all is one stretch
};

// How rows x columns elements of each operand are cut into tasks, and those into blocks. Inputs
// come first.
struct Tiling {
  DType dtype;
  Axis rows;
  Axis columns;
  // Whether an operand lies closer along the rows than along the columns, so that blocks are tall.
  bool crossed;
  // Whether rows are so short that a block's are laid end to end, and mapped as one.
  bool joined;
  // The operands that the vector loop cannot reach where they lie.
  bool through_tile[kMaxOperands];
  // Whether the rows are joined, or any operand goes through a tile.
  bool tiled;
  // How far ahead of its loads each input is prefetched.
  Offsets prefetch_bytes;
  Streaming streaming;
  int64_t cache_bytes;
  int64_t block_rows;
  int64_t block_columns;
  int64_t task_rows;
  int64_t task_columns;
  int threads;
  // The scratch that each thread needs, and the size of each tile in it.
  int64_t thread_bytes;
  int64_t tile_bytes;
  // The bytes from row to row in a tile, unless they are joined.
  int64_t tile_pitch;
};

// What a tiling is chosen for; it is not empty. The last output's columns should be its fastest
// axis.
struct ElementwiseShape {
  DType dtype;
  int inputs;
  int outputs;
  Axis rows;
  Axis columns;
  // How many times the rows and columns are gone through.
  int64_t planes;
  // Whether the second output starts where the first one's first row ends.
  bool outputs_adjoin;
};

Tiling choose_tiling(const ElementwiseShape& shape, int threads, int64_t cache_bytes);

// The tiling's way of streaming, unless this launch would gain nothing from it.
Streaming streaming_for(const Tiling& tiling, const Launch& launch);

// All of the launch's input or output number `tensor`, or the part from `offset` bytes on.
struct OperandSource {
  int tensor;
  int64_t offset;
};

struct ElementwiseLoop {
  OperandSource sources[kMaxOperands];
  // The axes that the tiling leaves, and how many of their positions a task takes.
  Nest planes;
  int64_t task_planes;
  Tiling tiling;
  // Where the threads' tiles start in the scratch. The plan reserves them.
  int64_t scratch;
};

// Takes the tiling's two axes out of loop.planes, which arrives holding every axis, and fills in
// the split. loop.sources must be set.
void split_elementwise(ElementwiseLoop& loop, DType dtype, int inputs, int outputs, int threads,
                       int64_t cache_bytes);

}  // namespace gradkit
