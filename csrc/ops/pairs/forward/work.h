// A planned walk over the tiles of a matrix of distances.
#pragma once

#include "ops/pairs/problem.h"

namespace gradkit::pairs {

// The ways of measuring a pair, each with its file in metrics/.
enum class Metric { kDifferences, kStripes, kProducts };

// With a constant pitch, one register addresses all of a group's rows.
inline constexpr int64_t kProductRowPitch = tile_pitch(kPassLength);

struct WalkWork : Problem {
  Metric metric;
  int64_t row_pitch = 0;
  // The rows' points lie in rows, and the columns' points in columns.
  Buffer points[2]{};
  // Each of these holds a value for each pair of a tile; `stack` does so for each of its levels.
  Buffer distances{}, scales{}, stack{};
  // For products: a value for each point of a tile, and then a stack of them.
  Buffer squares[2]{};
  // For stripes, the columns' points laid out as the rows' are. For products, a thread's one flag.
  Buffer columns_in_rows{}, expectations{};
};

// A walk whose distances go to the call's output.
struct StoredWork : WalkWork {};

}  // namespace gradkit::pairs
