// The ways to allocate, fill and copy.
#include "fixtures.h"

CASE(memory, every_policy_and_flag) {
  void* block;
  for (auto allocator : {aclrtMalloc, aclrtMallocAlign32}) {
    for (int policy = 0; policy <= 7; ++policy) {
      for (int flag : {0, 0x100, 0x1000}) {
        OK(allocator(&block, 8, static_cast<aclrtMemMallocPolicy>(policy | flag)));
        OK(aclrtMemset(block, 8, 1, 8));
        OK(aclrtFree(block));
      }
    }
    for (int policy : {-1, 8, 0x108, 0x200}) {
      REFUSED(allocator(&block, 8, static_cast<aclrtMemMallocPolicy>(policy)), kBadParam,
              "policy is");
      CHECK(block == nullptr);
    }
    REFUSED(allocator(nullptr, 8, ACL_MEM_MALLOC_HUGE_FIRST), kBadParam, "devPtr is null");
    REFUSED(allocator(&block, SIZE_MAX - 3, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_BAD_ALLOC,
            "size is");
  }
}

CASE(memory, align32_rounds_the_size_up) {
  for (size_t size : {33, 64}) {
    void* block;
    OK(aclrtMallocAlign32(&block, size, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMemset(block, 64, 0, 64));
    REFUSED(aclrtMemset(block, 65, 0, 65), kBadParam, "block of 64 bytes");
  }
}

CASE(memory, information_follows_the_device_blocks) {
  size_t free, total;
  void *block = allocate(1000), *pinned;
  OK(aclrtMallocHost(&pinned, 50));
  OK(aclrtGetMemInfo(ACL_HBM_MEM, &free, &total));
  CHECK(total > 1 << 26 && free == total - 1000);
  OK(aclrtFree(block));
  OK(aclrtGetMemInfo(ACL_DDR_MEM, &free, &total));
  CHECK(free == total);
  REFUSED(aclrtGetMemInfo(aclrtMemAttr{12}, &free, &total), kBadParam, "attr is 12");
  REFUSED(aclrtGetMemInfo(ACL_HBM_MEM, nullptr, &total), kBadParam, "free is null");
  REFUSED(aclrtGetMemInfo(ACL_HBM_MEM, &free, nullptr), kBadParam, "total is null");
}

CASE(memory, a_queued_fill_waits_its_turn) {
  const aclrtStream stream = new_stream(), destroyed = new_stream();
  OK(aclrtDestroyStream(destroyed));
  void* block = upload(Floats{1, 2, 3});
  Gate gate(stream);
  OK(aclrtMemsetAsync(block, 12, 0, 8, stream));
  OK(aclrtMemsetAsync(nullptr, 0, 0, 0, stream));
  REFUSED(aclrtMemsetAsync(block, 16, 0, 13, stream), kBadParam, "ptr covers bytes 0 to 13");
  REFUSED(aclrtMemsetAsync(block, 11, 0, 12, stream), kBadParam, "maxCount");
  REFUSED(aclrtMemsetAsync(nullptr, 4, 0, 4, stream), kBadParam, "ptr is null");
  REFUSED(aclrtMemsetAsync(block, 12, 0, 12, destroyed), kBadParam, "stream is 0x");
  CHECK(download(block, 3) == Floats({1, 2, 3}));
  gate.open();
  OK(aclrtSynchronizeStream(stream));
  CHECK(download(block, 3) == Floats({0, 0, 3}));
}

CASE(memory, each_kind_of_copy_checks_its_sides) {
  float host = 5, back = 0;
  void *block = allocate(4), *other = allocate(4);
  OK(aclrtMemcpy(block, 4, &host, 4, ACL_MEMCPY_DEFAULT));
  OK(aclrtMemcpy(&back, 4, block, 4, ACL_MEMCPY_DEFAULT));
  CHECK(back == 5);
  for (auto kind : {ACL_MEMCPY_INNER_DEVICE_TO_DEVICE, ACL_MEMCPY_INTER_DEVICE_TO_DEVICE}) {
    OK(aclrtMemset(other, 4, 0, 4));
    OK(aclrtMemcpy(other, 4, block, 4, kind));
    CHECK(download(other, 1)[0] == 5);
    REFUSED(aclrtMemcpy(other, 4, &host, 4, kind), kBadParam, "src", "device memory");
    REFUSED(aclrtMemcpy(&back, 4, block, 4, kind), kBadParam, "dst", "device memory");
  }
  REFUSED(aclrtMemcpy(&back, 4, &host, 4, ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE), kBadParam, "dst",
          "device memory");
}

CASE(memory, a_staged_copy_reads_its_source_at_once) {
  const aclrtStream stream = new_stream();
  void* block = upload(Floats{0, 0});
  Gate gate(stream);
  OK(aclrtMemcpyAsync(block, 8, Floats{1, 2}.data(), 8, ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE, stream));
  OK(aclrtMemcpyAsync(nullptr, 0, nullptr, 0, ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE, stream));
  // Likely to take the source's place.
  const Floats later{3, 4};
  CHECK(download(block, 2) == Floats({0, 0}));
  gate.open();
  OK(aclrtSynchronizeStream(stream));
  CHECK(download(block, 2) == Floats({1, 2}));
}
