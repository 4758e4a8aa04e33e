// Rounding sums into adjacent items of `out`. A large result is streamed past the cache, which
// saves reading each of its lines before writing it.
#pragma once

#include "ops/unfold/lookahead.h"
#include "simd/shuffle.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

GRADKIT_INLINE int64_t bytes_to_line(const std::byte* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kLineBytes);
}

// `sums` may be read up to the next whole vector.
template <class S>
GRADKIT_INLINE void store_row(const Compute<S>* sums, std::byte* out, int64_t count) {
  using T = Compute<S>;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>)
    store<S>(out + i * kItemBytes<S>, load<T>(sums + i));
  if (i < count) store_first<S>(out + i * kItemBytes<S>, load<T>(sums + i), count - i);
}

// `out` is aligned to a vector, and the sums fill a whole number of them.
template <class S, int count>
GRADKIT_INLINE void stream(std::byte* out, const Vec<Compute<S>> (&sums)[count]) {
  constexpr int kEach = sizeof(Compute<S>) / sizeof(S);
  unroll<count / kEach>([&](auto i) GRADKIT_INLINE_LAMBDA {
    const auto raw = Storage<S>::narrow(sums[i * kEach]);
    if constexpr (kEach == 1) {
      write_streaming(out + i * kVectorBytes, bit_cast<Bits<float>>(raw));
    } else {
      const auto both = join(raw, Storage<S>::narrow(sums[i * kEach + 1]));
      write_streaming(out + i * kVectorBytes, bit_cast<Bits<float>>(both));
    }
  });
}

// As store_row, but streams the whole cache lines.
template <class S>
void stream_row(const Compute<S>* sums, std::byte* out, int64_t count, Lookahead& lookahead) {
  using T = Compute<S>;
  constexpr int64_t kItem = kItemBytes<S>, kLineItems = kLineBytes / kItem;
  // Few enough stores that the fetches between them keep coming.
  constexpr int64_t kBurstItems = 8 * kLineItems;
  const int64_t to_line = bytes_to_line(out);
  int64_t done = to_line % kItem == 0 ? lesser(to_line / kItem, count) : count;
  store_row<S>(sums, out, done);
  while (done + kLineItems <= count) {
    const int64_t burst = lesser(kBurstItems, (count - done) & -kLineItems);
    for (const int64_t end = done + burst; done < end; done += kLineItems) {
      Vec<T> line[kLineItems / kLanes<T>];
      unroll<kLineItems / kLanes<T>>(
          [&](auto i) GRADKIT_INLINE_LAMBDA { line[i] = load<T>(sums + done + i * kLanes<T>); });
      stream<S>(out + done * kItem, line);
    }
    lookahead.after_writing(burst);
  }
  store_row<S>(sums + done, out + done * kItem, count - done);
}

}  // namespace gradkit::GRADKIT_ISA
