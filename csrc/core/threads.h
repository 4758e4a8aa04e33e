// The one work loop that every kernel runs in. csrc/threads implements it.
#pragma once

#include <cstdint>

#include "core/inline.h"

namespace gradkit {

inline constexpr int kMaxThreads = 1024;

// The count that set_thread_count gave, or else OpenMP's default, which follows OMP_NUM_THREADS
// even where there is no OpenMP. Always 1 in a forked child.
int thread_count();
void set_thread_count(int count);

// How many of `available` threads a job deserves, when each should get `grain` units of `work`.
int threads_for(double work, double grain, int available);

// Lets an entrance stop a long call. `requested` runs on the calling thread, ten times a second.
struct Interrupt {
  bool (*requested)() = nullptr;
  int64_t next_poll_ns = 0;
};

// Thrown by parallel_for once every thread has stopped. Visible, as another library catches it.
struct [[gnu::visibility("default")]] Interrupted {};

struct Team;

class Worker {
 public:
  GRADKIT_INLINE Worker(Team& team, int index) : team_(team), index_(index) {}

  // Below the loop's thread count; picks this thread's scratch.
  GRADKIT_INLINE int index() const { return index_; }
  // Checked between tasks. A task that can run for long checks it too, and returns if it is true.
  bool should_stop() const;

 private:
  Team& team_;
  int index_;
};

using TaskFunction = void (*)(const void* body, int64_t task, const Worker& worker);

void run_tasks(int threads, int64_t tasks, Interrupt* interrupt, TaskFunction function,
               const void* body);

// Calls body(task, worker) once for each task, in the standard floating-point mode, on at most
// `threads` threads. Any thread may take any task. `body` must not throw.
template <class Body>
GRADKIT_INLINE void parallel_for(int threads, int64_t tasks, Interrupt* interrupt,
                                 const Body& body) {
  const TaskFunction function = [](const void* erased, int64_t task, const Worker& worker) {
    (*static_cast<const Body*>(erased))(task, worker);
  };
  run_tasks(threads, tasks, interrupt, function, &body);
}

}  // namespace gradkit
