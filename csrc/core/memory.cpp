#include "core/memory.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <cstdlib>
#include <utility>

#include "core/refusal.h"
#include "os/os.h"

namespace gradkit {
namespace {

// The least size that surely holds one whole 2 MiB page.
constexpr int64_t kHugePageWorthBytes = int64_t{4} << 20;
constexpr int64_t kKeptScratchBytes = int64_t{16} << 20;

struct KeptScratch {
  std::byte* data = nullptr;
  int64_t capacity = 0;
  ~KeptScratch() { std::free(data); }
};
thread_local KeptScratch kept;

}  // namespace

void advise_huge_pages(void* data, int64_t bytes) {
  if (bytes >= kHugePageWorthBytes) os::prefer_huge_pages(data, static_cast<size_t>(bytes));
}

bool is_untouched(const void* address) { return os::is_untouched(address); }

Streams favoured_streams() {
#if defined(__x86_64__)
  static const Streams favoured = [] {
    if (__builtin_cpu_is("intel")) return Streams::kAbreast;
    unsigned version = 0, unused;
    __get_cpuid(1, &version, &unused, &unused, &unused);
    const unsigned family = (version >> 8 & 0xF) + (version >> 20 & 0xFF);
    const bool is_zen5_or_later = __builtin_cpu_is("amd") && family >= 0x1A;
    return is_zen5_or_later ? Streams::kOne : Streams::kDistant;
  }();
  return favoured;
#else
  return Streams::kDistant;
#endif
}

ScratchBuffer::ScratchBuffer(int64_t bytes) {
  if (bytes == 0) return;
  // The buffer leaves `kept` while in use: a signal handler may start another call on this thread.
  if (kept.capacity >= bytes) {
    data_ = std::exchange(kept.data, nullptr);
    capacity_ = std::exchange(kept.capacity, 0);
    return;
  }
  data_ = static_cast<std::byte*>(std::malloc(static_cast<size_t>(bytes)));
  if (!data_) refuse(Reason::kMemory, "cannot allocate ", bytes, " bytes of scratch");
  capacity_ = bytes;
  if (bytes > kKeptScratchBytes) advise_huge_pages(data_, bytes);
}

ScratchBuffer::~ScratchBuffer() {
  if (capacity_ <= kKeptScratchBytes && capacity_ > kept.capacity) {
    std::swap(data_, kept.data);
    kept.capacity = capacity_;
  }
  std::free(data_);
}

}  // namespace gradkit
