// Allocating, freeing, filling and copying.
#include <cstring>

#include "acl/blocks.h"
#include "acl/streams.h"

namespace gradkit::acl {
namespace {

void free_block(const char* name, void* pointer, BlockKind kind) {
  if (!pointer) return;
  Lock lock = lock_runtime();
  const BlockPin block = revoke_block(lock, name, pointer, kind);
  wait_for_all_streams(lock);
  lock.unlock();
  release_block(block);
}

void require_room(size_t count, const char* limit_name, size_t limit) {
  if (count <= limit) return;
  fail(ACL_ERROR_INVALID_PARAM, "count is ", count, "; expected at most ", limit_name,
       ", which is ", limit);
}

// A checked run of bytes.
struct Bytes {
  Access access;
  BlockPin block;
};

Bytes check_bytes(const Lock& lock, const char* name, const void* pointer, size_t count,
                  bool writes) {
  require_pointer(ACL_ERROR_INVALID_PARAM, name, pointer);
  BlockPin block = require_range(lock, ACL_ERROR_INVALID_PARAM, name, origin_of(lock, pointer),
                                 address_of(pointer), address_of(pointer) + count, writes);
  const auto first = reinterpret_cast<uintptr_t>(pointer);
  return {{first, first + count, writes}, std::move(block)};
}

struct Copy {
  void* destination;
  const void* source;
  size_t count;
  Bytes written{};
  Bytes read{};

  Footprint footprint() const { return {written.access, read.access}; }
  void run() const {
    if (count > 0) std::memmove(destination, source, count);
  }
};

Copy check_copy(const Lock& lock, void* dst, size_t destMax, const void* src, size_t count,
                aclrtMemcpyKind kind) {
  if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_DEVICE_TO_DEVICE) {
    fail(ACL_ERROR_INVALID_PARAM, "kind is ", kind, "; expected an aclrtMemcpyKind, from 0 to 3");
  }
  require_room(count, "destMax", destMax);
  if (count == 0) return {dst, src, count};
  const auto check_side = [&](const char* name, const void* pointer, bool writes, bool on_device) {
    Bytes bytes = check_bytes(lock, name, pointer, count, writes);
    if (on_device && !bytes.block) {
      fail(ACL_ERROR_INVALID_PARAM, name, " is ", pointer,
           ", which is in no block; expected device memory from aclrtMalloc, as kind is ", kind);
    }
    return bytes;
  };
  const bool both = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  return {dst, src, count, check_side("dst", dst, true, both || kind == ACL_MEMCPY_HOST_TO_DEVICE),
          check_side("src", src, false, both || kind == ACL_MEMCPY_DEVICE_TO_HOST)};
}

}  // namespace
}  // namespace gradkit::acl

using namespace gradkit::acl;

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "devPtr", devPtr);
    *devPtr = nullptr;
    if (policy < ACL_MEM_MALLOC_HUGE_FIRST || policy > ACL_MEM_MALLOC_NORMAL_ONLY) {
      fail(ACL_ERROR_INVALID_PARAM, "policy is ", policy,
           "; expected an aclrtMemMallocPolicy, from 0 to 2");
    }
    *devPtr = allocate_block(size, BlockKind::kDevice, policy != ACL_MEM_MALLOC_NORMAL_ONLY);
  });
}

aclError aclrtFree(void* devPtr) {
  return guarded(__func__, [&] { free_block("devPtr", devPtr, BlockKind::kDevice); });
}

aclError aclrtMallocHost(void** ptr, size_t size) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "ptr", ptr);
    *ptr = nullptr;
    *ptr = allocate_block(size, BlockKind::kHost, true);
  });
}

aclError aclrtFreeHost(void* ptr) {
  return guarded(__func__, [&] { free_block("ptr", ptr, BlockKind::kHost); });
}

aclError aclrtMemset(void* ptr, size_t maxCount, int32_t value, size_t count) {
  return guarded(__func__, [&] {
    require_room(count, "maxCount", maxCount);
    if (count == 0) return;
    Lock lock = lock_runtime();
    const Bytes bytes = check_bytes(lock, "ptr", ptr, count, true);
    run_now(lock, {bytes.access}, [&] { std::memset(ptr, value, count); });
  });
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                     aclrtMemcpyKind kind) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const Copy copy = check_copy(lock, dst, destMax, src, count, kind);
    run_now(lock, copy.footprint(), [&] { copy.run(); });
  });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto queue = open_stream(lock, ACL_ERROR_INVALID_PARAM, stream);
    const Copy copy = check_copy(lock, dst, destMax, src, count, kind);
    queue->launch(lock, "aclrtMemcpyAsync", copy.footprint(),
                  [copy](gradkit::Interrupt*) { copy.run(); });
  });
}
