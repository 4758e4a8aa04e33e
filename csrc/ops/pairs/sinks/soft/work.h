// A planned call of softmin, kernel_sum or their gradients. x1's points are the rows, and no batch
// dimension is folded into the points.
#pragma once

#include "ops/pairs/backward/work.h"
#include "ops/pairs/forward/work.h"

namespace gradkit::pairs {

// The inputs after x1 and x2. The weights are softmin's bias or kernel_sum's v.
enum { kWeightsInput = 2, kEpsInput, kResultGradInput, kLeastInput, kTotalInput, kSoftInputs };
// A row of softmin is `least - eps * log(total)`. The backward needs the two apart: at a small eps,
// their sum has lost the weights.
enum { kResultOutput, kLeastOutput, kTotalOutput };
enum { kX1GradOutput, kX2GradOutput, kWeightsGradOutput, kEpsGradOutput, kSoftOutputs };

// A tensor that has one or more values for each point of a side, or one for each batch.
struct PointArray {
  DType dtype = DType::kFloat32;
  Nest batches{};
  int64_t point_stride = 0, value_stride = 0;
};

// Where the sums of one side's tiles are added up over the other side's tiles.
struct TileSums {
  // The size of one tile's sums. Zero if the side has none.
  int64_t tile_values = 0;
  int levels = 0;
  Buffer tile{}, stacks{};
  // If the other side has several tasks: [batch][that task][tile].
  Buffer partial{};
};

struct SoftWork : WalkWork {
  bool is_softmin = false, has_weights = false;
  // The values of v for each point. Softmin has one.
  int64_t channels = 1;
  PointArray inputs[kSoftInputs]{}, outputs[kSoftOutputs]{};
  TileSums sums[2]{};
  // For the present columns: a row of each channel, or of softmin's offsets.
  Buffer weights{};
};

struct SoftGradientWork : SoftWork {
  Sums sums_in = Sums::kCoordinateLanes;
  bool wanted[kSoftOutputs] = {};
  // Values from one point's coordinates to the next's, where they lie in rows; and likewise for the
  // rows' sums.
  int64_t point_pitch = 0, row_sums_pitch = 0;
  // The columns' sums hold x2's gradient, then a row for each channel, and then one for eps.
  int64_t channel_sums_start = 0;
  Buffer own_points[2]{}, row_values{}, exponentials{}, distance_grads{}, planes{};
  // A float64 for each tile of columns of each batch.
  Buffer eps_sums{};
};

}  // namespace gradkit::pairs
