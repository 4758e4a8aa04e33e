#pragma once

#include <nanobind/nanobind.h>

#include "core/plan.h"

namespace gradkit::python {

// With at most three arguments. Python code may give up the GIL at any point; called this way, that
// is safe in a daemon thread while the interpreter exits.
nanobind::object call_python(nanobind::handle function,
                             std::initializer_list<nanobind::handle> arguments);

// Runs with the GIL released. On the main thread a signal handler that raises, as Ctrl-C's does,
// stops the kernel, and its exception is thrown from here.
void run_without_gil(const Plan& plan, Launch launch);

}  // namespace gradkit::python
