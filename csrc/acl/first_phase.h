// What every first phase does: nulls, then product, dtype and format, then shapes, then memory.
#pragma once

#include <functional>
#include <initializer_list>
#include <variant>

#include "acl/acl.h"
#include "acl/settings.h"
#include "core/operator.h"

namespace gradkit::acl {

// What the device makes of one of the core's operators.
struct DeviceOperator {
  const Operator& core;
  Products products;
  // Those of `products` that have it in BF16 too.
  Products bfloat16_products;
  // For a bad rank, shape or attribute.
  aclnnStatus shape_status = ACLNN_ERR_PARAM_INVALID;
};

struct TensorArgument {
  const char* name;
  const aclTensor* handle;
};

struct OtherArgument {
  const char* name;
  std::variant<int64_t, float, const aclIntArray*> value;
};

struct FirstPhase {
  // The name of the second phase.
  const char* function;
  const DeviceOperator& op;
  // The core operator's inputs in its order, and then the output.
  std::initializer_list<TensorArgument> tensors;
  // For the trace. In the C function they come between the inputs and the output.
  std::initializer_list<OtherArgument> others{};
  // If set, checks for null the pointers that are not tensors.
  std::function<void()> check_pointers{};
  // Sets the call's attributes, and refuses what the device does not take. The tensors are filled
  // in and their layouts are sound, but the core has yet to check their shapes.
  std::function<void(Call&)> configure;
  // If set, makes Executor::check_values for a call that has passed every check.
  std::function<void(const Launch&)> (*value_check)(const Call&) = nullptr;
};

// On failure the size is zero and the executor null.
aclnnStatus run_first_phase(const FirstPhase& phase, uint64_t* workspace_size,
                            aclOpExecutor** executor);

}  // namespace gradkit::acl
