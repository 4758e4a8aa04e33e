#include "acl/first_phase.h"

#include <cstdio>
#include <string>

#include "acl/descriptors.h"
#include "acl/executor.h"

namespace gradkit::acl {
namespace {

struct Argument {
  const char* name;
  const aclTensor* handle;
  bool is_index;
  bool is_output;
  TensorMeta& meta;
  std::shared_ptr<const Tensor> tensor{};
};

std::string dtype_label(aclDataType dtype) {
  constexpr std::pair<aclDataType, const char*> kNames[] = {
      {ACL_FLOAT, "ACL_FLOAT"},   {ACL_FLOAT16, "ACL_FLOAT16"}, {ACL_INT8, "ACL_INT8"},
      {ACL_INT32, "ACL_INT32"},   {ACL_UINT8, "ACL_UINT8"},     {ACL_INT64, "ACL_INT64"},
      {ACL_DOUBLE, "ACL_DOUBLE"}, {ACL_BOOL, "ACL_BOOL"},       {ACL_BF16, "ACL_BF16"}};
  for (const auto& [code, name] : kNames) {
    if (code == dtype) return name;
  }
  return std::to_string(dtype);
}

// Those that are present, once no required one is null.
std::vector<Argument> present_arguments(const FirstPhase& phase, Call& call) {
  const std::span<const Parameter> inputs = phase.op.core.inputs;
  std::vector<Argument> arguments;
  for (size_t i = 0; const auto& [name, handle] : phase.tensors) {
    const bool is_output = i == inputs.size();
    const bool is_index = !is_output && inputs[i].role == Role::kIndex;
    TensorMeta& meta = is_output ? call.outputs[0] : call.inputs[i++];
    if (!handle && !is_index) fail(ACLNN_ERR_PARAM_NULLPTR, name, " is null; expected a tensor");
    if (handle) arguments.push_back({name, handle, is_index, is_output, meta});
  }
  return arguments;
}

DType core_dtype(const Argument& argument) {
  const aclDataType dtype = argument.tensor->dtype;
  if (argument.is_index) {
    if (dtype == ACL_INT32) return DType::kInt32;
    if (dtype == ACL_INT64) return DType::kInt64;
  } else {
    if (dtype == ACL_FLOAT) return DType::kFloat32;
    if (dtype == ACL_FLOAT16) return DType::kFloat16;
    if (dtype == ACL_BF16) return DType::kBFloat16;
  }
  fail(ACLNN_ERR_PARAM_INVALID, argument.name, " has dtype ", dtype_label(dtype), "; expected ",
       argument.is_index ? "ACL_INT32 or ACL_INT64" : "ACL_FLOAT, ACL_FLOAT16 or ACL_BF16");
}

// The device has no mixed types, so this is narrower than the core's rule.
void read_type(const Argument& argument, const Argument& first) {
  const Tensor& tensor = *argument.tensor;
  argument.meta.name = argument.name;
  argument.meta.dtype = core_dtype(argument);
  if (!argument.is_index && tensor.dtype != first.tensor->dtype) {
    fail(ACLNN_ERR_PARAM_INVALID, argument.name, " has dtype ", dtype_label(tensor.dtype),
         "; expected ", dtype_label(first.tensor->dtype), ", the dtype of ", first.name);
  }
  if (tensor.format != ACL_FORMAT_ND) {
    fail(ACLNN_ERR_PARAM_INVALID, argument.name, " has format ", tensor.format,
         "; expected ACL_FORMAT_ND, which is ", ACL_FORMAT_ND);
  }
}

void check_product(const DeviceOperator& op, const Argument& first) {
  const Product product = chosen_product();
  if (!(op.products & product)) {
    fail(ACLNN_ERR_PARAM_INVALID, "GRADKIT_ACL_PRODUCT is ", product_names(product),
         ", which lacks this operator; expected ", product_names(op.products));
  }
  if (first.tensor->dtype == ACL_BF16 && !(op.bfloat16_products & product)) {
    fail(ACLNN_ERR_PARAM_INVALID, first.name, " has dtype ACL_BF16; expected ACL_FLOAT or ",
         "ACL_FLOAT16, as GRADKIT_ACL_PRODUCT is ", product_names(product));
  }
}

void read_layout(const Tensor& tensor, TensorMeta& meta) {
  meta.shape = tensor.shape;
  for (int axis = 0; axis < meta.rank(); ++axis) meta.strides.push_back(0);
  check_layout(meta);
  if (element_count(meta.shape) == 0) return;
  if (!tensor.strides) meta = contiguous_meta(meta.name, meta.dtype, meta.shape);
  const int64_t unit = tensor.strides_are_bytes ? 1 : item_size(meta.dtype);
  for (int axis = 0; tensor.strides && axis < meta.rank(); ++axis) {
    if (meta.shape[axis] > 1 &&
        __builtin_mul_overflow((*tensor.strides)[axis], unit, &meta.strides[axis])) {
      refuse(Reason::kShape, meta.name, " has strides ", *tensor.strides,
             "; expected it to span at most 2^60 bytes");
    }
  }
  check_layout(meta);
}

// Checks the view against its memory, and returns the address of its first element.
std::byte* bind_memory(const Argument& argument, Executor& executor) {
  static std::byte nothing;
  if (element_count(argument.meta.shape) == 0) return &nothing;
  const Tensor& tensor = *argument.tensor;
  if (!tensor.data) {
    fail(ACLNN_ERR_PARAM_NULLPTR, argument.name, " has null data; expected memory for shape ",
         tensor.shape);
  }
  const WideAddress address =
      address_of(tensor.data) + WideAddress{tensor.offset} * item_size(argument.meta.dtype);
  const ByteSpan span = byte_span(argument.meta);
  const WideAddress first = address + span.first, last = address + span.last;
  require_range(lock_runtime(), ACLNN_ERR_PARAM_INVALID, argument.name, tensor.origin, first, last,
                argument.is_output);
  executor.operands.push_back(
      {argument.name,
       tensor.origin,
       {static_cast<uintptr_t>(first), static_cast<uintptr_t>(last), argument.is_output}});
  return reinterpret_cast<std::byte*>(static_cast<uintptr_t>(address));
}

[[noreturn]] void fail_with(const Refusal& refusal, const DeviceOperator& op) {
  const bool general = refusal.reason() == Reason::kOverlap || refusal.reason() == Reason::kSetting;

  throw Failure(general ? ACLNN_ERR_PARAM_INVALID : op.shape_status, message_of(refusal));
}

std::shared_ptr<Executor> make_executor(const FirstPhase& phase) try {
  const Operator& core = phase.op.core;
  Call call;
  std::vector<Argument> arguments = present_arguments(phase, call);
  if (phase.check_pointers) phase.check_pointers();

  for (Argument& argument : arguments)
    argument.tensor = find_tensor(argument.name, argument.handle);
  check_product(phase.op, arguments.front());
  for (const Argument& argument : arguments) read_type(argument, arguments.front());

  for (const Argument& argument : arguments) read_layout(*argument.tensor, argument.meta);
  phase.configure(call);
  check_outputs(core, call, infer(core, call));

  auto executor = std::make_shared<Executor>();
  for (const Argument& argument : arguments) {
    std::byte* address = bind_memory(argument, *executor);
    if (argument.is_output) {
      executor->launch.outputs[0] = address;
    } else {
      executor->launch.inputs[&argument.meta - call.inputs] = address;
    }
  }
  check_addresses(core, call, executor->launch);

  call.threads = thread_count();
  executor->function = phase.function;
  executor->plan = make_plan(core, call);
  if (phase.value_check) executor->check_values = phase.value_check(call);
  return executor;
} catch (const Refusal& refusal) {
  fail_with(refusal, phase.op);
}

}  // namespace

aclnnStatus run_first_phase(const FirstPhase& phase, uint64_t* workspace_size,
                            aclOpExecutor** executor) {
  if (workspace_size) *workspace_size = 0;
  if (executor) *executor = nullptr;
  try {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "workspaceSize", workspace_size);
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "executor", executor);
    const std::shared_ptr<Executor> planned = make_executor(phase);
    *executor = add_executor(planned);
    *workspace_size = static_cast<uint64_t>(planned->plan->scratch_bytes());
    return ACLNN_SUCCESS;
  } catch (const std::exception& error) {
    char function[64];
    std::snprintf(function, sizeof function, "%sGetWorkspaceSize", phase.function);
    return report(function, error);
  }
}

}  // namespace gradkit::acl
