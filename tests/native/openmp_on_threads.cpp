// Takes libgomp's place under ThreadSanitizer, which cannot see that library's barriers and would
// report races that are not there. Starting and joining threads orders memory exactly as a parallel
// region does, so nothing is suppressed. A construct that is missing here fails to link.
#include <omp.h>

#include <thread>
#include <vector>

namespace {

constexpr int kDefaultThreads = 4;

thread_local int thread_index = 0;
thread_local int team_size = 1;

}  // namespace

extern "C" {

int omp_get_max_threads() noexcept { return kDefaultThreads; }
int omp_get_num_threads() noexcept { return team_size; }
int omp_get_thread_num() noexcept { return thread_index; }

void GOMP_parallel(void (*region)(void*), void* data, unsigned threads, unsigned /*flags*/) {
  const int size = threads > 0 ? static_cast<int>(threads) : kDefaultThreads;
  const auto member = [=](int index) {
    thread_index = index;
    team_size = size;
    region(data);
    team_size = 1;
  };
  std::vector<std::jthread> others;
  for (int index = 1; index < size; ++index) others.emplace_back(member, index);
  member(0);
}

}  // extern "C"
