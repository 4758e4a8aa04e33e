#include "threads/team.h"

#include <thread>

namespace gradkit::threads {

void Patience::pause() {
  // Longer than most waits for a thread that is running, and than most gaps in a loop of calls.
  constexpr int64_t kSpinNs = 50'000;
  // Past this wait, a nap adds under 1% to the call.
  constexpr int64_t kYieldNs = 20'000'000;
  constexpr std::chrono::microseconds kNap{100};

  const int64_t waited = waited_ns();
  if (waited < kSpinNs) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  } else if (waited < kYieldNs) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(kNap);
  }
}

}  // namespace gradkit::threads
