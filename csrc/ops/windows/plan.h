#pragma once

#include "core/operator.h"

namespace gradkit::windows {

// `axis` is dim, counted from the front of `out`; a 0-d `out` has one position along axis 0.
std::unique_ptr<Plan> plan_gradient(const Call& call, int axis, int64_t size, int64_t step);

}  // namespace gradkit::windows
