// Tensors and integer arrays as the caller described them. An operator's first phase judges them,
// because the status of a fault depends on the operator.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "acl/acl.h"
#include "acl/blocks.h"
#include "core/dims.h"

namespace gradkit::acl {

struct Tensor {
  aclDataType dtype;
  aclFormat format;
  Dims shape;
  // In elements, like the offset. Absent if the tensor is contiguous.
  std::optional<Dims> strides;
  int64_t offset;
  void* data;
  Origin origin{};
  bool strides_are_bytes = false;
};

using IntArray = std::vector<int64_t>;

// Both fail unless the handle is live.
std::shared_ptr<const Tensor> find_tensor(const char* name, const aclTensor* handle);
std::shared_ptr<const IntArray> find_int_array(const char* name, const aclIntArray* handle);

}  // namespace gradkit::acl
