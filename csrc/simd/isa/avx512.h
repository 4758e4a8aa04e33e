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

// AVX2's sign instruction has no 512-bit form.
using portable::twice_sign;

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
