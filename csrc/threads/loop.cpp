// What core/threads.h declares: the thread count, and how a loop's tasks are shared out.
#include <algorithm>
#include <atomic>
#include <vector>

#include "core/float_mode.h"
#include "core/threads.h"
#include "os/os.h"
#include "threads/ledger.h"
#include "threads/openmp.h"
#include "threads/pool.h"
#include "threads/settings.h"

namespace gradkit {

struct Team {
  Interrupt* interrupt;
  TaskFunction function;
  const void* body;
  std::atomic<bool> stopped{false};

  void run(int64_t first, int64_t end, const Worker& worker) const {
    for (int64_t task = first; task < end && !worker.should_stop(); ++task) {
      function(body, task, worker);
    }
  }
};

namespace threads {
namespace {

constexpr int64_t kPollPeriodNs = 100'000'000;
// A claim waits for all the thread's stores, so a great many tasks are claimed several at a time.
constexpr int64_t kClaimsPerThread = 128;

std::atomic<int> chosen_thread_count{0};

// Threads do not survive fork, and OpenMP would wait for them in the child.
std::atomic<bool> forked{false};
[[maybe_unused]] const bool has_fork_hook = [] {
  os::on_fork(nullptr, nullptr, [] { forked = true; });
  return true;
}();

bool poll(Interrupt& interrupt) {
  // The precise clock takes a tenth as long as a small task.
  const int64_t now = os::coarse_now_ns();
  if (now < interrupt.next_poll_ns) return false;
  const bool first_look = interrupt.next_poll_ns == 0;
  interrupt.next_poll_ns = now + kPollPeriodNs;
  return !first_look && interrupt.requested();
}

// Each member starts on a stretch of tasks of its own, and helps with the others' when that is
// done. Threads that worked side by side would share cache lines, and each zero the same huge page.
class SharedTasks final : public Job {
 public:
  SharedTasks(Team& team, int64_t first, int64_t end, int members)
      : team_(team),
        tasks_(end - first),
        claim_(std::max<int64_t>(1, tasks_ / members / kClaimsPerThread)),
        stretches_(members) {
    for (int i = 0; i < members; ++i) {
      stretches_[i].next.store(first, std::memory_order_relaxed);
      stretches_[i].end = first += tasks_ / members + (i < tasks_ % members);
    }
  }

  void work(int member) override {
    const StandardFloatMode mode;
    const Worker worker(team_, member);
    const int64_t start = now_ns();
    int64_t done = 0;
    for (size_t i = 0; i < stretches_.size(); ++i) {
      Stretch& stretch = stretches_[(member + i) % stretches_.size()];
      while (stretch.next < stretch.end && !team_.stopped) {
        const int64_t first = stretch.next.fetch_add(claim_);
        const int64_t count = std::clamp<int64_t>(stretch.end - first, 0, claim_);
        team_.run(first, first + count, worker);
        done += count;
      }
    }
    stretches_[member].effort = {done, now_ns() - start};
  }

  // Only the calling thread can poll for an interrupt.
  void attend() override { Worker(team_, 0).should_stop(); }

  // At the pace of the member that did the most, which is the least likely to have lost its core.
  int64_t one_thread_ns() const {
    Effort most;
    for (const Stretch& stretch : stretches_) {
      if (stretch.effort.tasks > most.tasks) most = stretch.effort;
    }
    return most.tasks > 0 ? static_cast<int64_t>(1.0 * most.ns / most.tasks * tasks_) : 0;
  }

 private:
  struct Effort {
    int64_t tasks = 0;
    int64_t ns = 0;
  };
  struct alignas(64) Stretch {
    std::atomic<int64_t> next;
    int64_t end;
    // Of the member that starts here.
    Effort effort;
  };

  Team& team_;
  int64_t tasks_;
  int64_t claim_;
  std::vector<Stretch> stretches_;
};

// Runs tasks on the calling thread until the rest look long. Returns the first that it left.
int64_t run_while_short(Team& team, int64_t tasks, Ledger& ledger) {
  const StandardFloatMode mode;
  const int64_t start = now_ns();
  int64_t done = 0, elapsed = 0;
  do {
    const int64_t end = std::min(2 * done + 1, tasks);
    team.run(done, end, Worker(team, 0));
    done = end;
    elapsed = now_ns() - start;
  } while (done < tasks && 1.0 * elapsed / done * (tasks - done) < Ledger::kShortLoopNs);
  ledger.record_time_alone(elapsed);
  return done;
}

void run_together(Team& team, int64_t tasks, int members) {
  thread_local Ledger ledger;
  thread_local int most_members = 1;
  // Starting threads is slow, but only once.
  const bool grows = members > most_members;
  most_members = std::max(most_members, members);
  const bool on_ledger = settings().dynamic && !grows;

  const int64_t first = on_ledger && ledger.in_debt() ? run_while_short(team, tasks, ledger) : 0;
  if (first == tasks) return;
  const int64_t start = now_ns();
  SharedTasks job(team, first, tasks, members);
  (openmp_is_in_use() ? run_on_openmp : run_on_pool)(job, members);
  if (on_ledger) ledger.record_saving(job.one_thread_ns() - (now_ns() - start));
}

}  // namespace
}  // namespace threads

int thread_count() {
  if (threads::forked) return 1;
  if (const int chosen = threads::chosen_thread_count; chosen > 0) return chosen;
  const int count = threads::openmp_thread_count();
  return count > 0 ? std::min(count, kMaxThreads) : threads::settings().default_count;
}

void set_thread_count(int count) { threads::chosen_thread_count = count; }

int threads_for(double work, double grain, int available) {
  return static_cast<int>(std::clamp(work / grain, 1.0, static_cast<double>(available)));
}

bool Worker::should_stop() const {
  if (team_.stopped.load(std::memory_order_relaxed)) return true;
  if (index_ != 0 || !team_.interrupt || !threads::poll(*team_.interrupt)) return false;
  team_.stopped = true;
  return true;
}

void run_tasks(int threads, int64_t tasks, Interrupt* interrupt, TaskFunction function,
               const void* body) {
  Team team{interrupt, function, body};
  const int allowed = threads::forked ? 1 : std::min(threads, threads::settings().limit);
  if (const auto members = static_cast<int>(std::min<int64_t>(allowed, tasks)); members > 1) {
    threads::run_together(team, tasks, members);
  } else {
    const StandardFloatMode mode;
    team.run(0, tasks, Worker(team, 0));
  }
  if (team.stopped) throw Interrupted{};
}

}  // namespace gradkit
