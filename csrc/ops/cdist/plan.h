#pragma once

#include "ops/cdist/operators.h"
#include "ops/cdist/work.h"

namespace gradkit::cdist {

std::unique_ptr<Plan> plan_forward(const Call& call);

// Makes x2's gradient too if the call has a second output.
std::unique_ptr<Plan> plan_backward(const Call& call);

// What a pair costs besides its coordinates, in coordinates.
inline constexpr int64_t kPairOverhead = 8;

// Checks the two point sets, and gives the shape of their distances.
Dims pair_shape(const TensorMeta& x1, const TensorMeta& x2);

// Fills in all but the tiles, tasks and panel size, with x1 along the rows.
Problem describe(const Call& call, int x1_input, const TensorMeta& distances,
                 const TensorMeta* grad);

// Whether each gradient's sums are a single run.
inline bool has_few_points(const Problem& problem) {
  return greater(problem.sides[kRows].points.count(), problem.sides[kColumns].points.count()) <
         kRunLength;
}

// Whether the batches are so many and so small that they should take the lanes.
bool suits_batched(const Problem& problem, bool backward);
std::unique_ptr<Plan> plan_batched(const Problem& problem, bool backward);

// What the plans share.
class PairPlan : public Plan {
 protected:
  // Halves `side`'s tasks until there are `wanted` for each `units`, or each is a single tile.
  static void split_tasks(Problem& problem, Side side, int64_t units, int64_t wanted);

  // Starts `side` off as one task. A task's tiles are always a power of two.
  static void cut_into_tiles(PointSet& side, int64_t tile_points);

  // Room for the product of `count` and `values` compute-type values, for each thread.
  Buffer reserve_per_thread(const Problem& problem, int64_t values, int64_t count = 1);

  // Enough tasks that a slow thread leaves the others little to wait for.
  static constexpr int64_t kTasksPerThread = 8;
  // The points that a tile reuses fill a quarter of a 512 KiB L2 cache.
  static constexpr int64_t kReusedTileBytes = 128 << 10;
  // The tile of columns for few rows.
  static constexpr int64_t kStreamedTileBytes = 16 << 10;
};

}  // namespace gradkit::cdist
