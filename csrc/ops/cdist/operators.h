#pragma once

#include "core/operator.h"

namespace gradkit {

// Call::real is p in all three.

// (x1, x2) -> out.
extern const Operator kCdist;

// (grad, x1, x2, cdist) -> out, the gradient of x1.
extern const Operator kCdistBackward;

// (grad, x1, x2, cdist) -> (x1_grad, x2_grad) in one pass. x1_grad has kCdistBackward's bits.
extern const Operator kCdistBackwardBoth;

}  // namespace gradkit
