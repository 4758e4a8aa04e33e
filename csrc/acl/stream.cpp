#include "acl/stream.h"

#include <atomic>
#include <system_error>
#include <utility>

namespace gradkit::acl {
namespace {

using namespace std::chrono_literals;

// A stream's thread leaves each task alone for this long. A caller that synchronises at once then
// runs the task itself, with its own OpenMP team. That saves two thread switches, and the second
// team that would compete with the first for the cores.
constexpr auto kHeadStart = 250us;

auto& progress = *new std::condition_variable;
auto& running_footprints = *new std::vector<const Footprint*>;

const Failure& kUnrecordedFailure =
    *new Failure(ACL_ERROR_BAD_ALLOC, "a task failed, and the host is out of memory");

std::atomic<bool> exiting{false};
std::atomic<int> busy_stream_threads{0};

// At exit, queued work is dropped and running kernels are stopped, before OpenMP shuts down under
// them. This takes no lock and gives up in the end, as exit may be called from a signal handler.
struct StopAtExit {
  ~StopAtExit() {
    exiting = true;
    const auto deadline = Clock::now() + 5s;
    while (busy_stream_threads > 0 && Clock::now() < deadline) std::this_thread::sleep_for(1ms);
  }
} stop_at_exit;

bool conflicts_with_running_work(const Lock&, const Footprint& footprint) {
  for (const Footprint* running : running_footprints) {
    for (const Access& theirs : *running) {
      for (const Access& ours : footprint) {
        if ((ours.writes || theirs.writes) && ours.overlaps(theirs)) return true;
      }
    }
  }
  return false;
}

// While this lives, the footprint is claimed and the lock is not held.
class Running {
 public:
  Running(Lock& lock, const Footprint& footprint) : lock_(lock), footprint_(footprint) {
    running_footprints.push_back(&footprint);
    lock.unlock();
  }
  ~Running() {
    lock_.lock();
    std::erase(running_footprints, &footprint_);
  }

 private:
  Lock& lock_;
  const Footprint& footprint_;
};

void run_unless_exiting(const Stream::Work& work) {
  try {
    Interrupt interrupt{[] { return exiting.load(); }};
    if (!exiting) return work(&interrupt);
  } catch (const Interrupted&) {
  }
  fail(ACL_ERROR_INTERNAL_ERROR, "the process is exiting");
}

std::shared_ptr<const Failure> task_failure(const char* name, const std::exception& error) {
  try {
    return std::make_shared<Failure>(
        status_of(error), std::string(name) + " failed when it ran: " + message_of(error));
  } catch (const std::bad_alloc&) {
    return {std::shared_ptr<void>(), &kUnrecordedFailure};
  }
}

}  // namespace

void Stream::launch(const Lock& lock, const char* name, Footprint footprint, Work work) {
  submit(lock, {.name = name, .footprint = std::move(footprint), .work = std::move(work)});
}

std::shared_ptr<const Mark> Stream::record(const Lock& lock) {
  const auto mark = std::make_shared<Mark>();
  mark->stream = shared_from_this();
  if (queue_.empty()) {
    reach(lock, *mark);
  } else {
    submit(lock, {.recorded = mark});
  }
  mark->position = submitted(lock);
  return mark;
}

void Stream::hold_until(const Lock& lock, std::shared_ptr<const Mark> mark) {
  if (!mark->reached) submit(lock, {.awaited = std::move(mark)});
}

void Stream::wait(Lock& lock, uint64_t count) {
  while (finished_ < count) {
    if (can_start(lock)) {
      run_front(lock, false);
    } else {
      await_progress(lock);
    }
  }
  if (!queue_.empty()) wake_thread(lock);
}

bool Stream::wait_until(Lock& lock, uint64_t count, Clock::time_point deadline) {
  return progress.wait_until(lock, deadline, [&] { return finished_ >= count; });
}

void Stream::start_thread(const Lock&) {
  if (thread_) return;
  auto thread = std::make_unique<std::thread>();
  try {
    *thread = std::thread(&Stream::serve, this, thread.get());
  } catch (const std::system_error& error) {
    fail(ACL_ERROR_BAD_ALLOC, "cannot start a thread for the stream: ", error.what());
  }
  thread_ = std::move(thread);
}

void Stream::stop_thread(Lock& lock) {
  const std::unique_ptr<std::thread> thread = std::move(thread_);
  if (!thread) return;
  wake_.notify_all();
  announce_progress(lock);
  lock.unlock();
  thread->join();
  lock.lock();
}

void Stream::forget_thread(const Lock&) {
  // Destroying either object would wait for a thread that is gone.
  if (thread_) std::construct_at(thread_.get());
  std::construct_at(&wake_);
  thread_.reset();
}

void Stream::submit(const Lock& lock, Task task) {
  start_thread(lock);
  task.due = Clock::now() + kHeadStart;
  queue_.push_back(std::move(task));
  wake_thread(lock);
}

void Stream::wake_thread(const Lock&) {
  if (std::exchange(thread_is_idle_, false)) wake_.notify_all();
}

void Stream::serve(const std::thread* self) {
  for (Lock lock = lock_runtime(); thread_.get() == self;) {
    // A caller that is running a task wakes this thread again if it leaves any work behind.
    if (queue_.empty() || running_) {
      thread_is_idle_ = true;
      wake_.wait(lock);
    } else if (const Clock::time_point due = queue_.front().due; Clock::now() < due) {
      wake_.wait_until(lock, due);
    } else if (can_start(lock)) {
      run_front(lock, true);
    } else {
      await_progress(lock);
    }
  }
}

bool Stream::can_start(const Lock& lock) const {
  const Task& task = queue_.front();
  return !running_ && (!task.awaited || task.awaited->reached) &&
         !conflicts_with_running_work(lock, task.footprint);
}

void Stream::run_front(Lock& lock, bool on_own_thread) {
  const Task& task = queue_.front();
  if (task.work) {
    running_ = true;
    busy_stream_threads += on_own_thread;
    try {
      const Running running(lock, task.footprint);
      run_unless_exiting(task.work);
    } catch (const std::exception& error) {
      if (!failure_) failure_ = task_failure(task.name, error);
    }
    busy_stream_threads -= on_own_thread;
    running_ = false;
  }
  if (task.recorded) reach(lock, *task.recorded);
  queue_.pop_front();
  ++finished_;
  announce_progress(lock);
}

void Stream::reach(const Lock&, Mark& mark) const {
  mark.reached = true;
  mark.time = Clock::now();
  mark.failure = failure_;
}

void run_now(Lock& lock, const Footprint& footprint, const std::function<void()>& work) {
  while (conflicts_with_running_work(lock, footprint)) await_progress(lock);
  {
    const Running running(lock, footprint);
    work();
  }
  announce_progress(lock);
}

void await_progress(Lock& lock) { progress.wait(lock); }

void announce_progress(const Lock&) { progress.notify_all(); }

void forget_other_threads(const Lock&) {
  std::construct_at(&progress);
  running_footprints.clear();
}

}  // namespace gradkit::acl
