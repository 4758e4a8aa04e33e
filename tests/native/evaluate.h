// Runs a case through the operator interface. A write outside the outputs throws.
#pragma once

#include "core/operator.h"
#include "values.h"

namespace gradkit::testing {

struct Case {
  // Without the absent optional ones, which come last.
  std::vector<Values> inputs;
  Attributes attributes;
};

struct Evaluation {
  // With their NaNs canonical.
  std::vector<Values> outputs;
  // As Plan::describe gives them.
  std::string paths;
};

// Contiguous, aligned and on one thread.
Evaluation evaluate_plainly(const Operator& op, const Case& test);

// With random layouts and threads, and now and then in place.
Evaluation evaluate_awkwardly(const Operator& op, const Case& test, Random& random);

}  // namespace gradkit::testing
