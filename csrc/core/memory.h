#pragma once

#include <cstddef>
#include <cstdint>

namespace gradkit {

// Asks for huge pages under a large, untouched buffer. Faulting it in 4 KiB at a time would cost
// several times the kernel that fills it.
void advise_huge_pages(void* data, int64_t bytes);

// Whether the page at `address` has yet to be faulted in. False where that is not known.
bool is_untouched(const void* address);

// The order in which a CPU reads memory fastest.
enum class Streams {
  kOne,      // address order: Zen 5, by up to a third
  kAbreast,  // a few rows side by side, however short: Emerald Rapids, by up to a half
  kDistant,  // a few streams that share no page: Zen 3, by half as much again as one
};
Streams favoured_streams();

// Scratch for one run. Each thread keeps its last modest buffer, so that repeated calls neither
// allocate nor fault. Refuses with kMemory.
class ScratchBuffer {
 public:
  explicit ScratchBuffer(int64_t bytes);
  ~ScratchBuffer();
  ScratchBuffer(const ScratchBuffer&) = delete;
  ScratchBuffer& operator=(const ScratchBuffer&) = delete;

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  int64_t capacity_ = 0;
};

}  // namespace gradkit
