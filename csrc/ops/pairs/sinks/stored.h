// cdist: the distances go to the call's output.
#pragma once

#include "ops/pairs/forward/plan.h"

namespace gradkit::pairs {

// `swapped` puts x2's points along the rows.
std::unique_ptr<Plan> plan_stored(const Problem& problem, Metric metric, bool swapped);

}  // namespace gradkit::pairs
