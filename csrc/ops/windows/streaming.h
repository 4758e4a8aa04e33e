// Rounding sums into adjacent items of `out`. A large result is streamed past the cache, which
// saves reading each of its lines before writing it.
#pragma once

#include "ops/windows/lookahead.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA::windows {

// `sums` may be read up to the next whole vector.
template <class S>
GRADKIT_INLINE void store_row(const Compute<S>* sums, std::byte* out, int64_t count) {
  using T = Compute<S>;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>)
    store<S>(out + i * kItemBytes<S>, load<T>(sums + i));
  if (i < count) store_first<S>(out + i * kItemBytes<S>, load<T>(sums + i), count - i);
}

// `out` is aligned to a vector.
template <class S>
GRADKIT_INLINE void stream_vector(const Compute<S>* sums, std::byte* out) {
  using T = Compute<S>;
  const auto raw = Storage<S>::narrow(load<T>(sums));
  if constexpr (sizeof(S) == sizeof(T)) {
    write_streaming(out, bit_cast<Bits<float>>(raw));
  } else {
    write_streaming(out, concatenate(raw, Storage<S>::narrow(load<T>(sums + kLanes<T>))));
  }
}

// As store_row, but streams the whole cache lines.
template <class S>
void stream_row(const Compute<S>* sums, std::byte* out, int64_t count, Lookahead& lookahead) {
  constexpr int64_t kItem = kItemBytes<S>, kLineItems = kLineBytes / kItem;
  // Few enough stores that the fetches between them keep coming.
  constexpr int64_t kBurstItems = 8 * kLineItems;
  const int64_t to_line = bytes_to_line(out);
  int64_t done = to_line % kItem == 0 ? lesser(to_line / kItem, count) : count;
  store_row<S>(sums, out, done);
  while (done + kLineItems <= count) {
    const int64_t burst = lesser(kBurstItems, (count - done) & -kLineItems);
    for (const int64_t end = done + burst; done < end; done += kLineItems) {
      unroll<kLineBytes / kVectorBytes>([&](auto i) GRADKIT_INLINE_LAMBDA {
        stream_vector<S>(sums + done + i * kVectorBytes / kItem,
                         out + done * kItem + i * kVectorBytes);
      });
    }
    lookahead.after_writing(burst);
  }
  store_row<S>(sums + done, out + done * kItem, count - done);
}

}  // namespace gradkit::GRADKIT_ISA::windows
