// How a failure crosses the C boundary: as a status, and a message for the calling thread.
#pragma once

#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>

#include "acl/acl.h"
#include "core/refusal.h"

namespace gradkit::acl {

// The message names the argument, its value and the rule. `guarded` adds the function.
class Failure : public std::runtime_error {
 public:
  Failure(int status, const std::string& message) : std::runtime_error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(int status, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Failure(status, message.str());
}

inline void require_pointer(int status, const char* name, const void* pointer) {
  if (!pointer) fail(status, name, " is null; expected a valid pointer");
}

int status_of(const std::exception& error);

// The error's text, with the Python functions' terms put in this interface's.
std::string message_of(const std::exception& error);

// Leaves the message for aclGetRecentErrMsg, and returns the status.
int report(const char* function, const std::exception& error);

// The body of every exported function.
template <class Body>
int guarded(const char* function, const Body& body) {
  try {
    body();
    return ACL_SUCCESS;
  } catch (const std::exception& error) {
    return report(function, error);
  }
}

}  // namespace gradkit::acl
