// What is known of each aclDataType and aclFormat.
#pragma once

#include <string>

#include "acl/acl.h"

namespace gradkit::acl {

// The enumerator's name, or the number if there is none.
std::string dtype_label(aclDataType dtype);
std::string format_label(aclFormat format);

// Rounded up to whole bytes. For a type that has no size, the first gives zero and the second
// fails.
size_t dtype_bytes(aclDataType dtype);
size_t require_dtype_bytes(aclDataType dtype);

// Whether the format only labels a tensor that its shape and strides describe.
bool is_plain(aclFormat format);

}  // namespace gradkit::acl
