#pragma once

#include <cstddef>
#include <cstdint>

namespace gradkit {

// Asks for huge pages under a large, untouched buffer. Faulting it in 4 KiB at a time would cost
// several times the kernel that fills it.
void advise_huge_pages(void* data, int64_t bytes);

// Whether the page at `address` has yet to be faulted in. False where that is not known.
bool is_untouched(const void* address);

// Whether this CPU reads memory fastest in address order. Zen 5 does, by up to a third. Zen 3 gives
// four distant streams half as much again as one.
bool favours_one_stream();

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
