// The interface between the entrances and the operators: infer, plan, check addresses, run.
#pragma once

#include <memory>
#include <span>

#include "core/attributes.h"
#include "core/memory.h"
#include "core/plan.h"
#include "core/refusal.h"
#include "core/tensor.h"

namespace gradkit {

enum class Role {
  kValues,       // floating; all of a call's values share one dtype
  kReplaceable,  // values that an output of the same layout may overwrite in place
  kUnrounded,    // the values' dtype, or their compute type
  kComputeType,  // the values' compute type
  kScale,        // float32 or float64, whatever the values are
  kIndex,        // int32 or int64; a result is int64 unless the caller brings its own
};

inline constexpr int kOwnShape = -1;

struct Parameter {
  const char* name;
  Role role = Role::kValues;
  // For an input: whether it may be absent. The first never is.
  bool optional = false;
  // For an output: the input whose shape it has. Symbolic sizes can follow that without a rule.
  int shaped_like = kOwnShape;
  // For an output: how many of that shape's last dimensions it lacks.
  int summed_dims = 0;
};

// Leaves the results whose role is kUnrounded in the compute type.
inline constexpr Attribute<bool> kUnrounded{"unrounded"};

// One call, without its addresses. Tensors are in the order of the operator's parameters.
struct Call {
  TensorMeta inputs[kMaxInputs];
  TensorMeta outputs[kMaxOutputs];
  Attributes attributes;
  int threads = 1;
  // About how much data stays in the cache from one call to the next. Larger calls prefetch more,
  // and write past the cache.
  int64_t cache_bytes = 8 << 20;
  // How to read memory where there is a choice. Like the cache's size, it changes no result.
  Streams streams = favoured_streams();
};

// All that the entrances and the front ends know of an operator.
struct Operator {
  const char* name;
  std::span<const Parameter> inputs;
  std::span<const Parameter> outputs;
  std::span<const AttributeKey* const> attributes;
  // Checks the inputs' shapes and the attributes, once layouts and dtypes have been checked. Gives
  // the shape of the outputs that have kOwnShape.
  Dims (*check_shapes)(const Call& call);
  // Gets a call that has passed every check; its tensors may be empty. Null for a view.
  std::unique_ptr<Plan> (*plan)(const Call& call);
  // Every name that its plans' describe() can give, with spaces between them. The tests insist on
  // reaching each.
  const char* paths = "";
};

struct Result {
  DType dtype;
  Dims shape;
};

struct Results {
  Result of[kMaxOutputs];
};

// Of an output, in a call whose values are of type `values`.
DType result_dtype(const Parameter& output, DType values, const Attributes& attributes);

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

// For an operator's check_shapes: refuses unless `tensor` has this shape. `why` ends the message.
template <class... Parts>
void require_shape(const TensorMeta& tensor, const Dims& expected, const Parts&... why) {
  if (tensor.shape == expected) return;
  refuse(Reason::kShape, tensor.name, " has shape ", tensor.shape, "; expected ", expected, why...);
}

}  // namespace gradkit
