#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "acl/lock.h"
#include "acl/status.h"

namespace gradkit::acl {

inline constexpr uintptr_t kHandleBase = uintptr_t{0xac1} << 48;

// Handles are serial numbers that look like pointers. One is never followed and never reused, so
// one that is stale, made up or of another kind is simply not in the table.
inline void* new_handle(const Lock&) {
  static uintptr_t latest = kHandleBase;
  return reinterpret_cast<void*>(latest += 16);
}

template <class Object>
class HandleTable {
 public:
  // `expected` says what a good handle is, for messages.
  HandleTable(int status, const char* expected) : status_(status), expected_(expected) {}

  void* add(const Lock& lock, std::shared_ptr<Object> object) {
    void* handle = new_handle(lock);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  // Null unless the handle is live.
  std::shared_ptr<Object> look_up(const Lock&, const void* handle) const {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }

  std::shared_ptr<Object> find(const Lock& lock, const char* name, const void* handle) const {
    if (auto object = look_up(lock, handle)) return object;
    if (!handle) fail(status_, name, " is null; expected ", expected_);
    fail(status_, name, " is ", handle, ", which is not live; expected ", expected_);
  }

  void remove(const Lock& lock, const char* name, const void* handle) {
    find(lock, name, handle);
    objects_.erase(handle);
  }

 private:
  int status_;
  const char* expected_;
  std::unordered_map<const void*, std::shared_ptr<Object>> objects_;
};

}  // namespace gradkit::acl
