// The primitives of the instruction set being compiled for, and what is built directly on them.
#pragma once

#include GRADKIT_ISA_HEADER

namespace gradkit::GRADKIT_ISA {

template <class V>
GRADKIT_INLINE auto bits_of(V x) {
  return bit_cast<Bits<LaneOf<V>>>(x);
}

template <class V>
GRADKIT_INLINE auto sign_bit_of(V x) {
  return bits_of(x) & bits_of(splat<LaneOf<V>>(-0.0));
}

template <class V>
GRADKIT_INLINE V abs(V x) {
  return bit_cast<V>(bits_of(x) & ~bits_of(splat<LaneOf<V>>(-0.0)));
}

// `x`, negated in the lanes where `sign` is negative.
template <class V>
GRADKIT_INLINE V times_sign_of(V x, V sign) {
  return bit_cast<V>(bits_of(x) ^ sign_bit_of(sign));
}

template <class V>
GRADKIT_INLINE V clamp(V x, LaneOf<V> low, LaneOf<V> high) {
  return min(splat(high), max(splat(low), x));  // In this order a NaN passes through.
}

template <class T>
GRADKIT_INLINE Mask<T> first_lanes(int64_t count) {
  Vec<T> lanes;
  unroll<kLanes<T>>([&](auto i) GRADKIT_INLINE_LAMBDA { lanes[+i] = i; });
  return lanes < T(count);
}

// An address to prefetch, which may lie outside the tensor.
GRADKIT_INLINE const void* ahead_of(const void* address, int64_t bytes) {
  return reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + bytes);
}

GRADKIT_INLINE void prefetch(const void* address) { __builtin_prefetch(address); }
// L2 can wait for more lines at once than L1, so this reads a long way ahead faster.
GRADKIT_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

}  // namespace gradkit::GRADKIT_ISA
