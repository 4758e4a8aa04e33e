// A planned search for each point's nearest neighbours.
#pragma once

#include "ops/pairs/forward/work.h"

namespace gradkit::pairs {

// The inputs of knn and chamfer, and the outputs that they share.
enum { kLengthsInputs = 2 };
enum { kDistancesOutput, kIndicesOutput, kMeanOutput };

// The candidates so far for some points: `k` distances and `k` int64 indices for each.
struct ListBuffers {
  Buffer distances{}, indices{};
};

// The size of each batch's two clouds.
struct Lengths {
  // Of the int64 counts in the scratch, for x1 and x2. kNotWanted if all the points are real.
  int64_t offsets[2] = {kNotWanted, kNotWanted};

  GRADKIT_INLINE int64_t of(const Launch& launch, int input, int64_t batch, int64_t points) const {
    if (offsets[input] == kNotWanted) return points;
    return reinterpret_cast<const int64_t*>(launch.scratch + offsets[input])[batch];
  }
};

// A tree of boxes around a cloud has at most this many levels above its leaves.
inline constexpr int kMostBoxLevels = 7;

struct BoxLayout {
  // Of one cloud's tree, in bytes: its leaves, its nodes, and a line that says if it can be used.
  int64_t cloud_bytes = 0, nodes_offset = 0, flag_offset = 0;
  // Of the first cloud's in the scratch.
  int64_t offset = 0;
  // The halvings of a cloud that are done a level at a time, to give each thread a part.
  int shared_levels = 0;
};

// The rows are the queries. A side's `output` is 0 if its neighbours are wanted, and its nests then
// lay out the distances and the indices.
struct NearestWork : WalkWork {
  // The slots of the results, and those that a candidate can fill.
  int64_t slots = 1, k = 1;
  bool excludes_self = false;
  DType index_dtype = DType::kInt64;
  // Where each side's results start in the outputs, for kDistance and kIndex.
  Offsets result_starts[2]{};
  Lengths lengths{};

  // A side whose lists are shared has them for [batch][task of the other side][point], to be merged
  // at the end. Otherwise each thread has its task's.
  bool shares_lists[2] = {};
  ListBuffers lists[2]{};

  bool screens = false;
  // Both sides' points as the screen multiplies them, and the centre that it takes from them.
  Buffer centred[2]{}, centre{};
  // For each point: what it adds to a bound, and the value of one step of its integers.
  Buffer own_terms[2]{}, units[2]{};
  Buffer marked_rows{};

  bool uses_boxes = false;
  BoxLayout boxes{};
  // For each of a task's queries: its point, and whether the boxes found its neighbours.
  Buffer queries{}, found_queries{};
};

// Chamfer's last step, from the distances that its searches wrote.
struct MeanWork {
  // The operands are the distances, of which x2's follow x1's, and the mean.
  Nest batches;
  int64_t points[2], distance_stride;
  DType dtype;
  Lengths lengths;
  int threads;
};

}  // namespace gradkit::pairs
