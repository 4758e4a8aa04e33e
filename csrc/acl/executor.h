// An executor is a stored plan and the addresses to run it on. The second phase queues it.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "acl/blocks.h"
#include "acl/stream.h"
#include "core/plan.h"

namespace gradkit::acl {

struct Executor {
  // A tensor that is not empty.
  struct Operand {
    const char* name;
    Origin origin;
    Access access;
  };

  // The second phase that it belongs to.
  const char* function = nullptr;
  std::unique_ptr<Plan> plan;
  Launch launch;
  std::vector<Operand> operands;
  // If set, checks the inputs' values just before each run.
  std::function<void(const Launch&)> check_values;
  bool repeatable = false;
};

aclOpExecutor* add_executor(std::shared_ptr<Executor> executor);

// A refused call leaves the executor as it was.
aclnnStatus second_phase(const char* function, void* workspace, uint64_t workspace_size,
                         aclOpExecutor* handle, aclrtStream stream);

}  // namespace gradkit::acl
