// The one place that picks how a call of these operators is summed, fetched and written.
#pragma once

#include "core/operator.h"
#include "ops/windows/columns/work.h"
#include "ops/windows/work.h"

namespace gradkit::windows {

inline constexpr char kPaths[] =
    "any_strides short_windows tiny_windows woven_windows long_windows direct_windows runs "
    "fetched_by_tile fetched_by_run streamed";
inline constexpr char kIm2colPaths[] =
    "across_windows across_channels across_taps buffered streamed";
inline constexpr char kCol2imPaths[] =
    "rows_in_place packed_bands packed_windows phases compensated";

// Fills in how the terms are summed, once the call is folded.
void choose_path(Work& work, const Call& call);

// Fills in how memory is fetched and written, once the tiles are cut.
void choose_traffic(Work& work, const Call& call);

// Fill in all that the paths of im2col and col2im depend on, once the geometry is read.
void choose_paths(Im2colWork& work, const Call& call);
void choose_paths(Col2imWork& work, const Call& call);

// For Plan::describe.
std::string paths_of(const Work& work);
std::string paths_of(const Im2colWork& work);
std::string paths_of(const Col2imWork& work);

}  // namespace gradkit::windows
