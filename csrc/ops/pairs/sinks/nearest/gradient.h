// The gradient of the distances to chosen neighbours, for the queries or for the neighbours. Each
// point adds the terms of its own pairs in the standard order: by batch, then query, then slot.
#pragma once

#include "ops/pairs/problem.h"

namespace gradkit::pairs {

// The inputs of knn_backward, and then its output.
enum ChosenOperand { kOwn, kOthers, kChosenGrad, kChosenDistances, kChosenIndices, kOwnGrad };
inline constexpr int kChosenOperands = kOwnGrad + 1;

struct ChosenLayout {
  DType dtype;
  // The batches in which the points have a cloud of their own, and those in which they are
  // broadcast.
  Nest clouds, repeats;
  int64_t row_stride, column_stride;
};

struct ChosenWork {
  Norm norm;
  double p;
  // Whether the indices point at the points, and not at the others.
  bool of_neighbours;
  ChosenLayout layouts[kChosenOperands];
  int64_t others, queries, slots;
  // Those that hold kChosenPairsAhead.
  int64_t queries_ahead;
  // A cloud's points in tasks.
  Pieces points;
  Pieces panels;
  int threads;
  // For neighbours: where each point's pairs end, and the pairs, for each cloud. A pair is its
  // query's number through the repeats, shifted left by slot_bits, and its slot.
  int64_t ends_offset, pairs_offset;
  int slot_bits;
  // For the sums of a point's runs.
  Buffer stack;
};

}  // namespace gradkit::pairs
