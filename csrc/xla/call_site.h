#pragma once

#include <atomic>

#include "xla/planned_call.h"

namespace gradkit::xla {

// One custom call of a compiled program, whose types and attributes never change. XLA owns it, and
// may run it on several threads at once.
//
// Checking and planning a small call take several times as long as running it, so it keeps its
// plans.
class CallSite {
 public:
  CallSite() = default;
  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;
  ~CallSite();

  void run(const CallFrame& frame);

 private:
  // There is one for each thread count that the call has met. None changes once it is listed.
  struct Kept {
    int threads;
    PlannedCall call;
    const Kept* earlier;
  };

  std::atomic<const Kept*> latest_{nullptr};
};

}  // namespace gradkit::xla
