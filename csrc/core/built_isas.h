#pragma once

#include "core/isa.h"

namespace gradkit {

// The build gives the list, from the plainest to the fastest.
inline constexpr Isa kBuiltIsas[] = {GRADKIT_BUILT_ISAS};

}  // namespace gradkit
