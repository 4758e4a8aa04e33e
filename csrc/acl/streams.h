// The set of live streams, and the contexts that own them.
#pragma once

#include <memory>

#include "acl/stream.h"

namespace gradkit::acl {

// The stream for `handle`, once it can take a task. Call it before any other check, and queue the
// task without letting go of the lock. Fails with `status`.
std::shared_ptr<Stream> open_stream(Lock& lock, int status, aclrtStream handle);

// Waits for all the work queued so far. Failures stay with their streams.
void wait_for_all_streams(Lock& lock);

aclrtContext add_context(const Lock& lock);
bool is_context(const Lock& lock, aclrtContext handle);
void require_context(const Lock& lock, aclrtContext handle);

// Each finishes the work of the streams concerned, destroys them and ends their threads. It returns
// their unreported failures as one, or null.
std::shared_ptr<const Failure> destroy_context(Lock& lock, aclrtContext handle);
std::shared_ptr<const Failure> destroy_all_streams(Lock& lock);

}  // namespace gradkit::acl
