#pragma once

#include "ops/grouped_bias/operators.h"

namespace gradkit {

std::unique_ptr<Plan> plan_grouped_add(const Call& call);
std::unique_ptr<Plan> plan_grouped_sum(const Call& call);

}  // namespace gradkit
