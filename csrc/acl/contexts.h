// Which context each thread works in. The contexts themselves are kept with their streams.
#pragma once

#include "acl/acl.h"
#include "acl/handles.h"
#include "acl/lock.h"

namespace gradkit::acl {

// Where a thread works until it chooses another. It is never destroyed.
inline const aclrtContext kDefaultContext = reinterpret_cast<aclrtContext>(kHandleBase);

// Null takes the thread's choice back.
void choose_context(aclrtContext context);

// It may have been destroyed, in which case the next two fail.
aclrtContext current_context();
aclrtContext require_current_context(const Lock& lock);
// For the calls that ask. In strict mode it also fails if the thread has chosen none.
aclrtContext reported_context();

[[noreturn]] void fail_for_lost_context();

}  // namespace gradkit::acl
