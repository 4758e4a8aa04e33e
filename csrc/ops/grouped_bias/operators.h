#pragma once

#include "core/operator.h"

namespace gradkit {

// (x, bias, group_idx) -> out and (grad_y, group_idx) -> out; group_idx may be absent.
// Integers: 1 if group_idx holds counts and 0 if ends; 1 if rows after the last group are allowed.
extern const Operator kGroupedBiasAdd;
extern const Operator kGroupedBiasAddGrad;

}  // namespace gradkit
