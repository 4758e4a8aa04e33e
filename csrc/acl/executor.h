// An executor is a stored plan and the addresses to run it on. The second phase queues it.
#pragma once

#include <functional>
#include <memory>

#include "acl/operands.h"

namespace gradkit::acl {

// Once it has a handle, it is used only under the lock. A queued run has its own copies.
struct Executor {
  Executor(const char* second_phase, const Operator& op)
      : function(second_phase), operands(op, call) {}
  Executor(const Executor&) = delete;

  // The second phase that it belongs to.
  const char* function;
  Call call;
  Operands operands;
  std::shared_ptr<const Plan> plan;
  // If set, checks the inputs' values just before each run.
  std::function<void(const Launch&)> check_values;
  bool repeatable = false;
};

aclOpExecutor* add_executor(std::shared_ptr<Executor> executor);

// A refused call leaves the executor as it was.
aclnnStatus second_phase(const char* function, void* workspace, uint64_t workspace_size,
                         aclOpExecutor* handle, aclrtStream stream);

}  // namespace gradkit::acl
