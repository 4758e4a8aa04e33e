#include "acl/status.h"

#include <cstdio>
#include <new>
#include <string_view>
#include <utility>

namespace gradkit::acl {
namespace {

// An array needs no allocation, and is still there when a static destructor makes a call.
thread_local char recent_message[2048];

}  // namespace

int status_of(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return failure->status();
  if (dynamic_cast<const Refusal*>(&error)) return ACLNN_ERR_PARAM_INVALID;
  if (dynamic_cast<const std::bad_alloc*>(&error)) return ACL_ERROR_BAD_ALLOC;
  return ACL_ERROR_INTERNAL_ERROR;
}

std::string message_of(const std::exception& error) {
  constexpr std::pair<std::string_view, std::string_view> kTerms[] = {
      {"input_sizes", "inputSizes"}, {" (padded=True allows fewer)", ""}};
  std::string message = error.what();
  for (const auto& [theirs, ours] : kTerms) {
    for (size_t at; (at = message.find(theirs)) != message.npos;) {
      message.replace(at, theirs.size(), ours);
    }
  }
  return message;
}

int report(const char* function, const std::exception& error) {
  const bool no_memory = dynamic_cast<const std::bad_alloc*>(&error);
  std::snprintf(recent_message, sizeof recent_message, "%s: %s", function,
                no_memory ? "the host is out of memory" : error.what());
  return status_of(error);
}

}  // namespace gradkit::acl

const char* aclGetRecentErrMsg() {
  return gradkit::acl::recent_message[0] ? gradkit::acl::recent_message : nullptr;
}
