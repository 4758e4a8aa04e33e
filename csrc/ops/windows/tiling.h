#pragma once

#include "ops/windows/work.h"

namespace gradkit::windows {

// Shapes the tiles of a folded call for its path, with about `most_outputs` in each or fewer.
// Returns the number of sums that a tile needs room for.
int64_t cut_into_tiles(Work& work, int64_t most_outputs);

}  // namespace gradkit::windows
