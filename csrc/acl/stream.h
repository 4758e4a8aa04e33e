// An in-order queue of tasks, and the thread that works through it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "acl/lock.h"
#include "acl/status.h"
#include "core/threads.h"

namespace gradkit::acl {

using Clock = std::chrono::steady_clock;

// The bytes [first, last) that a task reads or writes.
struct Access {
  uintptr_t first;
  uintptr_t last;
  bool writes;

  bool overlaps(const Access& other) const { return first < other.last && other.first < last; }
};

// Two tasks never run at once if one writes what the other touches. A missing event then gives an
// unspecified order, and not a kernel whose workspace changes under it.
using Footprint = std::vector<Access>;

class Stream;

// A point in a stream: what recording an event makes.
struct Mark {
  std::shared_ptr<Stream> stream;
  // How many of the stream's tasks come before it.
  uint64_t position = 0;
  bool reached = false;
  Clock::time_point time;
  // The failure of earlier work, until the stream has reported it.
  std::weak_ptr<const Failure> failure;
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  using Work = std::function<void(Interrupt* interrupt)>;

  // Queues `work`, which runs without the lock. `name` goes in the message if it throws.
  void launch(const Lock& lock, const char* name, Footprint footprint, Work work);
  std::shared_ptr<const Mark> record(const Lock& lock);
  // Holds back later tasks until `mark` is reached.
  void hold_until(const Lock& lock, std::shared_ptr<const Mark> mark);

  uint64_t submitted(const Lock&) const { return finished_ + queue_.size(); }
  uint64_t finished(const Lock&) const { return finished_; }

  // Returns once `count` tasks have finished. Runs those that nobody has started.
  void wait(Lock& lock, uint64_t count);

  // Whether `count` tasks finished by the deadline. Runs none, as one could outlast it.
  bool wait_until(Lock& lock, uint64_t count, Clock::time_point deadline);

  // The first failure since the last call, or null.
  std::shared_ptr<const Failure> take_failure(const Lock&) { return std::move(failure_); }

  // Otherwise the first task starts it.
  void start_thread(const Lock& lock);
  // Ends the thread of a stream that has no work. A later task starts another.
  void stop_thread(Lock& lock);
  // In a forked child, where the thread does not exist.
  void forget_thread(const Lock& lock);

 private:
  struct Task {
    const char* name = nullptr;
    Footprint footprint{};
    Work work{};
    std::shared_ptr<const Mark> awaited{};
    std::shared_ptr<Mark> recorded{};
    Clock::time_point due{};
  };

  void submit(const Lock& lock, Task task);
  void wake_thread(const Lock& lock);
  void serve(const std::thread* self);
  bool can_start(const Lock& lock) const;
  void run_front(Lock& lock, bool on_own_thread);
  void reach(const Lock& lock, Mark& mark) const;

  // A task stays at the front while it runs.
  std::deque<Task> queue_;
  uint64_t finished_ = 0;
  bool running_ = false;
  std::shared_ptr<const Failure> failure_;

  std::unique_ptr<std::thread> thread_;
  std::condition_variable wake_;
  bool thread_is_idle_ = false;
};

// Runs `work` on this thread, outside every stream, as soon as no running task conflicts with it.
void run_now(Lock& lock, const Footprint& footprint, const std::function<void()>& work);

// Sleeps until a task finishes or announce_progress is called, or for no reason.
void await_progress(Lock& lock);
void announce_progress(const Lock& lock);

// In a forked child, forgets the other threads that were running or waiting.
void forget_other_threads(const Lock& lock);

}  // namespace gradkit::acl
