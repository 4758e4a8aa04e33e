#pragma once

#include "core/operator.h"
#include "ops/windows/work.h"

namespace gradkit::windows {

// Fills in the windows, the batch, the inner and outer axes and the strides of one window and one
// element, with as few dimensions as the layouts allow. `out` must not be empty.
void fold_call(Work& work, const Call& call, int axis, int64_t size, int64_t step);

}  // namespace gradkit::windows
