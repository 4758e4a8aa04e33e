#pragma once

#include "ops/pairs/backward/work.h"
#include "ops/pairs/plan.h"

namespace gradkit::pairs {

// Which points lie along the rows: x1's, x2's, or x2's in the order of first_dealt_point.
enum class Rows { kX1, kSwapped, kDealt };

struct BackwardPath {
  Sums sums_in;
  Rows rows = Rows::kX1;
};

std::unique_ptr<Plan> plan_backward(const Problem& problem, BackwardPath path, int64_t cache_bytes);

}  // namespace gradkit::pairs
