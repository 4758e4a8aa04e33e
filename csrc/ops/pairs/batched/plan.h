#pragma once

#include "ops/pairs/batched/work.h"
#include "ops/pairs/plan.h"

namespace gradkit::pairs {

std::unique_ptr<Plan> plan_batched_forward(const Problem& problem, Metric metric);
std::unique_ptr<Plan> plan_batched_backward(const Problem& problem);

}  // namespace gradkit::pairs
