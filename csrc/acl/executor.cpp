#include "acl/executor.h"

#include <cstring>

#include "acl/handles.h"
#include "acl/streams.h"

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
  for (const Executor::Operand& operand : executor.operands) {
    if (scratch.overlaps(operand.access)) {
      fail(ACLNN_ERR_PARAM_INVALID, "workspace is ", workspace, ", and its ", needed,
           " bytes overlap ", operand.name, "; expected memory of its own");
    }
  }
  return scratch;
}

}  // namespace

aclOpExecutor* add_executor(std::shared_ptr<Executor> executor) {
  return static_cast<aclOpExecutor*>(executors.add(lock_runtime(), std::move(executor)));
}

aclnnStatus second_phase(const char* function, void* workspace, uint64_t workspace_size,
                         aclOpExecutor* handle, aclrtStream stream) {
  return guarded(function, [&] {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "executor", handle);
    Lock lock = lock_runtime();
    const auto queue = open_stream(lock, ACLNN_ERR_PARAM_INVALID, stream);
    const std::shared_ptr<const Executor> executor = executors.find(lock, "executor", handle);
    if (std::strcmp(executor->function, function) != 0) {
      fail(ACLNN_ERR_PARAM_INVALID, "executor is for ", executor->function, "; expected one from ",
           function, "GetWorkspaceSize");
    }
    Footprint footprint{check_workspace(lock, *executor, workspace, workspace_size)};
    for (const Executor::Operand& operand : executor->operands) {
      require_live(lock, ACLNN_ERR_PARAM_INVALID, operand.name, operand.origin);
      footprint.push_back(operand.access);
    }
    queue->launch(lock, function, std::move(footprint),
                  [executor, workspace](Interrupt* interrupt) {
                    Launch launch = executor->launch;
                    launch.scratch = static_cast<std::byte*>(workspace);
                    launch.interrupt = interrupt;
                    if (executor->check_values) executor->check_values(launch);
                    executor->plan->run(launch);
                  });
    if (!executor->repeatable) executors.remove(lock, "executor", handle);
  });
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
