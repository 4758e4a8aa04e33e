// Checking and planning a small call take several times as long as running it, and a compiled
// program repeats its calls. So each thread keeps its latest plans.
#pragma once

#include "xla/planned_call.h"

namespace gradkit::xla {

struct KeptCall {
  // Everything that the plan depends on.
  std::vector<uint64_t> signature;
  const Operator* op = nullptr;
  std::unique_ptr<PlannedCall> planned;
};

// This thread's entry for the frame, until its next call of this. One that is new has an operator
// but is not yet planned.
KeptCall& kept_call(const CallFrame& frame, int threads);

}  // namespace gradkit::xla
