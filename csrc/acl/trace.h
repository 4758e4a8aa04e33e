// The lines that GRADKIT_ACL_TRACE=1 prints to the standard error.
#pragma once

#include <functional>
#include <ostream>

#include "acl/stream.h"

namespace gradkit::acl {

using Printer = std::function<void(std::ostream&)>;

// One line, for a call that began at `start` and has just ended. `outcome` prints its results, or
// what went wrong, and may be empty. Called without the lock.
void trace(Clock::time_point start, const Printer& call, int status,
           const Printer& outcome) noexcept;

}  // namespace gradkit::acl
