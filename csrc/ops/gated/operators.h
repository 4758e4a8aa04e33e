#pragma once

#include "core/operator.h"

namespace gradkit {

inline constexpr Attribute<int64_t> kSplitDim{"dim"};

// On one tensor that holds both halves.
extern const Operator kSwiglu;
extern const Operator kSwigluGrad;

// On two tensors.
extern const Operator kSiluMul;
extern const Operator kSiluMulGrad;

}  // namespace gradkit
