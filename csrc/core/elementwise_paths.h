// The names of the elementwise driver's paths. Kernels do not see this header.
#pragma once

#include "core/elementwise.h"
#include "core/plan.h"

// For Operator::paths. Two outputs in one tensor can also be "streamed_together".
#define GRADKIT_ELEMENTWISE_PATHS \
  "dense_rows joined_rows strided_rows crossed_blocks streamed streamed_by_row"

namespace gradkit {

// For Plan::describe.
inline std::string paths_of(const Tiling& tiling) {
  return names_of_taken({{"dense_rows", !tiling.tiled},
                         {"joined_rows", tiling.joined},
                         {"strided_rows", tiling.tiled && !tiling.joined},
                         {"crossed_blocks", tiling.crossed},
                         {"streamed", tiling.streaming == Streaming::kApart},
                         {"streamed_by_row", tiling.streaming == Streaming::kByRow},
                         {"streamed_together", tiling.streaming == Streaming::kTogether}});
}

}  // namespace gradkit
