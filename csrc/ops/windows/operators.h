#pragma once

#include "core/operator.h"

namespace gradkit {

inline constexpr Attribute<Dims> kInputSizes{"input_sizes"};
inline constexpr Attribute<int64_t> kWindowDim{"dim"};
inline constexpr Attribute<int64_t> kWindowSize{"size"};
inline constexpr Attribute<int64_t> kWindowStep{"step"};

// The result is a view, so there is only the shape rule.
extern const Operator kUnfold;

extern const Operator kUnfoldGrad;

}  // namespace gradkit
