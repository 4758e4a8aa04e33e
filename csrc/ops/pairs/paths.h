// The one place that picks among the paths of the operators on pairs. docs/architecture.md has a
// table of them.
#pragma once

#include "core/operator.h"
#include "ops/pairs/problem.h"

namespace gradkit::pairs {

Norm choose_norm(double p, DType dtype);

std::unique_ptr<Plan> plan_cdist(const Call& call);

// Makes x2's gradient too if the call has a second output.
std::unique_ptr<Plan> plan_cdist_backward(const Call& call);

std::unique_ptr<Plan> plan_knn(const Call& call);
std::unique_ptr<Plan> plan_chamfer(const Call& call);

std::unique_ptr<Plan> plan_softmin(const Call& call);
std::unique_ptr<Plan> plan_softmin_backward(const Call& call);
std::unique_ptr<Plan> plan_kernel_sum(const Call& call);
std::unique_ptr<Plan> plan_kernel_sum_backward(const Call& call);

}  // namespace gradkit::pairs
