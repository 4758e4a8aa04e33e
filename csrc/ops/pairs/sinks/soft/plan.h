// softmin and kernel_sum: each row adds up exponentials of its distances.
#pragma once

#include "ops/pairs/forward/plan.h"
#include "ops/pairs/sinks/soft/work.h"

namespace gradkit::pairs {

enum class Soft { kSoftmin, kKernelSum };

// The shape that the batch dimensions of all the operands broadcast to, or a refusal.
Dims soft_batch(const Call& call, Soft kind);

Problem fold_soft(const Call& call, Soft kind);

std::unique_ptr<Plan> plan_soft(const Call& call, Soft kind, const Problem& problem, Metric metric);
std::unique_ptr<Plan> plan_soft_gradient(const Call& call, Soft kind, const Problem& problem,
                                         Metric metric, Sums sums_in);

}  // namespace gradkit::pairs
