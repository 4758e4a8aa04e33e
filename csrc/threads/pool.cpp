#include "threads/pool.h"

#include <atomic>
#include <new>
#include <utility>

#include "os/os.h"
#include "threads/settings.h"

namespace gradkit::threads {
namespace {

// A kernel's frames take far less, but every library's thread-local data goes here too.
constexpr size_t kStackBytes = size_t{2} << 20;
// About as long as libgomp's. Waking a thread takes longer than a short call.
constexpr int64_t kIdleSpinNs = 5'000'000;

// One thread of the pool. A caller takes it from kIdle to kHeld, kOffered and back to kIdle. Only
// the thread itself goes from kOffered to kWorking and kDone. Never freed, as the thread may
// outlive the static destructors.
struct alignas(64) Helper {
  enum State : int { kIdle, kHeld, kOffered, kWorking, kDone, kRetired };

  bool change(State from, State to) { return state.compare_exchange_strong(from, to); }

  std::atomic<State> state{kHeld};
  std::atomic<Helper*> next{nullptr};
  // These belong to the caller that holds the helper.
  Job* job = nullptr;
  int member = 0;
  Helper* next_in_team = nullptr;
};

// In the order of their start, so that a repeated call gives each thread the data in its cache.
std::atomic<Helper*> first_helper{nullptr};

Helper::State await_order(const Helper& helper) {
  const int64_t spin_ns = settings().idle_threads_spin ? kIdleSpinNs : 0;
  for (Patience patience;;) {
    const Helper::State state = helper.state;
    if (state == Helper::kOffered || state == Helper::kRetired) return state;
    if (patience.waited_ns() < spin_ns) {
      patience.pause();
    } else {
      helper.state.wait(state);
      // Even if the offer is gone by now, another is likely to follow.
      patience = {};
    }
  }
}

void* serve(void* argument) {
  Helper& helper = *static_cast<Helper*>(argument);
  while (await_order(helper) != Helper::kRetired) {
    if (!helper.change(Helper::kOffered, Helper::kWorking)) continue;
    helper.job->work(helper.member);
    helper.state = Helper::kDone;
  }
  return nullptr;
}

// Holds the first idle helper from `link` on, or else a new one. Null if none can be started.
Helper* hold_helper(std::atomic<Helper*>* link) {
  for (Helper* helper; (helper = *link); link = &helper->next) {
    if (helper->change(Helper::kIdle, Helper::kHeld)) return helper;
  }
  Helper* const helper = new (std::nothrow) Helper;
  if (!helper || !os::start_thread(serve, helper, kStackBytes)) {
    delete helper;
    return nullptr;
  }
  for (Helper* last = nullptr; !link->compare_exchange_strong(last, helper); last = nullptr) {
    link = &last->next;
  }
  return helper;
}

}  // namespace

void run_on_pool(Job& job, int members) {
  Helper* team = nullptr;
  for (int member = 1; member < members; ++member) {
    Helper* const helper = hold_helper(team ? &team->next : &first_helper);
    if (!helper) break;
    helper->job = &job;
    helper->member = member;
    helper->next_in_team = std::exchange(team, helper);
    helper->state = Helper::kOffered;
    helper->state.notify_one();
  }
  job.work(0);
  while (team) {
    Helper& helper = *std::exchange(team, team->next_in_team);
    if (helper.change(Helper::kOffered, Helper::kIdle)) continue;
    wait_for_members(job, [&] { return helper.state == Helper::kDone; });
    helper.state = Helper::kIdle;
  }
}

void retire_pool() {
  for (Helper* helper = first_helper; helper; helper = helper->next) {
    if (helper->change(Helper::kIdle, Helper::kRetired)) helper->state.notify_one();
  }
}

}  // namespace gradkit::threads
