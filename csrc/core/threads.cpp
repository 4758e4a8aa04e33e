#include "core/threads.h"

#include <omp.h>
#include <pthread.h>
#include <time.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "core/float_mode.h"

namespace gradkit {

struct Team {
  Interrupt* interrupt;
  std::atomic<bool> stopped{false};
  alignas(64) std::atomic<int> finished_workers{0};
};

namespace {

constexpr int64_t kPollPeriodNs = 100'000'000;
// Past this wait, a nap adds under 1% to the call.
constexpr int64_t kSpinNs = 20'000'000;
constexpr std::chrono::microseconds kNap{100};
// A claim waits for all the thread's stores, so a great many tasks are claimed several at a time.
constexpr int64_t kClaimsPerThread = 128;

// Each thread starts on a stretch of tasks of its own, and helps with the others' when that is
// done. Threads that worked side by side would share cache lines, and each zero the same huge page.
struct alignas(64) Stretch {
  std::atomic<int64_t> next;
  int64_t end;
};

std::atomic<int> chosen_thread_count{0};

// OpenMP's pool does not survive fork: a parallel region in the child would hang.
std::atomic<bool> forked{false};
[[maybe_unused]] const int fork_hook = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// To within a few milliseconds. The precise clock takes a tenth as long as a small task.
int64_t now_ns() {
#if defined(CLOCK_MONOTONIC_COARSE)
  constexpr clockid_t kClock = CLOCK_MONOTONIC_COARSE;
#else
  constexpr clockid_t kClock = CLOCK_MONOTONIC;
#endif
  timespec now;
  clock_gettime(kClock, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

bool poll(Interrupt& interrupt) {
  const int64_t now = now_ns();
  if (now < interrupt.next_poll_ns) return false;
  const bool first_look = interrupt.next_poll_ns == 0;
  interrupt.next_poll_ns = now + kPollPeriodNs;
  return !first_look && interrupt.requested();
}

// Only the calling thread can poll, so it must not sleep in OpenMP's barrier while others work.
void poll_until_finished(Team& team, const Worker& caller, int team_size) {
  const int64_t start = now_ns();
  while (team.finished_workers < team_size && !caller.should_stop()) {
    if (now_ns() - start < kSpinNs) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
}

}  // namespace

int thread_count() {
  if (forked) return 1;
  const int chosen = chosen_thread_count;
  return chosen > 0 ? chosen : std::min(omp_get_max_threads(), kMaxThreads);
}

void set_thread_count(int count) { chosen_thread_count = count; }

int threads_for(double work, double grain, int available) {
  return static_cast<int>(std::clamp(work / grain, 1.0, static_cast<double>(available)));
}

bool Worker::should_stop() const {
  if (team_.stopped.load(std::memory_order_relaxed)) return true;
  if (index_ != 0 || !team_.interrupt || !poll(*team_.interrupt)) return false;
  team_.stopped = true;
  return true;
}

void run_tasks(int threads, int64_t tasks, Interrupt* interrupt, TaskFunction function,
               const void* body) {
  Team team{interrupt};
  const int count = forked ? 1 : static_cast<int>(std::min<int64_t>(threads, tasks));
  const auto run_range = [&](int64_t first, int64_t end, const Worker& worker) {
    for (int64_t task = first; task < end && !worker.should_stop(); ++task)
      function(body, task, worker);
  };
  if (count <= 1) {
    const StandardFloatMode mode;
    run_range(0, tasks, Worker(team, 0));
  } else {
    std::vector<Stretch> stretches(count);
    for (int i = 0; i < count; ++i) {
      stretches[i].next = i > 0 ? stretches[i - 1].end : 0;
      stretches[i].end = stretches[i].next + tasks / count + (i < tasks % count);
    }
    const int64_t claim = std::max<int64_t>(1, tasks / count / kClaimsPerThread);
#pragma omp parallel num_threads(count)
    {
      const StandardFloatMode mode;
      const Worker worker(team, omp_get_thread_num());
      for (int i = 0; i < count; ++i) {
        Stretch& stretch = stretches[(worker.index() + i) % count];
        while (stretch.next < stretch.end && !team.stopped) {
          const int64_t first = stretch.next.fetch_add(claim);
          run_range(first, std::min(first + claim, stretch.end), worker);
        }
      }
      ++team.finished_workers;
      if (worker.index() == 0 && interrupt)
        poll_until_finished(team, worker, omp_get_num_threads());
    }
  }
  if (team.stopped) throw Interrupted{};
}

}  // namespace gradkit
