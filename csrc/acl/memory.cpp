// Allocating, freeing, filling and copying.
#include <algorithm>
#include <cstring>

#include "acl/blocks.h"
#include "acl/contexts.h"
#include "acl/streams.h"

namespace gradkit::acl {
namespace {

void allocate_on_device(void** pointer, size_t size, aclrtMemMallocPolicy policy) {
  require_pointer(ACL_ERROR_INVALID_PARAM, "devPtr", pointer);
  *pointer = nullptr;
  const int pages = policy & ~(ACL_MEM_TYPE_LOW_BAND_WIDTH | ACL_MEM_TYPE_HIGH_BAND_WIDTH);
  if (pages < ACL_MEM_MALLOC_HUGE_FIRST || pages > ACL_MEM_MALLOC_HUGE1G_ONLY_P2P) {
    fail(ACL_ERROR_INVALID_PARAM, "policy is ", policy,
         "; expected an aclrtMemMallocPolicy: 0 to 7, with or without the flags 0x100 and 0x1000");
  }
  require_current_context(lock_runtime());
  const bool normal =
      pages == ACL_MEM_MALLOC_NORMAL_ONLY || pages == ACL_MEM_MALLOC_NORMAL_ONLY_P2P;
  *pointer = allocate_block(size, BlockKind::kDevice, !normal);
}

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

struct Fill {
  void* destination;
  int32_t value;
  size_t count;
  Bytes written{};

  Footprint footprint() const { return {written.access}; }
  void run() const {
    if (count > 0) std::memset(destination, value, count);
  }
};

Fill check_fill(const Lock& lock, void* ptr, size_t maxCount, int32_t value, size_t count) {
  require_room(count, "maxCount", maxCount);
  if (count == 0) return {ptr, value, count};
  return {ptr, value, count, check_bytes(lock, "ptr", ptr, count, true)};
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

// By their values.
constexpr const char* kCopyKinds[] = {"ACL_MEMCPY_HOST_TO_HOST",
                                      "ACL_MEMCPY_HOST_TO_DEVICE",
                                      "ACL_MEMCPY_DEVICE_TO_HOST",
                                      "ACL_MEMCPY_DEVICE_TO_DEVICE",
                                      "ACL_MEMCPY_DEFAULT",
                                      "ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE",
                                      "ACL_MEMCPY_INNER_DEVICE_TO_DEVICE",
                                      "ACL_MEMCPY_INTER_DEVICE_TO_DEVICE"};

Copy check_copy(const Lock& lock, void* dst, size_t destMax, const void* src, size_t count,
                aclrtMemcpyKind kind) {
  if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_INTER_DEVICE_TO_DEVICE) {
    fail(ACL_ERROR_INVALID_PARAM, "kind is ", kind, "; expected an aclrtMemcpyKind, from 0 to 7");
  }
  require_room(count, "destMax", destMax);
  if (count == 0) return {dst, src, count};
  const auto check_side = [&](const char* name, const void* pointer, bool writes, bool on_device) {
    Bytes bytes = check_bytes(lock, name, pointer, count, writes);
    if (on_device && !bytes.block) {
      fail(ACL_ERROR_INVALID_PARAM, name, " is ", pointer,
           ", which is in no block; expected device memory from aclrtMalloc, as kind is ",
           kCopyKinds[kind]);
    }
    return bytes;
  };
  const bool both =
      kind == ACL_MEMCPY_DEVICE_TO_DEVICE || kind >= ACL_MEMCPY_INNER_DEVICE_TO_DEVICE;
  const bool upload = kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE;
  return {dst, src, count, check_side("dst", dst, true, both || upload),
          check_side("src", src, false, both || kind == ACL_MEMCPY_DEVICE_TO_HOST)};
}

// The source's bytes as they are now, so that the caller may reuse it while the copy is queued.
std::shared_ptr<std::byte[]> stage(Lock& lock, const Copy& copy) {
  // Not cleared, which would take long under the lock.
  const std::shared_ptr<std::byte[]> buffer(new std::byte[copy.count]);
  run_now(lock, {copy.read.access}, [&] { Copy{buffer.get(), copy.source, copy.count}.run(); });
  return buffer;
}

}  // namespace
}  // namespace gradkit::acl

using namespace gradkit::acl;

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  return guarded(__func__, [&] { allocate_on_device(devPtr, size, policy); });
}

aclError aclrtMallocAlign32(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  // A size that would wrap around stays as it is, and is refused.
  const size_t rounded = std::max(size, (size + 31) / 32 * 32);
  return guarded(__func__, [&] { allocate_on_device(devPtr, rounded, policy); });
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

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total) {
  return guarded(__func__, [&] {
    require_pointer(ACL_ERROR_INVALID_PARAM, "free", free);
    require_pointer(ACL_ERROR_INVALID_PARAM, "total", total);
    if (attr < ACL_DDR_MEM || attr > ACL_HBM_MEM_P2P_HUGE1G) {
      fail(ACL_ERROR_INVALID_PARAM, "attr is ", attr, "; expected an aclrtMemAttr, from 0 to 11");
    }
    const DeviceMemory memory = device_memory(lock_runtime());
    *free = memory.free;
    *total = memory.total;
  });
}

aclError aclrtMemset(void* ptr, size_t maxCount, int32_t value, size_t count) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const Fill fill = check_fill(lock, ptr, maxCount, value, count);
    run_now(lock, fill.footprint(), [&] { fill.run(); });
  });
}

aclError aclrtMemsetAsync(void* ptr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream) {
  return guarded(__func__, [&] {
    Lock lock = lock_runtime();
    const auto queue = open_stream(lock, ACL_ERROR_INVALID_PARAM, stream);
    const Fill fill = check_fill(lock, ptr, maxCount, value, count);
    queue->launch(lock, "aclrtMemsetAsync", fill.footprint(),
                  [fill](gradkit::Interrupt*) { fill.run(); });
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
    // First, because staging lets go of the lock.
    const auto staged = kind == ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE
                            ? stage(lock, check_copy(lock, dst, destMax, src, count, kind))
                            : nullptr;
    const auto queue = open_stream(lock, ACL_ERROR_INVALID_PARAM, stream);
    const Copy copy = check_copy(lock, dst, destMax, staged ? staged.get() : src, count, kind);
    queue->launch(lock, "aclrtMemcpyAsync", copy.footprint(),
                  [copy, staged](gradkit::Interrupt*) { copy.run(); });
  });
}
