// AVX2 with FMA and F16C. portable.h has each primitive's contract.
#pragma once

#include <immintrin.h>

#include "simd/isa/portable.h"

namespace gradkit::avx2 {

inline constexpr Isa kIsa = Isa::kAvx2;
inline constexpr int kRegisters = 16;

using portable::keep_if;
using portable::kSignSize;
using portable::scaled_sign;
using portable::scaled_sign_at_size;
using portable::size_key;

GRADKIT_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return _mm256_fmadd_ps(a, b, c);
}
GRADKIT_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm256_fmadd_pd(a, b, c);
}

GRADKIT_INLINE Vec<float> sqrt(Vec<float> x) { return _mm256_sqrt_ps(x); }
GRADKIT_INLINE Vec<double> sqrt(Vec<double> x) { return _mm256_sqrt_pd(x); }
GRADKIT_INLINE Vec<float> min(Vec<float> a, Vec<float> b) { return _mm256_min_ps(a, b); }
GRADKIT_INLINE Vec<double> min(Vec<double> a, Vec<double> b) { return _mm256_min_pd(a, b); }
GRADKIT_INLINE Vec<float> max(Vec<float> a, Vec<float> b) { return _mm256_max_ps(a, b); }
GRADKIT_INLINE Vec<double> max(Vec<double> a, Vec<double> b) { return _mm256_max_pd(a, b); }

template <class M>
GRADKIT_INLINE bool any(M mask) {
  return _mm256_movemask_ps(bit_cast<__m256>(mask)) != 0;
}

GRADKIT_INLINE unsigned lanes_of(Mask<float> mask) {
  return _mm256_movemask_ps(bit_cast<__m256>(mask));
}
GRADKIT_INLINE unsigned lanes_of(Mask<double> mask) {
  return _mm256_movemask_pd(bit_cast<__m256d>(mask));
}

// The bits of 2.0f, negated as an integer, are the bits of -2.0f: one instruction does it all.
GRADKIT_INLINE Vec<float> scaled_sign(Vec<float> x) {
  return bit_cast<Vec<float>>(
      _mm256_sign_epi32(bit_cast<__m256i>(splat(2.0f)), bit_cast<__m256i>(x)));
}

GRADKIT_INLINE Vec<float> scaled_sign_at_size(Vec<float> x, Vec<float> key) {
  return scaled_sign(keep_if(_mm256_andnot_ps(splat(-0.0f), x) == key, x));
}

GRADKIT_INLINE Vec<float> look_up(const float* table, Bits<float> indices) {
  const auto lanes = bit_cast<__m256i>(indices);
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(read<Vec<float>>(table), lanes),
                          _mm256_permutevar8x32_ps(read<Vec<float>>(table + 8), lanes),
                          bit_cast<Vec<float>>(indices << 28));
}

GRADKIT_INLINE Bits<float> widen_halves(Halves halves) {
  return bit_cast<Bits<float>>(_mm256_cvtepu16_epi32(bit_cast<__m128i>(halves)));
}

GRADKIT_INLINE Halves narrow_to_halves(Bits<float> words) {
  const auto whole = bit_cast<__m256i>(words);
  return bit_cast<Halves>(
      _mm_packus_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1)));
}

GRADKIT_INLINE Vec<float> from_float16(Halves halves) {
  return _mm256_cvtph_ps(bit_cast<__m128i>(halves));
}

GRADKIT_INLINE Halves to_float16(Vec<float> values) {
  return bit_cast<Halves>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

GRADKIT_INLINE Bits<float> read_words(const void* source, int count) {
  const Vec<int32_t> wanted = Vec<int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < count;
  return bit_cast<Bits<float>>(
      _mm256_maskload_epi32(static_cast<const int*>(source), bit_cast<__m256i>(wanted)));
}

GRADKIT_INLINE void write_streaming(void* destination, Bits<float> words) {
  _mm256_stream_si256(static_cast<__m256i*>(destination), bit_cast<__m256i>(words));
}

GRADKIT_INLINE void finish_streaming() { _mm_sfence(); }

}  // namespace gradkit::avx2
