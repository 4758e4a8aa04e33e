// Writing a large result past the cache, which saves reading each of its lines first. Only whole,
// aligned lines gain from that. finish_streaming() must follow before a task ends.
#pragma once

#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA {

GRADKIT_INLINE int64_t bytes_to_line(const std::byte* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kLineBytes);
}

// Streams the whole lines from byte `first` to byte `end` of `out`. words_at(byte) gives a vector.
template <class WordsAt>
GRADKIT_INLINE void stream_lines(std::byte* out, int64_t first, int64_t end,
                                 const WordsAt& words_at) {
  for (; first < end; first += kLineBytes) {
    unroll<kLineBytes / kVectorBytes>([&](auto i) GRADKIT_INLINE_LAMBDA {
      const int64_t at = first + i * kVectorBytes;
      write_streaming(out + at, words_at(at));
    });
  }
}

// Rounds `count` values into adjacent items. They may be read up to the next whole vector.
template <class S>
GRADKIT_INLINE void store_row(std::byte* out, const Compute<S>* values, int64_t count) {
  using T = Compute<S>;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>)
    store<S>(out + i * kItemBytes<S>, load<T>(values + i));
  if (i < count) store_first<S>(out + i * kItemBytes<S>, load<T>(values + i), count - i);
}

// As store_row, but streams the whole lines. after_burst(values) follows each `burst_bytes`.
template <class S, int64_t burst_bytes, class AfterBurst>
void stream_row(const Compute<S>* values, std::byte* out, int64_t count,
                const AfterBurst& after_burst) {
  using T = Compute<S>;
  constexpr int64_t kItem = kItemBytes<S>;
  const int64_t to_line = bytes_to_line(out), bytes = count * kItem;
  int64_t done = to_line % kItem == 0 ? lesser(to_line, bytes) : bytes;
  store_row<S>(out, values, done / kItem);
  while (done + kLineBytes <= bytes) {
    const int64_t burst = lesser(burst_bytes, (bytes - done) & -kLineBytes);
    const auto* const from = reinterpret_cast<const std::byte*>(values);
    stream_lines(out, done, done + burst, [&](int64_t at) GRADKIT_INLINE_LAMBDA {
      if constexpr (sizeof(S) == sizeof(T)) {
        return read<Bits<float>>(from + at);
      } else {
        return concatenate(Storage<S>::narrow(load<T>(from + 2 * at)),
                           Storage<S>::narrow(load<T>(from + 2 * at + kVectorBytes)));
      }
    });
    done += burst;
    after_burst(burst / kItem);
  }
  store_row<S>(out + done, values + done / kItem, count - done / kItem);
}

// For a result that is made in pieces, which need not be whole lines: they gather in a small buffer
// first. For values that are already in memory, that copy would make stream_row a third slower.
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

  // Where the bytes that are committed next will go.
  std::byte* destination() const { return next_; }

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
    stream_lines(line, done, whole,
                 [&](int64_t at) GRADKIT_INLINE_LAMBDA { return read<Bits<float>>(buffer + at); });
    if (phase() > 0) __builtin_memcpy(buffer_, buffer + whole, kLineBytes);
  }

  // Writes the unfinished line.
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
