// The interface between the entrances and the operators: infer, plan, check addresses, run.
#pragma once

#include <memory>
#include <span>

#include "core/memory.h"
#include "core/plan.h"
#include "core/refusal.h"
#include "core/tensor.h"

namespace gradkit {

enum class Role {
  kValues,       // floating; all of a call's values share one dtype
  kReplaceable,  // values that an output of the same layout may overwrite in place
  kDistances,    // the values' dtype, or their compute type
  kIndex,        // int32 or int64, and optional
};

struct Parameter {
  const char* name;
  Role role = Role::kValues;
};

// One call, without its addresses. Tensors are in the order of the operator's parameters.
struct Call {
  TensorMeta inputs[kMaxInputs];
  TensorMeta outputs[kMaxOutputs];
  // The attributes. Each operator's operators.h says what they mean.
  Dims integers;
  double real = 0;
  int threads = 1;
  // About how much data stays in the cache from one call to the next. Larger calls prefetch more,
  // and write past the cache.
  int64_t cache_bytes = 8 << 20;
  // How to read memory where there is a choice. Like the cache's size, it changes no result.
  Streams streams = favoured_streams();
};

struct ResultShapes {
  Dims of[kMaxOutputs];
};

struct Operator {
  const char* name;
  std::span<const Parameter> inputs;
  std::span<const Parameter> outputs;
  // The least number of Call::integers.
  int integer_count;
  // Checks the inputs' shapes and the attributes. Layouts and dtypes have been checked.
  ResultShapes (*result_shapes)(const Call& call);
  // Gets a call that has passed every check; its tensors may be empty. Null for a view.
  std::unique_ptr<Plan> (*plan)(const Call& call);
};

struct Results {
  DType dtype;
  ResultShapes shapes;
};

// What a parameter of this role accepts, for messages.
const char* accepted_dtypes(Role role);

// Checks the inputs and attributes, and tidies the inputs' strides. Does not look at the outputs.
Results infer(const Operator& op, Call& call);

// Checks the outputs' metadata against `results`, and tidies their strides.
void check_outputs(const Operator& op, Call& call, const Results& results);

// Refuses an output that shares memory with another operand, unless it exactly replaces one that
// may be replaced.
void check_addresses(const Operator& op, const Call& call, const Launch& launch);

// For a call that has passed infer and check_outputs.
std::unique_ptr<Plan> make_plan(const Operator& op, const Call& call);

// For an operator's result_shapes: refuses unless `tensor` has this shape. `why` ends the message.
template <class... Parts>
void require_shape(const TensorMeta& tensor, const Dims& expected, const Parts&... why) {
  if (tensor.shape == expected) return;
  refuse(Reason::kShape, tensor.name, " has shape ", tensor.shape, "; expected ", expected, why...);
}

}  // namespace gradkit
