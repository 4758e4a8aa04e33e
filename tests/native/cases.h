#pragma once

#include "evaluate.h"

namespace gradkit::testing {

int case_count();

// Case number `index`: first every width in every type, then free shapes, then large ones. Throws
// for an operator that has no cases.
Case make_case(const Operator& op, int index, Random& random);

}  // namespace gradkit::testing
