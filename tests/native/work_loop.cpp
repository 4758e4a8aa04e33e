// work_loop CASE pool|openmp
//
// Tests parallel_for itself, on gradkit's pool or on libgomp.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>
#include <thread>
#include <vector>

#include "core/threads.h"

namespace gradkit::testing {
namespace {

using namespace std::chrono_literals;

void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "expected that %s\n", claim);
  std::_Exit(EXIT_FAILURE);
}

template <class Condition>
void await(const Condition& condition) {
  while (!condition()) std::this_thread::sleep_for(50us);
}

// Calls `body` on each of `count` threads, all of which are in the loop at once.
template <class Body>
void on_every_thread(int count, Interrupt* interrupt, const Body& body) {
  std::atomic<int> arrived{0};
  parallel_for(count, count, interrupt, [&](int64_t, const Worker& worker) {
    ++arrived;
    await([&] { return arrived == count; });
    body(worker);
  });
}

// The counts are plain, so that ThreadSanitizer reports a shared index or a missing order.
void count_tasks(int threads, int64_t tasks) {
  std::vector<int> runs(tasks), by_worker(threads);
  parallel_for(threads, tasks, nullptr, [&](int64_t task, const Worker& worker) {
    ++runs[task];
    ++by_worker.at(worker.index());
    if (task == 0) std::this_thread::yield();
  });
  for (int count : runs) require(count == 1, "each task runs once");
  for (int count : by_worker) tasks -= count;
  require(tasks == 0, "no two threads share an index");
}

void many_callers() {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([caller] {
      for (int i = 0; i < 200; ++i) count_tasks(1 + (i + caller) % 5, i % 20 == 0 ? 3001 : i % 13);
    });
  }
}

void loop_within_loop() {
  on_every_thread(3, nullptr, [](const Worker&) { count_tasks(2, 100); });
}

void interrupt_while_waiting() {
  Interrupt interrupt{[] { return true; }};
  try {
    on_every_thread(3, &interrupt, [](const Worker& worker) {
      if (worker.index() != 0) await([&] { return worker.should_stop(); });
    });
  } catch (const Interrupted&) {
    return count_tasks(3, 100);
  }
  require(false, "the loop is interrupted");
}

// A signal handler that never returns stands for a core that never comes.
void absent_thread() {
  static std::atomic<bool> gone{false};
  signal(SIGUSR1, [](int) {
    for (gone = true;;) std::this_thread::sleep_for(1s);
  });
  pthread_t helper;
  on_every_thread(2, nullptr, [&](const Worker& worker) {
    if (worker.index() == 1) helper = pthread_self();
  });
  pthread_kill(helper, SIGUSR1);
  await([] { return gone.load(); });
  for (int i = 0; i < 100; ++i) count_tasks(2, 10);
}

// The first task is instant, so a loop of three looks short however late the sleeps end.
int tasks_helped_with(int64_t tasks, std::chrono::microseconds each) {
  std::atomic<int> helped{0};
  parallel_for(2, tasks, nullptr, [&](int64_t task, const Worker& worker) {
    helped += worker.index() != 0;
    if (task > 0) std::this_thread::sleep_for(each);
  });
  return helped;
}

void stalled_team() {
  on_every_thread(2, nullptr, [](const Worker&) {});
  on_every_thread(2, nullptr, [](const Worker& worker) {
    if (worker.index() == 1) std::this_thread::sleep_for(300ms);
  });
  require(tasks_helped_with(3, 5ms) == 0, "a short loop runs alone after a stall");
  require(tasks_helped_with(40, 5ms) > 0, "a long loop still gets its team");
  int helped = 0;
  for (int i = 0; i < 1000 && helped == 0; ++i) helped = tasks_helped_with(3, 1ms);
  require(helped > 0, "short loops get their team back");
}

}  // namespace
}  // namespace gradkit::testing

int main(int argc, char** argv) {
  using namespace gradkit::testing;
  const std::map<std::string_view, void (*)()> cases{
      {"many_callers", many_callers},
      {"loop_within_loop", loop_within_loop},
      {"interrupt_while_waiting", interrupt_while_waiting},
      {"absent_thread", absent_thread},
      {"stalled_team", stalled_team}};
  require(argc == 3 && cases.contains(argv[1]), "the arguments name a case and its threads");
  if (std::string_view(argv[2]) == "openmp") {
    require(dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL), "libgomp loads");
  }
  cases.at(argv[1])();
}
