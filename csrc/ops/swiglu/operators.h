#pragma once

#include "core/operator.h"

namespace gradkit {

// (x) -> out and (y_grad, x) -> out. Integers: dim.
extern const Operator kSwiglu;
extern const Operator kSwigluGrad;

// (gate, up) -> out and (y_grad, gate, up) -> (gate_grad, up_grad).
extern const Operator kSiluMul;
extern const Operator kSiluMulGrad;

}  // namespace gradkit
