#pragma once

#include "core/operator.h"

namespace gradkit {

inline constexpr Attribute<double> kOrder{"p"};

extern const Operator kCdist;

// The gradient of x1. The distances may be absent where the terms do not read them.
extern const Operator kCdistBackward;

// Both gradients in one pass. That of x1 has kCdistBackward's bits.
extern const Operator kCdistBackwardBoth;

}  // namespace gradkit
