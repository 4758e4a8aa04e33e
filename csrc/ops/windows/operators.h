#pragma once

#include "core/operator.h"

namespace gradkit {

inline constexpr Attribute<Dims> kInputSizes{"input_sizes"};
inline constexpr Attribute<int64_t> kWindowDim{"dim"};
inline constexpr Attribute<int64_t> kWindowSize{"size"};
inline constexpr Attribute<int64_t> kWindowStep{"step"};

// Each has an entry for each spatial dimension.
inline constexpr Attribute<Dims> kKernelSize{"kernel_size"};
inline constexpr Attribute<Dims> kDilation{"dilation"};
inline constexpr Attribute<Dims> kPadding{"padding"};
inline constexpr Attribute<Dims> kStride{"stride"};
// Only its last entries count, so that XLA's handler can give the result's whole shape.
inline constexpr Attribute<Dims> kOutputSize{"output_size"};

// The result is a view, so there is only the shape rule.
extern const Operator kUnfold;

extern const Operator kUnfoldGrad;

extern const Operator kIm2col;
extern const Operator kCol2im;

}  // namespace gradkit
