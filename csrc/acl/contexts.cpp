#include "acl/contexts.h"

#include "acl/settings.h"
#include "acl/streams.h"

namespace gradkit::acl {
namespace {

// Null until the thread chooses one. Another thread may have destroyed it since.
thread_local aclrtContext chosen_context = nullptr;

}  // namespace

void choose_context(aclrtContext context) { chosen_context = context; }

aclrtContext current_context() { return chosen_context ? chosen_context : kDefaultContext; }

void fail_for_lost_context() {
  fail(ACL_ERROR_RT_CONTEXT_NULL, "this thread's context is ", chosen_context,
       ", which has been destroyed; expected an aclrtSetCurrentContext or aclrtSetDevice first");
}

aclrtContext require_current_context(const Lock& lock) {
  if (!is_context(lock, current_context())) fail_for_lost_context();
  return current_context();
}

aclrtContext reported_context() {
  if (!chosen_context && strict_mode()) {
    fail(ACL_ERROR_RT_CONTEXT_NULL, "this thread has no context; expected an aclrtSetDevice or ",
         "aclrtSetCurrentContext first, as GRADKIT_ACL_STRICT is 1");
  }
  return require_current_context(lock_runtime());
}

}  // namespace gradkit::acl

using namespace gradkit::acl;

aclError aclrtDestroyContext(aclrtContext context) {
  return guarded(__func__, [&] {
    if (context == kDefaultContext) {
      fail(ACL_ERROR_INVALID_PARAM, "context is ", context,
           ", the default context; expected one from aclrtCreateContext");
    }
    Lock lock = lock_runtime();
    const auto failure = destroy_context(lock, context);
    if (chosen_context == context) choose_context(nullptr);
    if (failure) throw *failure;
  });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return guarded(__func__, [&] {
    require_context(lock_runtime(), context);
    choose_context(context);
  });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "context", context);
    *context = nullptr;
    *context = reported_context();
  });
}
