// Scalars and arrays. Only integer arrays reach an operator here, but clients create every kind.
#pragma once

#include <memory>
#include <vector>

#include "acl/acl.h"

namespace gradkit::acl {

using IntArray = std::vector<int64_t>;

// Far above what any operator takes. A larger size is surely garbage, and is not read.
inline constexpr uint64_t kMaxListSize = 1 << 16;

// Fails unless `size` values may be read.
void require_list(const char* name, const void* values, const char* size_name, uint64_t size,
                  uint64_t limit);

// For a handle that is not live, the first fails and the second gives null.
std::shared_ptr<const IntArray> find_int_array(const char* name, const aclIntArray* handle);
std::shared_ptr<const IntArray> look_up_int_array(const aclIntArray* handle);

}  // namespace gradkit::acl
