// A planned call on many batches of very few points.
#pragma once

#include "ops/pairs/forward/work.h"

namespace gradkit::pairs {

struct BatchedWork : Problem {
  bool backward;
  Metric metric;
  // The batches. Every buffer has a column for each batch of a tile.
  Pieces tiles;
  Buffer points[2], sums[2], differences;
  // One row's pairs: their distances and scales, or their grad and distances.
  Buffer pairs[2];
};

}  // namespace gradkit::pairs
