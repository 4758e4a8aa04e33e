// The one place that picks how a call of unfold_grad is summed, fetched and written.
#pragma once

#include "core/operator.h"
#include "ops/windows/work.h"

namespace gradkit::windows {

inline constexpr char kPaths[] =
    "any_strides short_windows tiny_windows woven_windows long_windows direct_windows runs "
    "fetched_by_tile fetched_by_run streamed";

// Fills in how the terms are summed, once the call is folded.
void choose_path(Work& work, const Call& call);

// Fills in how memory is fetched and written, once the tiles are cut.
void choose_traffic(Work& work, const Call& call);

// For Plan::describe.
std::string paths_of(const Work& work);

}  // namespace gradkit::windows
