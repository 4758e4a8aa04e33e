#pragma once

#include <memory>
#include <vector>

#include "core/operator.h"
#include "xla/ffi.h"

namespace gradkit::xla {

// A custom call that has passed every check. It holds no addresses.
class PlannedCall {
 public:
  PlannedCall(const CallFrame& frame, const Operator& op, int threads);

  void run(const CallFrame& frame) const;

  // One of the frame's buffers.
  struct Operand {
    // Its place among the operator's inputs, or among its outputs.
    size_t parameter;
    int64_t bytes;
    // Its byte strides along the looped dimensions.
    std::vector<int64_t> steps;
  };

 private:
  void run_from(size_t axis, Launch launch) const;

  std::vector<Operand> inputs_, outputs_;
  // The sizes of the mapped dimensions whose every element is a run of its own.
  std::vector<int64_t> loop_;
  std::unique_ptr<Plan> plan_;
  // Copied for each run: GCC clears a new one with `rep stos`, which is slow to start.
  Launch blank_;
};

}  // namespace gradkit::xla
