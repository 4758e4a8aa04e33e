#pragma once

#include "core/operator.h"
#include "ops/windows/columns/geometry.h"

namespace gradkit::windows {

// `axes` are the call's own, from one to kImageRank, without their `bytes`.
std::unique_ptr<Plan> plan_im2col(const Call& call, std::span<const Slide> axes);
std::unique_ptr<Plan> plan_col2im(const Call& call, std::span<const Slide> axes);

}  // namespace gradkit::windows
