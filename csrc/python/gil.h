#pragma once

#include "core/plan.h"

namespace gradkit::python {

// Runs with the GIL released. On the main thread a signal handler that raises, as Ctrl-C's does,
// stops the kernel, and its exception is thrown from here.
void run_without_gil(const Plan& plan, Launch launch);

}  // namespace gradkit::python
