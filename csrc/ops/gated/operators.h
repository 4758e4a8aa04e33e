#pragma once

#include "core/operator.h"

namespace gradkit {

inline constexpr Attribute<int64_t> kSplitDim{"dim"};
// A gated::Activation.
inline constexpr Attribute<int64_t> kActivation{"activation"};
inline constexpr Attribute<double> kAlpha{"alpha"};
// Infinite for none.
inline constexpr Attribute<double> kLimit{"limit"};
inline constexpr Attribute<double> kOffset{"offset"};
inline constexpr Attribute<bool> kInterleaved{"interleaved"};

// On one tensor that holds both halves.
extern const Operator kSwiglu;
extern const Operator kSwigluGrad;
extern const Operator kGated;
extern const Operator kGatedGrad;

// On two tensors.
extern const Operator kSiluMul;
extern const Operator kSiluMulGrad;
extern const Operator kGatedMul;
extern const Operator kGatedMulGrad;

}  // namespace gradkit
