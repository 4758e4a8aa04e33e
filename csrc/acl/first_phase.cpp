#include "acl/first_phase.h"

#include <cstdio>
#include <string>
#include <utility>

#include "acl/executor.h"
#include "acl/tensors.h"
#include "acl/trace.h"
#include "acl/types.h"
#include "acl/values.h"

namespace gradkit::acl {
namespace {

struct Argument {
  const char* name;
  const aclTensor* handle;
  bool is_index;
  bool is_output;
  TensorMeta& meta;
  std::shared_ptr<Tensor> tensor{};
};

// Those that are present, once no required one is null.
std::vector<Argument> present_arguments(const FirstPhase& phase, Call& call) {
  const std::span<const Parameter> inputs = phase.op.core.inputs;
  std::vector<Argument> arguments;
  arguments.reserve(phase.tensors.size());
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
  if (tensor.format == ACL_FORMAT_ND) return;
  const bool strict = strict_mode();
  if (strict || !is_plain(tensor.format)) {
    fail(ACLNN_ERR_PARAM_INVALID, argument.name, " has format ", format_label(tensor.format),
         "; expected ACL_FORMAT_ND",
         strict ? ", as GRADKIT_ACL_STRICT is 1"
                : " or another plain format, such as ACL_FORMAT_NCHW");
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

[[noreturn]] void fail_with(const Refusal& refusal, const DeviceOperator& op) {
  const bool general = refusal.reason() == Reason::kOverlap || refusal.reason() == Reason::kSetting;

  throw Failure(general ? ACLNN_ERR_PARAM_INVALID : op.shape_status, message_of(refusal));
}

std::shared_ptr<Executor> make_executor(const FirstPhase& phase) try {
  const Operator& core = phase.op.core;
  auto executor = std::make_shared<Executor>(phase.function, core);
  Call& call = executor->call;
  std::vector<Argument> arguments = present_arguments(phase, call);
  if (phase.check_pointers) phase.check_pointers();

  for (const Lock lock = lock_runtime(); Argument& argument : arguments) {
    argument.tensor = find_tensor(lock, argument.name, argument.handle);
  }
  check_product(phase.op, arguments.front());
  for (const Argument& argument : arguments) read_type(argument, arguments.front());

  for (const Argument& argument : arguments) read_layout(*argument.tensor, argument.meta);
  phase.configure(call);
  check_outputs(core, call, infer(core, call));

  for (const Lock lock = lock_runtime(); const Argument& argument : arguments) {
    const int parameter =
        argument.is_output ? Operand::kOutput : static_cast<int>(&argument.meta - call.inputs);
    executor->operands.add(lock, parameter, argument.tensor);
  }
  executor->operands.check_overlaps();

  call.threads = thread_count();
  executor->plan = make_plan(core, call);
  if (phase.value_check) executor->check_values = phase.value_check(call);
  return executor;
} catch (const Refusal& refusal) {
  fail_with(refusal, phase.op);
}

void print_missing(std::ostream& line, const void* handle) {
  handle ? line << handle << " (not live)" : line << "null";
}

void print_value(std::ostream& line, const aclTensor* handle) {
  const auto tensor = look_up_tensor(lock_runtime(), handle);
  if (!tensor) return print_missing(line, handle);
  line << *tensor;
}

void print_value(std::ostream& line, const aclIntArray* handle) {
  const auto array = look_up_int_array(handle);
  if (!array) return print_missing(line, handle);
  line << '[';
  for (const char* separator = ""; int64_t value : *array)
    line << std::exchange(separator, ", ") << value;
  line << ']';
}

void print_value(std::ostream& line, auto number) { line << number; }

void print_call(std::ostream& line, const FirstPhase& phase) {
  const char* separator = "(";
  const auto print = [&](const char* name, auto value) {
    print_value(line << std::exchange(separator, ", ") << name << '=', value);
  };
  const TensorArgument* output = phase.tensors.end() - 1;
  line << phase.function << "GetWorkspaceSize";
  for (const auto& [name, handle] : std::span(phase.tensors.begin(), output)) print(name, handle);
  for (const OtherArgument& other : phase.others) {
    std::visit([&](auto value) { print(other.name, value); }, other.value);
  }
  print(output->name, output->handle);
  line << ')';
}

}  // namespace

aclnnStatus run_first_phase(const FirstPhase& phase, uint64_t* workspace_size,
                            aclOpExecutor** executor) {
  if (workspace_size) *workspace_size = 0;
  if (executor) *executor = nullptr;
  Clock::time_point start;
  const auto call = [&](std::ostream& line) { print_call(line, phase); };
  bool traced = false;
  try {
    traced = tracing();
    if (traced) start = Clock::now();
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "workspaceSize", workspace_size);
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "executor", executor);
    const std::shared_ptr<Executor> planned = make_executor(phase);
    *executor = add_executor(planned);
    *workspace_size = static_cast<uint64_t>(planned->plan->scratch_bytes());
  } catch (const std::exception& error) {
    if (traced)
      trace(start, call, status_of(error), [&](std::ostream& line) { line << error.what(); });
    char function[64];
    std::snprintf(function, sizeof function, "%sGetWorkspaceSize", phase.function);
    return report(function, error);
  }
  if (traced) {
    trace(start, call, ACLNN_SUCCESS, [&](std::ostream& line) {
      line << "workspaceSize=" << *workspace_size << ", executor=" << *executor;
    });
  }
  return ACLNN_SUCCESS;
}

}  // namespace gradkit::acl
