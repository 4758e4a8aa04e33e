// The blocks from aclrtMalloc and aclrtMallocHost, and the check that a range of bytes may be used.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "acl/lock.h"

namespace gradkit::acl {

enum class BlockKind { kDevice, kHost };

struct Block;

// Keeps a block's bytes addressable, even once it has been freed.
using BlockPin = std::shared_ptr<Block>;

// Where a pointer led when it was given. It stays true when the address is reused.
struct Origin {
  // If not, this is the caller's own memory, whose bounds are unknown.
  bool in_block = false;
  std::weak_ptr<Block> block;
};

// Wide enough for any address plus any offset.
using WideAddress = __int128;

inline WideAddress address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

void* allocate_block(size_t size, BlockKind kind, bool huge_pages);

struct DeviceMemory {
  size_t free;
  size_t total;
};
DeviceMemory device_memory(const Lock& lock);

// Freeing takes two steps, with a wait for queued work in between. After the first, the block is
// refused everywhere. The second, made without the lock, gives its memory back.
BlockPin revoke_block(const Lock& lock, const char* name, const void* pointer, BlockKind kind);
std::vector<BlockPin> revoke_device_blocks(const Lock& lock);
void release_block(const BlockPin& block);

Origin origin_of(const Lock& lock, const void* pointer);

// Fails with `status` if the block has been freed. Null for the caller's own memory.
BlockPin require_live(const Lock& lock, int status, const char* name, const Origin& origin);

// Also fails unless the bytes [first, last) are inside the block. The caller's own memory has to
// be mapped, and clear of every block if it is written.
BlockPin require_range(const Lock& lock, int status, const char* name, const Origin& origin,
                       WideAddress first, WideAddress last, bool writes);

}  // namespace gradkit::acl
