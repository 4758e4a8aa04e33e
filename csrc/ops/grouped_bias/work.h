// What the grouped plans hand to their kernels.
#pragma once

#include "core/elementwise.h"
#include "core/summation.h"

namespace gradkit {

// Rows are numbered through all groups, for a (G, C, H) tensor too.
struct Grouping {
  DType dtype;
  int64_t groups;
  // Padding included.
  int64_t rows;
  int64_t width;
  // With an index, the groups' ends are at the start of the scratch. Without, each has group_rows.
  bool indexed;
  int64_t group_rows;
};

// The byte strides of an (N, H) or (G, C, H) tensor.
struct RowStrides {
  // Whether `row` leads from a group's last row to the next one's first, so that `group` is unused.
  bool flat;
  int64_t group;
  int64_t row;
  int64_t column;
};

// The byte strides of a (G, H) tensor.
struct BiasStrides {
  int64_t group;
  int64_t column;
};

enum GroupedAddOperand { kAddX, kAddBias, kAddOut };

struct GroupedAddWork {
  Grouping grouping;
  // Whether the loop is the whole call: a sum over (G, C, H) in which the bias repeats along C.
  // Otherwise it is one plane of all the rows, and its bias is a tile that the kernel fills.
  bool broadcast;
  ElementwiseLoop loop;
  BiasStrides bias;
  // Where the threads' bias tiles start in the scratch.
  int64_t bias_tiles;
};

// Where memory gives distant streams more than one, it gives eight no more than four.
inline constexpr int kSumStreams = 4;
// A sum of no more terms has too few runs to make the streams.
inline constexpr int64_t kFewRunsTerms = kSumStreams / 2 * kRunLength;

// The order in which a long group is read. It has no bearing on the order of summation.
enum class Reading {
  kRowByRow,     // rows that lie end to end, as one stream
  kRowsAbreast,  // a few rows side by side: each is a stream if it is long
  kRunsInTurn,   // short rows, in place: each of a few runs is a stream
  kWholeRuns,    // rows that are in the cache: a strip of columns down a whole run
};

// A task sums one panel of columns, for the groups and chunks that start in one window. Windows
// are chunk_rows positions long. Each row takes a position, and so does each group, because even
// an empty one must be written.
struct GroupedSumWork {
  Grouping grouping;
  RowStrides grad;
  BiasStrides out;
  // How many sub-sums share a group's rows: K in grad_kernel.cpp.
  int64_t interleave;
  // A group with more rows is summed in chunks of this many, a subtree of the sum.
  int64_t chunk_rows;
  int64_t panel_columns;
  // Whether the input is packed into a tile, rather than read in place, and the rows in that tile.
  bool packed;
  int64_t tile_rows;
  // The bytes from row to row in that tile, unless rows are interleaved.
  int64_t tile_pitch;
  Reading reading;
  // For a sum of at most kFewRunsTerms.
  Reading few_runs_reading;
  int64_t prefetch_bytes;
  // A group of at most this many rows, never more than a run, is summed in registers.
  int64_t short_rows;
  int threads;
  int joining_threads;

  // The size of one panel's sub-sums in the compute type, in whole lines.
  int64_t sums_bytes;
  // Offsets into the scratch. Each panel has chunk_slots sums; each thread has a tile and sums.
  int64_t chunk_sums;
  int64_t chunk_slots;
  int64_t tiles;
  int64_t tile_bytes;
  int64_t stacks;
  int64_t stack_bytes;
};

}  // namespace gradkit
