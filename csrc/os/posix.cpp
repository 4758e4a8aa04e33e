#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <mach-o/dyld.h>
#else
#include <link.h>
#include <sched.h>
#include <sys/syscall.h>
#endif

#include <algorithm>
#include <mutex>
#include <vector>

#include "os/os.h"

namespace gradkit::os {
namespace {

uintptr_t page_bytes() {
  static const auto bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

uintptr_t page_of(const void* address, size_t offset = 0) {
  return (reinterpret_cast<uintptr_t>(address) + offset) / page_bytes() * page_bytes();
}

void advise_whole_pages(void* data, size_t bytes, int advice) {
  const uintptr_t first = page_of(data, page_bytes() - 1), last = page_of(data, bytes);
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, advice);
}

bool create_thread(pthread_t& thread, void* (*body)(void*), void* argument, size_t stack_bytes) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  // A size that the system refuses leaves its default.
  pthread_attr_setstacksize(&attributes, stack_bytes);
  const bool created = pthread_create(&thread, &attributes, body, argument) == 0;
  pthread_attr_destroy(&attributes);
  return created;
}

// A thread that lives until its gate opens.
struct TrialThread {
  bool start(size_t stack_bytes) { return create_thread(thread, run, this, stack_bytes); }

  static void* run(void* argument) {
    TrialThread& trial = *static_cast<TrialThread*>(argument);
#if !defined(__APPLE__)
    trial.id = syscall(SYS_gettid);
#endif
    const std::lock_guard passing(*trial.gate);
    return nullptr;
  }

  void await_end() const {
    pthread_join(thread, nullptr);
#if !defined(__APPLE__)
    // Linux still counts a joined thread against the limits until it has released it.
    while (syscall(SYS_tgkill, getpid(), id, 0) == 0) sched_yield();
#endif
  }

  std::mutex* gate;
  pthread_t thread{};
  long id = 0;
};

}  // namespace

size_t physical_memory_bytes() {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes();
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  advise_whole_pages(data, bytes, MADV_HUGEPAGE);
#endif
}

void discard_pages(void* data, size_t bytes) {
#if defined(__APPLE__)
  advise_whole_pages(data, bytes, MADV_FREE);
#else
  advise_whole_pages(data, bytes, MADV_DONTNEED);
#endif
}

bool is_untouched([[maybe_unused]] const void* address) {
#if defined(__APPLE__)
  return false;
#else
  unsigned char resident;
  return mincore(reinterpret_cast<void*>(page_of(address)), 1, &resident) == 0 && !(resident & 1);
#endif
}

// On anonymous memory msync does nothing, except to fail if part of the range is not mapped.
bool is_mapped(const void* data, size_t bytes) {
  const uintptr_t first = page_of(data), end = reinterpret_cast<uintptr_t>(data) + bytes;
  return msync(reinterpret_cast<void*>(first), end - first, MS_ASYNC) == 0;
}

bool memory_is_limited() {
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit;
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) return true;
  }
  return false;
}

bool can_map(size_t bytes) {
  void* const mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return mapping != MAP_FAILED && munmap(mapping, bytes) == 0;
}

int64_t coarse_now_ns() {
#if defined(__APPLE__)
  constexpr clockid_t kClock = CLOCK_MONOTONIC_RAW_APPROX;
#else
  constexpr clockid_t kClock = CLOCK_MONOTONIC_COARSE;
#endif
  timespec now;
  clock_gettime(kClock, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

int usable_cores() {
#if !defined(__APPLE__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L));
}

bool on_main_thread() {
#if defined(__APPLE__)
  return pthread_main_np() != 0;
#else
  // glibc has gettid() only from 2.30.
  return syscall(SYS_gettid) == getpid();
#endif
}

size_t default_stack_bytes() {
  pthread_attr_t attributes;
  size_t bytes = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return bytes;
}

bool start_thread(void* (*body)(void*), void* argument, size_t stack_bytes) {
  pthread_t thread;
  return create_thread(thread, body, argument, stack_bytes) && pthread_detach(thread) == 0;
}

int count_startable_threads(int wanted, size_t stack_bytes) {
  std::mutex gate;
  std::vector<TrialThread> trials(wanted, {&gate});
  int started = 0;
  gate.lock();
  while (started < wanted && trials[started].start(stack_bytes)) ++started;
  gate.unlock();
  for (int i = 0; i < started; ++i) trials[i].await_end();
  return started;
}

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

Library Library::of_process() { return Library(dlopen(nullptr, RTLD_LAZY)); }

Library Library::if_loaded(const char* name) {
  return Library(dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD));
}

Library Library::load(const char* name) { return Library(dlopen(name, RTLD_NOW | RTLD_LOCAL)); }

void* Library::address_of(const char* name) const {
  void* const address = handle_ ? dlsym(handle_, name) : nullptr;
  // Or else the program's next dlerror() would report this failure as its own.
  if (!address) dlerror();
  return address;
}

uint64_t libraries_loaded() {
#if defined(__APPLE__)
  return _dyld_image_count();
#else
  uint64_t count = 0;
  const auto read_count = [](dl_phdr_info* info, size_t, void* result) {
    *static_cast<uint64_t*>(result) = info->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read_count, &count);
  return count;
#endif
}

}  // namespace gradkit::os
