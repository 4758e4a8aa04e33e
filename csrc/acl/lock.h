// One lock guards all of the runtime's state. It is never held while a task runs.
//
// That state is allocated once and never destroyed, because other threads and static destructors
// may still make calls during exit.
#pragma once

#include <mutex>

namespace gradkit::acl {

inline std::mutex runtime_mutex;

// A function that takes a `const Lock&` needs the lock. One that takes a `Lock&` may also let go
// of it for a while, so that what was checked before the call may not hold after it.
using Lock = std::unique_lock<std::mutex>;

inline Lock lock_runtime() { return Lock(runtime_mutex); }

}  // namespace gradkit::acl
