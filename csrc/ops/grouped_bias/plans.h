#pragma once

#include "core/operator.h"

namespace gradkit {

// The places of the attributes in Call::integers.
enum GroupedAttribute { kGroupedCounts, kGroupedPadded, kGroupedAttributeCount };

std::unique_ptr<Plan> plan_grouped_add(const Call& call);
std::unique_ptr<Plan> plan_grouped_sum(const Call& call);

}  // namespace gradkit
