// Writing a large result past the cache. Only whole, aligned lines gain from that, so the bytes
// gather in a small buffer first, and the destination may have any alignment.
#pragma once

#include "simd/simd.h"

namespace gradkit::GRADKIT_ISA {

class LineWriter {
 public:
  // `buffer` is aligned to a line, and two lines longer than the most that is written at once.
  void use(std::byte* buffer) { buffer_ = buffer; }

  // Where to put the bytes meant for `destination`. It is cheapest to go on where the last ended.
  std::byte* open(std::byte* destination) {
    if (destination != next_) {
      flush();
      next_ = destination;
      skipped_ = phase();
    }
    return buffer_ + phase();
  }

  void commit(int64_t bytes) {
    std::byte* const line = next_ - phase();
    const std::byte* const buffer = buffer_;
    const int64_t whole = (phase() + bytes) & -kLineBytes;
    next_ += bytes;
    if (whole == 0) return;
    int64_t done = 0;
    if (skipped_ > 0) {
      __builtin_memcpy(line + skipped_, buffer + skipped_, kLineBytes - skipped_);
      skipped_ = 0;
      done = kLineBytes;
    }
    for (; done < whole; done += kLineBytes) {
      unroll<kLineBytes / kVectorBytes>([&](auto i) GRADKIT_INLINE_LAMBDA {
        const int64_t at = done + i * kVectorBytes;
        write_streaming(line + at, read<Bits<float>>(buffer + at));
      });
    }
    if (phase() > 0) __builtin_memcpy(buffer_, buffer + whole, kLineBytes);
  }

  // Writes the unfinished line. finish_streaming() must follow before the task ends.
  void flush() {
    const int64_t pending = phase() - skipped_;
    if (pending > 0) __builtin_memcpy(next_ - pending, buffer_ + skipped_, pending);
    skipped_ = phase();
  }

 private:
  int64_t phase() const { return reinterpret_cast<uintptr_t>(next_) % kLineBytes; }

  // The buffer starts with the line that next_ is in, whose first skipped_ bytes are not ours.
  std::byte* buffer_ = nullptr;
  std::byte* next_ = nullptr;
  int64_t skipped_ = 0;
};

}  // namespace gradkit::GRADKIT_ISA
