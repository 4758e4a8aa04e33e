// Whether strided tensors share bytes. The exact question is NP-hard, so the search is bounded.
#pragma once

#include "core/tensor.h"

namespace gradkit {

enum class Overlap { kNo, kYes, kUndecided };

// Whether two elements of `tensor` share a byte.
Overlap self_overlap(const TensorMeta& tensor);

Overlap mutual_overlap(const TensorMeta& a, const void* a_data, const TensorMeta& b,
                       const void* b_data);

}  // namespace gradkit
