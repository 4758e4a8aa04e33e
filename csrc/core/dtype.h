#pragma once

#include <cstdint>

#include "core/inline.h"

namespace gradkit {

enum class DType : uint8_t { kFloat32, kFloat16, kBFloat16, kFloat64, kInt32, kInt64 };

inline constexpr int kDTypeCount = 6;

GRADKIT_INLINE constexpr bool is_floating(DType dtype) { return dtype <= DType::kFloat64; }

GRADKIT_INLINE constexpr int64_t item_size(DType dtype) {
  if (dtype == DType::kFloat16 || dtype == DType::kBFloat16) return 2;
  return dtype == DType::kFloat64 || dtype == DType::kInt64 ? 8 : 4;
}

// The type in which arithmetic on `dtype` is done.
GRADKIT_INLINE constexpr DType compute_dtype(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// NumPy's spelling.
GRADKIT_INLINE constexpr const char* dtype_name(DType dtype) {
  constexpr const char* kNames[kDTypeCount] = {"float32", "float16", "bfloat16",
                                               "float64", "int32",   "int64"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace gradkit
