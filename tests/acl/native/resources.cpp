// Running out of memory, and not leaking it.
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>

#include "fixtures.h"

namespace {

constexpr int64_t kMiB = 1 << 20;

struct Usage {
  int64_t address_space;
  int64_t resident;
};

Usage memory_in_use() {
  if (kThreadSanitizer || kAddressSanitizer) skip("a sanitizer has its own use for memory");
  long pages = 0, resident_pages = 0;
  FILE* file = std::fopen("/proc/self/statm", "r");
  CHECK(file && std::fscanf(file, "%ld %ld", &pages, &resident_pages) == 2);
  std::fclose(file);
  return {pages * sysconf(_SC_PAGESIZE), resident_pages * sysconf(_SC_PAGESIZE)};
}

void allow_only(int64_t more_bytes) {
  rlimit limit;
  CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
  limit.rlim_cur = memory_in_use().address_space + more_bytes;
  CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
}

}  // namespace

CASE(resources, impossible_allocation) {
  for (size_t size : {size_t{1} << 46, size_t{INT64_MAX}, SIZE_MAX - 64, SIZE_MAX}) {
    void* block = &size;
    REFUSED(aclrtMalloc(&block, size, ACL_MEM_MALLOC_HUGE_ONLY), ACL_ERROR_BAD_ALLOC, "size is");
    CHECK(block == nullptr);
    REFUSED(aclrtMallocHost(&block, size), ACL_ERROR_BAD_ALLOC, "aclrtMallocHost: size is");
  }
  CHECK(reinterpret_cast<uintptr_t>(allocate(1)) % 64 == 0);
}

CASE(resources, allocation_under_a_memory_cap) {
  allow_only(100 * kMiB);
  void* block;
  REFUSED(aclrtMalloc(&block, 200 * kMiB, ACL_MEM_MALLOC_NORMAL_ONLY), ACL_ERROR_BAD_ALLOC,
          "size is 209715200");
  // Freed blocks give way to new ones.
  for (int i = 0; i < 10; ++i) OK(aclrtFree(allocate(60 * kMiB)));
}

CASE(resources, no_room_for_a_thread) {
  RowSums sums;
  allow_only(kMiB / 16);
  REFUSED(sums.run(nullptr), ACL_ERROR_BAD_ALLOC, "cannot start a thread");
  allow_only(1024 * kMiB);
  OK(sums.run(nullptr));
  OK(aclrtSynchronizeStream(nullptr));
  CHECK(sums.result() == RowSums::kExpected);
}

CASE(resources, freeing_gives_the_pages_back) {
  const int64_t before = memory_in_use().resident;
  void* block = allocate(32 * kMiB);
  OK(aclrtMemset(block, 32 * kMiB, 1, 32 * kMiB));
  CHECK(memory_in_use().resident > before + 30 * kMiB);
  OK(aclrtFree(block));
  CHECK(memory_in_use().resident < before + 4 * kMiB);
}

CASE(resources, flat_memory_over_100000_calls) {
  const aclrtStream stream = new_stream();
  RowSums sums;
  int64_t warm = memory_in_use().resident;
  for (int call = -2000; call < 100'000; ++call) {
    if (call == 0) warm = memory_in_use().resident;
    const aclrtEvent done = new_event();
    OK(sums.run(stream));
    OK(aclrtRecordEvent(done, stream));
    OK(aclrtSynchronizeStream(stream));
    OK(aclrtDestroyEvent(done));
    OK(aclrtFree(sums.workspace));
    sums.workspace = nullptr;
    sums.plan();
  }
  CHECK(sums.result() == RowSums::kExpected);
  // The least allocation, if each call leaked one, would come to 3 MiB.
  CHECK(memory_in_use().resident - warm < kMiB);
}
