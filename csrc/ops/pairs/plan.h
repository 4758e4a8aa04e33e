// What the plans of the operators on pairs share.
#pragma once

#include "ops/pairs/operators.h"
#include "ops/pairs/problem.h"

namespace gradkit::pairs {

// Checks p and the two point sets, and gives the shape of their distances.
Dims check_pairs(const Call& call, const TensorMeta& x1, const TensorMeta& x2);

// Dimensions are counted from the last, as broadcasting aligns them. One that a tensor lacks has
// size 1 and stride 0, and so have all of a null tensor's.
int64_t size_at(const TensorMeta& tensor, int back);
int64_t stride_at(const TensorMeta* tensor, int back);

// With the arithmetic and the coordinates filled in, and nothing of the sides.
Problem start_problem(const Call& call, const TensorMeta& points, DType distance_dtype);

int threads_for_pairs(const Call& call, double pairs, const TensorMeta& x1, const TensorMeta& x2);

// Fills in all but the tiles, tasks and panel size, with x1 along the rows. With `distance_grad`,
// the call's outputs are the points' gradients.
Problem fold_problem(const Call& call, int x1_input, const TensorMeta& distances,
                     const TensorMeta* distance_grad);

class PairPlan : public Plan {
 protected:
  // Halves `side`'s tasks until there are `wanted` for each `units`, or each is a single tile.
  static void split_tasks(Problem& problem, Side side, int64_t units, int64_t wanted);

  // Likewise for both sides. Splitting one copies the other's sums, so tasks are kept near square.
  static void split_near_square(Problem& problem, int64_t units, int64_t wanted);

  // Starts `side` off as one task. A task's tiles are always a power of two.
  static void cut_into_tiles(PointSet& side, int64_t tile_points);

  // Room for the product of `count` and `values` compute-type values, for each thread.
  Buffer reserve_per_thread(const Problem& problem, int64_t values, int64_t count = 1);
};

}  // namespace gradkit::pairs
