// The primitives in plain vector code. An instruction set's header takes those it cannot better.
// Every version of a primitive gives the same bits, NaN payloads aside.
// The long ones stay out of line, where unrolled kernels cannot multiply their compile time.
#pragma once

#include "simd/vector.h"

namespace gradkit::GRADKIT_ISA::portable {

[[gnu::noinline]] inline Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  for (int i = 0; i < kLanes<float>; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
}

[[gnu::noinline]] inline Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  for (int i = 0; i < kLanes<double>; ++i) c[i] = __builtin_fma(a[i], b[i], c[i]);
  return c;
}

GRADKIT_INLINE Vec<float> sqrt(Vec<float> x) {
  for (int i = 0; i < kLanes<float>; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

GRADKIT_INLINE Vec<double> sqrt(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = __builtin_sqrt(x[i]);
  return x;
}

// min and max give `b` when either argument is NaN.
template <class V>
GRADKIT_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
GRADKIT_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class M>
GRADKIT_INLINE bool any(M mask) {
  const auto words = bit_cast<Vec<uint64_t>>(mask);
  uint64_t found = 0;
  for (int i = 0; i < kLanes<uint64_t>; ++i) found |= words[i];
  return found != 0;
}

// A bit for each lane, set where `mask` holds.
template <class M>
GRADKIT_INLINE unsigned lanes_of(M mask) {
  unsigned lanes = 0;
  for (unsigned i = 0; i < sizeof(M) / sizeof(mask[0]); ++i) lanes |= (mask[i] & 1u) << i;
  return lanes;
}

// `x` where `mask` holds, and +0 elsewhere. The mask's lanes may be narrower than x's.
template <class V, class M>
GRADKIT_INLINE V keep_if(M mask, V x) {
  return bit_cast<V>(bit_cast<M>(x) & mask);
}

// The size of a sign is the power of two that an instruction set makes fastest. Callers divide
// the other factor by it.
inline constexpr int kSignSize = 2;

// kSignSize, its negative or +0, by the sign of `x`, which must be neither -0 nor NaN.
template <class V>
GRADKIT_INLINE V scaled_sign(V x) {
  using T = LaneOf<V>;
  const Bits<T> sign = bit_cast<Bits<T>>(x) & bit_cast<Bits<T>>(splat<T>(-0.0));
  return keep_if(x != 0, bit_cast<V>(sign | bit_cast<Bits<T>>(splat<T>(kSignSize))));
}

// A size in the form that scaled_sign_at_size takes.
template <class V>
GRADKIT_INLINE V size_key(V size) {
  return size;
}

// scaled_sign(x) where x's magnitude is the key's size, and +0 elsewhere. For a size that is not
// positive it is any finite number.
template <class V>
GRADKIT_INLINE V scaled_sign_at_size(V x, V key) {
  using T = LaneOf<V>;
  const Bits<T> sign = bit_cast<Bits<T>>(x) & bit_cast<Bits<T>>(splat<T>(-0.0));
  return keep_if(bit_cast<V>(bit_cast<Bits<T>>(x) ^ sign) == key,
                 bit_cast<V>(sign | bit_cast<Bits<T>>(splat<T>(kSignSize))));
}

// table[index % kTableSize] in each lane.
[[gnu::noinline]] inline Vec<float> look_up(const float* table, Bits<float> indices) {
  Vec<float> entries{};
  for (int i = 0; i < kLanes<float>; ++i) entries[i] = table[indices[i] % kTableSize];
  return entries;
}

GRADKIT_INLINE Bits<float> widen_halves(Halves halves) {
  return __builtin_convertvector(halves, Bits<float>);
}

// Each lane must be below 65536.
GRADKIT_INLINE Halves narrow_to_halves(Bits<float> words) {
  return __builtin_convertvector(words, Halves);
}

[[gnu::noinline]] inline Vec<float> from_float16(Halves halves) {
  const Bits<float> bits = widen_halves(halves);
  const Bits<float> shifted = (bits & 0x7FFF) << 13;
  // Multiplying moves the exponent bias from 15 to 127, and normalises a subnormal.
  const auto finite = bit_cast<Bits<float>>(bit_cast<Vec<float>>(shifted) * 0x1p112f);
  const Bits<float> size = (bits & 0x7C00) == 0x7C00 ? shifted | 0x7F800000 : finite;
  return bit_cast<Vec<float>>(size | (bits & 0x8000) << 16);
}

[[gnu::noinline]] inline Halves to_float16(Vec<float> values) {
  const auto bits = bit_cast<Bits<float>>(values);
  const Bits<float> size = bits & 0x7FFFFFFF;
  const Bits<float> normal = (size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  // Beside 0.5 a float's last place is 2^-24, which is float16's smallest step.
  const auto subnormal = bit_cast<Bits<float>>(bit_cast<Vec<float>>(size) + 0.5f) - (126u << 23);
  const Bits<float> special = size > 0x7F800000 ? splat(0x7E00u) : splat(0x7C00u);
  const Bits<float> rounded = size >= 143u << 23 ? special : size < 113u << 23 ? subnormal : normal;
  return narrow_to_halves(rounded | (bits >> 16 & 0x8000));
}

// The first `count` 32-bit words at `source`, then zeros. Touches nothing beyond them.
[[gnu::noinline]] inline Bits<float> read_words(const void* source, int count) {
  Bits<float> words{};
  unroll<kLanes<float>>([&](auto i) GRADKIT_INLINE_LAMBDA {
    if (i < count) words[+i] = read<uint32_t>(static_cast<const std::byte*>(source) + 4 * i);
  });
  return words;
}

// Writes a whole vector to an aligned address, past the cache where the CPU can.
GRADKIT_INLINE void write_streaming(void* destination, Bits<float> words) {
  write(destination, words);
}

// Must follow a thread's streaming writes before another thread reads them.
GRADKIT_INLINE void finish_streaming() {}

}  // namespace gradkit::GRADKIT_ISA::portable
