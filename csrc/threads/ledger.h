#pragma once

#include <algorithm>
#include <cstdint>

namespace gradkit::threads {

// What teams have lately saved a calling thread. On a busy machine a member may have no core, and
// waiting for it costs a time slice: far more than a short loop takes on one thread. So once teams
// have lost more than they saved, short loops run alone until they have made up for it.
class Ledger {
 public:
  // A loop that takes one thread longer than this, about a time slice, always gets its team.
  static constexpr int64_t kShortLoopNs = 3'000'000;

  bool in_debt() const { return balance_ns_ < 0; }
  // Negative for a team that was slower than one thread.
  void record_saving(int64_t ns) {
    balance_ns_ = std::clamp(balance_ns_ + ns, -kMostDebtNs, kMostCreditNs);
  }
  // Trying a team again and again then adds about an eighth to the time on one thread.
  void record_time_alone(int64_t ns) { record_saving(ns / 8); }

 private:
  // A quiet machine's rare stall is forgiven, and a long one is soon forgotten.
  static constexpr int64_t kMostCreditNs = 16'000'000;
  static constexpr int64_t kMostDebtNs = 8'000'000;

  int64_t balance_ns_ = kMostCreditNs;
};

}  // namespace gradkit::threads
