// Tensors as the caller described them. An operator's first phase judges them, because the status
// of a fault depends on the operator.
#pragma once

#include <memory>
#include <optional>
#include <ostream>

#include "acl/acl.h"
#include "acl/blocks.h"
#include "core/tensor.h"

namespace gradkit::acl {

struct Placement {
  // Null if it has yet to be given.
  void* data = nullptr;
  Origin origin{};
};

struct Tensor {
  aclDataType dtype;
  aclFormat format;
  Dims shape;
  // In elements, like the offset. Absent if the tensor is contiguous.
  std::optional<Dims> strides;
  int64_t offset;
  bool strides_are_bytes = false;

  // Only these two change, and they need the lock.
  Placement placement{};
  // How often aclSetRawTensorAddr has been called, which is how executors notice.
  uint64_t moves = 0;
};

// For a handle that is not live, the first fails and the second gives null.
std::shared_ptr<Tensor> find_tensor(const Lock& lock, const char* name, const aclTensor* handle);
std::shared_ptr<Tensor> look_up_tensor(const Lock& lock, const aclTensor* handle);

// Sets the shape and strides of a `meta` that has only its name and dtype, or refuses.
void read_layout(const Tensor& tensor, TensorMeta& meta);

// All but its address, leaving out what is as usual: "ACL_FLOAT (2, 3) strides (1, 2)".
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace gradkit::acl
