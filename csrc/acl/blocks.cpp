#include "acl/blocks.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>
#include <string>

#include "acl/settings.h"
#include "acl/status.h"
#include "core/kernel.h"
#include "core/memory.h"
#include "os/os.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#endif

namespace gradkit::acl {

// A pointer that strays this far from a block is still known to belong to it.
constexpr size_t kMarginBytes = 256;

struct Block {
  std::byte* data() const { return allocation.get() + kMarginBytes; }
  WideAddress allocation_end() const { return address_of(data()) + size + kMarginBytes; }

  struct Free {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };
  std::unique_ptr<std::byte, Free> allocation;
  size_t size;
  BlockKind kind;
  bool freed = false;
};

namespace {

// A raw pointer has no identity but its address. So the latest freed blocks keep their addresses,
// without their pages, and a stale pointer cannot pass for a newer block.
constexpr size_t kQuarantineBlocks = 256;
constexpr size_t kQuarantineBytes = size_t{1} << 30;

// Live and quarantined blocks, by the start of their allocation.
auto& blocks = *new std::map<WideAddress, BlockPin>;
auto& quarantine = *new std::deque<BlockPin>;
size_t quarantined_bytes = 0;

// The system may promise more, and end the process when it is touched.
const size_t machine_bytes = os::physical_memory_bytes();

const char* allocator_name(BlockKind kind) {
  return kind == BlockKind::kDevice ? "aclrtMalloc" : "aclrtMallocHost";
}

std::string decimal(WideAddress value) {
  if (value < 0) return '-' + decimal(-value);
  return (value >= 10 ? decimal(value / 10) : std::string()) + static_cast<char>('0' + value % 10);
}

BlockPin block_touching(const Lock&, WideAddress first, WideAddress last) {
  auto found = blocks.lower_bound(last);
  if (found == blocks.begin() || (--found)->second->allocation_end() <= first) return nullptr;
  return found->second;
}

void evict_oldest(const Lock&) {
  quarantined_bytes -= quarantine.front()->size;
  blocks.erase(address_of(quarantine.front()->allocation.get()));
  quarantine.pop_front();
}

std::byte* allocate_with_margins(size_t size) {
  if (size > machine_bytes) return nullptr;
  const size_t bytes = round_up(size + 2 * kMarginBytes, size_t{kLineBytes});
  if (void* allocation = std::aligned_alloc(kLineBytes, bytes)) {
    return static_cast<std::byte*>(allocation);
  }
  for (const Lock lock = lock_runtime(); !quarantine.empty();) evict_oldest(lock);
  return static_cast<std::byte*>(std::aligned_alloc(kLineBytes, bytes));
}

bool is_mapped(WideAddress first, WideAddress last) {
  if (first <= 0 || last > INTPTR_MAX) return false;
  return os::is_mapped(reinterpret_cast<void*>(static_cast<uintptr_t>(first)),
                       static_cast<size_t>(last - first));
}

}  // namespace

void* allocate_block(size_t size, BlockKind kind, bool huge_pages) {
  const auto block = std::make_shared<Block>(Block{nullptr, size, kind});
  block->allocation.reset(allocate_with_margins(size));
  if (!block->allocation) {
    fail(strict_mode() ? ACL_ERROR_RT_MEMORY_ALLOCATION : ACL_ERROR_BAD_ALLOC, "size is ", size,
         "; expected a number of bytes that is available");
  }
  ASAN_POISON_MEMORY_REGION(block->allocation.get(), kMarginBytes);
  ASAN_POISON_MEMORY_REGION(block->data() + size, kMarginBytes);
  if (huge_pages) advise_huge_pages(block->data(), static_cast<int64_t>(size));
  const Lock lock = lock_runtime();
  blocks.emplace(address_of(block->allocation.get()), block);
  return block->data();
}

DeviceMemory device_memory(const Lock&) {
  size_t used = 0;
  for (const auto& [address, block] : blocks) {
    if (!block->freed && block->kind == BlockKind::kDevice) used += block->size;
  }
  return {machine_bytes - std::min(used, machine_bytes), machine_bytes};
}

BlockPin revoke_block(const Lock& lock, const char* name, const void* pointer, BlockKind kind) {
  const auto reject = [&](const auto&... what) {
    fail(ACL_ERROR_INVALID_PARAM, name, " is ", pointer, ", which ", what...,
         "; expected a live block from ", allocator_name(kind));
  };
  const BlockPin block = origin_of(lock, pointer).block.lock();
  if (!block) reject("was never allocated or has already been freed");
  if (block->freed) reject("has already been freed");
  if (block->kind != kind) reject("came from ", allocator_name(block->kind));
  if (block->data() != pointer) reject("is not the start of its block");
  block->freed = true;
  return block;
}

std::vector<BlockPin> revoke_device_blocks(const Lock&) {
  std::vector<BlockPin> revoked;
  for (const auto& [address, block] : blocks) {
    if (block->freed || block->kind != BlockKind::kDevice) continue;
    revoked.push_back(block);
    block->freed = true;
  }
  return revoked;
}

void release_block(const BlockPin& block) {
  os::discard_pages(block->data(), block->size);

  const Lock lock = lock_runtime();
  while (quarantine.size() >= kQuarantineBlocks || quarantined_bytes > kQuarantineBytes) {
    evict_oldest(lock);
  }
  quarantine.push_back(block);
  quarantined_bytes += block->size;
}

Origin origin_of(const Lock& lock, const void* pointer) {
  const BlockPin block = block_touching(lock, address_of(pointer), address_of(pointer) + 1);
  return {block != nullptr, block};
}

BlockPin require_live(const Lock&, int status, const char* name, const Origin& origin) {
  BlockPin block = origin.block.lock();
  if (origin.in_block && (!block || block->freed)) {
    fail(status, name, " is in a block that has been freed; expected live memory");
  }
  return block;
}

BlockPin require_range(const Lock& lock, int status, const char* name, const Origin& origin,
                       WideAddress first, WideAddress last, bool writes) {
  BlockPin block = require_live(lock, status, name, origin);
  if (block) {
    const WideAddress start = address_of(block->data());
    if (first < start || last > start + block->size) {
      fail(status, name, " covers bytes ", decimal(first - start), " to ", decimal(last - start),
           " of an ", allocator_name(block->kind), " block of ", block->size,
           " bytes; expected it to stay inside the block");
    }
  } else if ((writes && block_touching(lock, first, last)) || !is_mapped(first, last)) {
    fail(status, name, " covers ", decimal(last - first), " bytes at ",
         reinterpret_cast<void*>(static_cast<uintptr_t>(first)),
         ", which are not all in one piece of memory; expected a live block or a host buffer");
  }
  return block;
}

}  // namespace gradkit::acl
