#include "threads/openmp.h"

#include <algorithm>
#include <atomic>

#include "os/os.h"
#include "threads/pool.h"
#include "threads/settings.h"

namespace gradkit::threads {
namespace {

// GCC's interface, which LLVM's and Intel's runtimes also have.
struct Runtime {
  explicit Runtime(const os::Library& library)
      : parallel(library.function<Parallel>("GOMP_parallel")),
        max_threads(library.function<int()>("omp_get_max_threads")),
        team_size(library.function<int()>("omp_get_num_threads")),
        member(library.function<int()>("omp_get_thread_num")),
        binding(library.function<int()>("omp_get_proc_bind")) {}

  bool exists() const { return parallel && max_threads && team_size && member && binding; }

  using Parallel = void(void (*region)(void*), void* data, unsigned threads, unsigned flags);
  Parallel* parallel;
  int (*max_threads)();
  int (*team_size)();
  int (*member)();
  int (*binding)();
};

#if defined(__APPLE__)
// macOS has no runtime of its own, and the copies that packages bring clash with each other.
constexpr bool kLooksForOpenMp = false;
#else
constexpr bool kLooksForOpenMp = true;
#endif
constexpr const char* kLibgomp = "libgomp.so.1";

// The one that holds the thread count, and the same one once it is known to be in use.
std::atomic<const Runtime*> counting{nullptr}, in_use{nullptr};

// With nobody else to use it, the system's libgomp is still loaded: it is where threadpoolctl looks
// for the thread count. PyTorch, if it comes later, then takes this copy for its own.
[[maybe_unused]] const bool found_at_load = [] {
  // First, since under OMP_PROC_BIND libgomp pins the thread that loads it.
  settings();
  if (!kLooksForOpenMp) return false;
  static Runtime runtime(os::Library::of_process());
  if (!runtime.exists()) runtime = Runtime(os::Library::if_loaded(kLibgomp));
  const bool was_loaded = runtime.exists();
  if (!was_loaded) runtime = Runtime(os::Library::load(kLibgomp));
  if (!runtime.exists()) return false;
  counting = &runtime;
  // The pool's threads would inherit that one core.
  if (was_loaded || runtime.binding() != 0) in_use = &runtime;
  return true;
}();

// PyTorch makes its runtime visible to the whole process, which the load above does not.
void look_again() {
  static std::atomic<uint64_t> seen{0};
  const uint64_t loaded = os::libraries_loaded();
  if (loaded == seen) return;
  if (const Runtime runtime(os::Library::of_process()); runtime.exists()) {
    static const Runtime found = runtime;
    counting = in_use = &found;
    retire_pool();
  }
  seen = loaded;
}

// libgomp ends the process if it cannot start a thread, so it is asked only for those that can be.
int startable_members(int members) {
  // Each calling thread has its own team, which shrinks whenever anyone runs a smaller region.
  thread_local int most_so_far = 1, latest = 1;
  const size_t stack_bytes = settings().openmp_stack_bytes;
  if (os::memory_is_limited()) {
    // For the guard page, and for what the runtime allocates.
    constexpr size_t kSpareBytes = size_t{1} << 20;
    while (members > 1 && !os::can_map((members - 1) * (stack_bytes + kSpareBytes))) members /= 2;
  }
  // Any other limit shows only in a trial, which is too slow to make for every team that regrows.
  if (members > most_so_far) {
    members = latest + os::count_startable_threads(members - latest, stack_bytes);
    most_so_far = std::max(most_so_far, members);
  }
  if (members > 1) latest = members;
  return members;
}

struct Region {
  const Runtime& runtime;
  Job& job;
  alignas(64) std::atomic<int> finished{0};
};

void run_member(void* data) {
  Region& region = *static_cast<Region*>(data);
  const int member = region.runtime.member();
  region.job.work(member);
  ++region.finished;
  if (member != 0) return;
  // The caller could not attend to the job from within OpenMP's barrier.
  const int size = region.runtime.team_size();
  wait_for_members(region.job, [&] { return region.finished == size; });
}

}  // namespace

int openmp_thread_count() {
  openmp_is_in_use();
  const Runtime* const runtime = counting;
  return runtime ? runtime->max_threads() : 0;
}

bool openmp_is_in_use() {
  if (kLooksForOpenMp && !in_use) look_again();
  return in_use != nullptr;
}

void run_on_openmp(Job& job, int members) {
  members = startable_members(members);
  if (members == 1) return job.work(0);
  Region region{*in_use, job};
  region.runtime.parallel(run_member, &region, static_cast<unsigned>(members), 0);
}

}  // namespace gradkit::threads
