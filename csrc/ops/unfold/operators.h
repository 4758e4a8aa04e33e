#pragma once

#include "core/operator.h"

namespace gradkit {

// (x) -> out. Integers: dim, size, step. The result is a view, so there is only the shape rule.
extern const Operator kUnfold;

// (grad_out) -> out. Integers: dim, size, step, and then the input's sizes.
extern const Operator kUnfoldGrad;

}  // namespace gradkit
