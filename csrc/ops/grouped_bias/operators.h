#pragma once

#include "core/operator.h"

namespace gradkit {

// Whether group_idx holds the groups' row counts, and not their ends.
inline constexpr Attribute<bool> kCounts{"counts"};
// Whether rows may follow the last group.
inline constexpr Attribute<bool> kPadded{"padded"};

extern const Operator kGroupedBiasAdd;
extern const Operator kGroupedBiasAddGrad;

}  // namespace gradkit
