#pragma once

#include "core/operator.h"

namespace gradkit::pairs {

std::unique_ptr<Plan> plan_knn_backward(const Call& call);

}  // namespace gradkit::pairs
