// Two vectors' worth of consecutive values, in whatever order of lanes converts fastest. That suits
// work that treats all lanes alike.
#pragma once

#include "simd/shuffle.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

// `destination` must be aligned to a vector if `streaming`.
template <bool streaming>
GRADKIT_INLINE void write_words(std::byte* destination, Bits<float> words) {
  streaming ? write_streaming(destination, words) : write(destination, words);
}

template <class S>
GRADKIT_INLINE void prefetch_pair(const std::byte* source) {
  unroll<ceil_div(2 * sizeof(typename Storage<S>::Raw), kLineBytes)>(
      [&](auto line) GRADKIT_INLINE_LAMBDA { prefetch(source + line * kLineBytes); });
}

template <class S, class V>
GRADKIT_INLINE void load_pair(const std::byte* source, V& first, V& second) {
  if constexpr (__is_same(S, BFloat16)) {
    // The low and the high half of each word make a vector each, so no value changes its lane.
    const auto words = read<Bits<float>>(source);
    first = bit_cast<V>(words << 16);
    second = bit_cast<V>(words & 0xFFFF0000);
  } else {
    first = load<S>(source);
    second = load<S>(source + sizeof(typename Storage<S>::Raw));
  }
}

// For bfloat16 a NaN's low half must be zero, as it is in a widened NaN and in the CPU's default
// one, so that rounding cannot carry out of it.
template <class S, bool streaming, class V>
GRADKIT_INLINE void store_pair(std::byte* destination, V first, V second) {
  if constexpr (__is_same(S, BFloat16)) {
    const auto to_nearest_even = [](V values) GRADKIT_INLINE_LAMBDA {
      return bits_of(values) + 0x7FFF + (bits_of(values) >> 16 & 1);
    };
    write_words<streaming>(destination,
                           to_nearest_even(first) >> 16 | (to_nearest_even(second) & 0xFFFF0000));
  } else if constexpr (__is_same(S, Float16)) {
    write_words<streaming>(destination, concatenate(to_float16(first), to_float16(second)));
  } else {
    write_words<streaming>(destination, bit_cast<Bits<float>>(first));
    write_words<streaming>(destination + kVectorBytes, bit_cast<Bits<float>>(second));
  }
}

}  // namespace gradkit::GRADKIT_ISA
