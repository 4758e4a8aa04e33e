#include "acl/executor.h"

#include <cstring>
#include <utility>

#include "acl/handles.h"
#include "acl/settings.h"
#include "acl/streams.h"
#include "acl/trace.h"

namespace gradkit::acl {
namespace {

auto& executors = *new HandleTable<Executor>(
    ACLNN_ERR_PARAM_INVALID,
    "an executor that has not been destroyed, and has not run already unless it is repeatable");

Access check_workspace(const Lock& lock, const Executor& executor, void* workspace, uint64_t size) {
  const auto needed = static_cast<uint64_t>(executor.plan->scratch_bytes());
  if (needed == 0) return {};
  if (!workspace) {
    fail(ACLNN_ERR_PARAM_NULLPTR, "workspace is null; expected ", needed, " bytes of memory");
  }
  if (size < needed) {
    fail(ACLNN_ERR_PARAM_INVALID, "workspaceSize is ", size, "; expected at least ", needed,
         ", as the first phase reported");
  }
  require_range(lock, ACLNN_ERR_PARAM_INVALID, "workspace", origin_of(lock, workspace),
                address_of(workspace), address_of(workspace) + size, true);
  const auto first = reinterpret_cast<uintptr_t>(workspace);
  const Access scratch{first, first + needed, true};
  for (const Operand& operand : executor.operands) {
    if (scratch.overlaps(operand.access)) {
      fail(ACLNN_ERR_PARAM_INVALID, "workspace is ", workspace, ", and its ", needed,
           " bytes overlap ", operand.meta->name, "; expected memory of its own");
    }
  }
  return scratch;
}

// A second phase's name and arguments.
struct Request {
  const char* function;
  void* workspace;
  uint64_t workspace_size;
  aclOpExecutor* executor;
  aclrtStream stream;

  void print(std::ostream& line) const {
    line << function << "(workspace=" << workspace << ", workspaceSize=" << workspace_size
         << ", executor=" << executor << ", stream=" << stream << ')';
  }
};

// The same work, which prints a line when it has run.
Stream::Work with_trace(Stream::Work work, const Request& request, const Operands& operands) {
  std::ostringstream tensors;
  for (const char* separator = " ran on "; const Operand& operand : operands) {
    tensors << std::exchange(separator, ", ") << operand.meta->name << '=' << *operand.tensor;
    if (!operand.is_empty()) tensors << " at " << static_cast<void*>(operand.first_element);
  }
  const Printer call = [request, tensors = tensors.str()](std::ostream& line) {
    request.print(line);
    line << tensors;
  };
  return [work = std::move(work), call](Interrupt* interrupt) {
    const Clock::time_point start = Clock::now();
    try {
      work(interrupt);
    } catch (const std::exception& error) {
      trace(start, call, status_of(error), [&](std::ostream& line) { line << message_of(error); });
      throw;
    }
    trace(start, call, ACLNN_SUCCESS, {});
  };
}

void queue_run(const Request& request, bool traced) {
  require_pointer(ACLNN_ERR_PARAM_NULLPTR, "executor", request.executor);
  Lock lock = lock_runtime();
  const auto queue = open_stream(lock, ACLNN_ERR_PARAM_INVALID, request.stream);
  const auto executor = executors.find(lock, "executor", request.executor);
  if (std::strcmp(executor->function, request.function) != 0) {
    fail(ACLNN_ERR_PARAM_INVALID, "executor is for ", executor->function, "; expected one from ",
         request.function, "GetWorkspaceSize");
  }
  Launch addresses = executor->operands.ready(lock);
  addresses.scratch = static_cast<std::byte*>(request.workspace);
  Footprint footprint;
  footprint.reserve(1 + kMaxInputs + kMaxOutputs);
  footprint.push_back(check_workspace(lock, *executor, request.workspace, request.workspace_size));
  for (const Operand& operand : executor->operands) footprint.push_back(operand.access);

  Stream::Work work = [addresses, plan = executor->plan,
                       check_values = executor->check_values](Interrupt* interrupt) {
    Launch launch = addresses;
    launch.interrupt = interrupt;
    if (check_values) check_values(launch);
    plan->run(launch);
  };
  if (traced) work = with_trace(std::move(work), request, executor->operands);
  queue->launch(lock, request.function, std::move(footprint), std::move(work));
  if (!executor->repeatable) executors.remove(lock, "executor", request.executor);
}

aclnnStatus set_tensor_address(const char* function, Counting counting, aclOpExecutor* executor,
                               size_t index, aclTensor* tensor, void* addr) {
  return guarded(function, [&] {
    require_pointer(ACLNN_ERR_INNER_NULLPTR, "executor", executor);
    require_pointer(ACLNN_ERR_INNER_NULLPTR, "tensor", tensor);
    require_pointer(ACLNN_ERR_INNER_NULLPTR, "addr", addr);
    const Lock lock = lock_runtime();
    const auto found = executors.find(lock, "executor", executor);
    found->operands.set_address(lock, counting, index, find_tensor(lock, "tensor", tensor), addr);
  });
}

}  // namespace

aclOpExecutor* add_executor(std::shared_ptr<Executor> executor) {
  return static_cast<aclOpExecutor*>(executors.add(lock_runtime(), std::move(executor)));
}

aclnnStatus second_phase(const char* function, void* workspace, uint64_t workspace_size,
                         aclOpExecutor* handle, aclrtStream stream) {
  const Request request{function, workspace, workspace_size, handle, stream};
  Clock::time_point start;
  bool traced = false;
  try {
    traced = tracing();
    if (traced) start = Clock::now();
    queue_run(request, traced);
    return ACLNN_SUCCESS;
  } catch (const std::exception& error) {
    if (traced) {
      trace(
          start, [&](std::ostream& line) { request.print(line); }, status_of(error),
          [&](std::ostream& line) { line << error.what(); });
    }
    return report(function, error);
  }
}

}  // namespace gradkit::acl

using namespace gradkit::acl;

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  return guarded(__func__, [&] {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "executor", executor);
    const Lock lock = lock_runtime();
    executors.find(lock, "executor", executor)->repeatable = true;
  });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return guarded(__func__, [&] {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "executor", executor);
    executors.remove(lock_runtime(), "executor", executor);
  });
}

#define GRADKIT_ADDRESS_SETTER(name, counting)                                             \
  aclnnStatus name(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* addr) { \
    return set_tensor_address(#name, Counting::counting, executor, index, tensor, addr);   \
  }

GRADKIT_ADDRESS_SETTER(aclSetInputTensorAddr, kInputs)
GRADKIT_ADDRESS_SETTER(AclSetInputTensorAddr, kInputs)
GRADKIT_ADDRESS_SETTER(aclSetOutputTensorAddr, kOutputs)
GRADKIT_ADDRESS_SETTER(AclSetOutputTensorAddr, kOutputs)
GRADKIT_ADDRESS_SETTER(aclSetTensorAddr, kAll)
GRADKIT_ADDRESS_SETTER(AclSetTensorAddr, kAll)
