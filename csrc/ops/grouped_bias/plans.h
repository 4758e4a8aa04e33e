#pragma once

#include "core/elementwise_paths.h"
#include "ops/grouped_bias/operators.h"

namespace gradkit {

inline constexpr char kGroupedAddPaths[] = "bias_blocks broadcast_bias " GRADKIT_ELEMENTWISE_PATHS;
inline constexpr char kGroupedSumPaths[] =
    "short_groups row_by_row rows_abreast runs_in_turn whole_runs packed_rows interleaved "
    "groups_as_columns chunks";

std::unique_ptr<Plan> plan_grouped_add(const Call& call);
std::unique_ptr<Plan> plan_grouped_sum(const Call& call);

}  // namespace gradkit
