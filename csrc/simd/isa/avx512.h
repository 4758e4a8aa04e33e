// AVX-512 F, BW, DQ and VL. portable.h has each primitive's contract.
#pragma once

// GCC 12's own intrinsics pass an undefined vector where no mask is given, and then warn of it.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "simd/isa/portable.h"

namespace gradkit::avx512 {

inline constexpr Isa kIsa = Isa::kAvx512;
inline constexpr int kRegisters = 32;

GRADKIT_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return _mm512_fmadd_ps(a, b, c);
}
GRADKIT_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm512_fmadd_pd(a, b, c);
}

GRADKIT_INLINE Vec<float> sqrt(Vec<float> x) { return _mm512_sqrt_ps(x); }
GRADKIT_INLINE Vec<double> sqrt(Vec<double> x) { return _mm512_sqrt_pd(x); }
GRADKIT_INLINE Vec<float> min(Vec<float> a, Vec<float> b) { return _mm512_min_ps(a, b); }
GRADKIT_INLINE Vec<double> min(Vec<double> a, Vec<double> b) { return _mm512_min_pd(a, b); }
GRADKIT_INLINE Vec<float> max(Vec<float> a, Vec<float> b) { return _mm512_max_ps(a, b); }
GRADKIT_INLINE Vec<double> max(Vec<double> a, Vec<double> b) { return _mm512_max_pd(a, b); }

template <class M>
GRADKIT_INLINE bool any(M mask) {
  const auto words = bit_cast<__m512i>(mask);
  return _mm512_test_epi32_mask(words, words) != 0;
}

GRADKIT_INLINE unsigned lanes_of(Mask<float> mask) {
  return _mm512_movepi32_mask(bit_cast<__m512i>(mask));
}
GRADKIT_INLINE unsigned lanes_of(Mask<double> mask) {
  return _mm512_movepi64_mask(bit_cast<__m512i>(mask));
}

// As a selection, it becomes a mask on the instruction that makes `x`.
template <class V, class M>
GRADKIT_INLINE V keep_if(M mask, V x) {
  if constexpr (sizeof(mask[0]) == sizeof(x[0])) {
    return mask ? x : V{};
  } else {
    return portable::keep_if(mask, x);
  }
}

// Replaces each lane by a constant for its class. The table has a hexadecimal digit for each class,
// and from the highest they are: positive, negative, +infinity, -infinity, 1, zero, and two kinds
// of NaN. The digits 8, 9 and A stand for 0, -1 and 1.
GRADKIT_INLINE Vec<float> by_class(Vec<float> x, uint32_t table) {
  return _mm512_fixupimm_ps(x, x, bit_cast<__m512i>(splat(table)), 0);
}
GRADKIT_INLINE Vec<double> by_class(Vec<double> x, uint32_t table) {
  return _mm512_fixupimm_pd(x, x, bit_cast<__m512i>(splat<uint64_t>(table)), 0);
}

inline constexpr int kSignSize = 1;

template <class V>
GRADKIT_INLINE V scaled_sign(V x) {
  return by_class(x, 0xA9A9A888);
}

template <class V>
GRADKIT_INLINE V flip_bits(V x, V flips) {
  return bit_cast<V>(bit_cast<Bits<LaneOf<V>>>(x) ^ bit_cast<Bits<LaneOf<V>>>(flips));
}

// The key's bits turn a value of its size, and no other, into an infinity.
template <class V>
GRADKIT_INLINE V size_key(V size) {
  return flip_bits(size, splat<LaneOf<V>>(__builtin_inf()));
}

template <class V>
GRADKIT_INLINE V scaled_sign_at_size(V x, V key) {
  return by_class(flip_bits(x, key), 0x88A98888);
}

GRADKIT_INLINE Vec<float> look_up(const float* table, Bits<float> indices) {
  return _mm512_permutexvar_ps(bit_cast<__m512i>(indices), read<Vec<float>>(table));
}

GRADKIT_INLINE Bits<float> widen_halves(Halves halves) {
  return bit_cast<Bits<float>>(_mm512_cvtepu16_epi32(bit_cast<__m256i>(halves)));
}

GRADKIT_INLINE Halves narrow_to_halves(Bits<float> words) {
  return bit_cast<Halves>(_mm512_cvtepi32_epi16(bit_cast<__m512i>(words)));
}

GRADKIT_INLINE Vec<float> from_float16(Halves halves) {
  return _mm512_cvtph_ps(bit_cast<__m256i>(halves));
}

GRADKIT_INLINE Halves to_float16(Vec<float> values) {
  return bit_cast<Halves>(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

GRADKIT_INLINE Bits<float> read_words(const void* source, int count) {
  const auto wanted = static_cast<__mmask16>((1u << lesser(greater(count, 0), 16)) - 1);
  return bit_cast<Bits<float>>(_mm512_maskz_loadu_epi32(wanted, source));
}

GRADKIT_INLINE void write_streaming(void* destination, Bits<float> words) {
  _mm512_stream_si512(static_cast<__m512i*>(destination), bit_cast<__m512i>(words));
}

GRADKIT_INLINE void finish_streaming() { _mm_sfence(); }

}  // namespace gradkit::avx512
