// The entrance from XLA: one handler that runs any operator from its description.
#pragma once

#include "xla/ffi.h"

namespace gradkit::xla {

// Serves both stages: instantiate and execute. Runs on any thread, and never touches Python.
// Returns null, or an error for XLA to own.
Error* handle(CallFrame* frame) noexcept;

}  // namespace gradkit::xla
