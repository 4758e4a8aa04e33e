#pragma once

#include "evaluate.h"

namespace gradkit::testing {

// Both throw for an operator that has no cases.
int case_count(const Operator& op);

// Case number `index`: first every width in every type, then free shapes, then large ones, and last
// any that aim at paths which those miss.
Case make_case(const Operator& op, int index, Random& random);

}  // namespace gradkit::testing
