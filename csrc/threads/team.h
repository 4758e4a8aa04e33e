// What the work loop asks of the two sources of threads, gradkit's own pool and OpenMP.
#pragma once

#include <chrono>
#include <cstdint>

namespace gradkit::threads {

// The work of one team. Any member alone can do all of it, so none but the caller has to come.
class Job {
 public:
  // Members are numbered from 0, which is the calling thread.
  virtual void work(int member) = 0;
  // The caller calls this over and over while it waits for the others.
  virtual void attend() = 0;

 protected:
  ~Job() = default;
};

inline int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The pauses of a thread that waits for another. It spins at first, and then offers its core, which
// the other may need.
class Patience {
 public:
  void pause();
  int64_t waited_ns() const { return now_ns() - start_ns_; }

 private:
  int64_t start_ns_ = now_ns();
};

template <class Done>
void wait_for_members(Job& job, const Done& done) {
  if (done()) return;
  for (Patience patience; !done(); patience.pause()) job.attend();
}

}  // namespace gradkit::threads
