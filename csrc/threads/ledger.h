#pragma once

#include <algorithm>
#include <cstdint>

namespace gradkit::threads {

// What teams have lately saved a calling thread. On a busy machine a member may have no core, and
// waiting for it costs a time slice: far more than a short loop takes on one thread. So once teams
// have lost more than they saved, short loops run alone until they have made up for it.
class Ledger {
 public:
  // A loop that takes one thread longer than this gains from a team even if it loses a time slice.
  static constexpr int64_t kShortLoopNs = 10'000'000;

  bool in_debt() const { return balance_ns_ < 0; }
  // Negative for a team that was slower than one thread.
  void record_saving(int64_t ns) { balance_ns_ = std::clamp(balance_ns_ + ns, -kMostNs, kMostNs); }
  // Trying a team again and again then adds at most an eighth to the time on one thread.
  void record_time_alone(int64_t ns) { record_saving(ns / 8); }

 private:
  // A quiet machine's rare stall is forgiven, and a stopped process's is soon forgotten.
  static constexpr int64_t kMostNs = 16'000'000;

  int64_t balance_ns_ = kMostNs / 2;
};

}  // namespace gradkit::threads
