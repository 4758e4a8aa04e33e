// Runs simd/isa/avx512.h, unchanged, on a CPU with only AVX2. An intrinsic that is not redirected
// here fails to compile.
#pragma once

#include <immintrin.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/test.h>

#include "simd/vector.h"

// SIMDe does each of these as two AVX2 instructions, so its FMA is fused.
#define _mm512_fmadd_pd simde_mm512_fmadd_pd
#define _mm512_fmadd_ps simde_mm512_fmadd_ps
#define _mm512_max_pd simde_mm512_max_pd
#define _mm512_max_ps simde_mm512_max_ps
#define _mm512_min_pd simde_mm512_min_pd
#define _mm512_min_ps simde_mm512_min_ps
#define _mm512_permutexvar_ps simde_mm512_permutexvar_ps
#define _mm512_sqrt_pd simde_mm512_sqrt_pd
#define _mm512_sqrt_ps simde_mm512_sqrt_ps
#define _mm512_test_epi32_mask simde_mm512_test_epi32_mask

// SIMDe 0.7.4 lacks the rest, or has a fixupimm that takes a subnormal for zero. So they are this
// project's reading of the instructions.
#undef _mm512_cvtps_ph
#undef _mm512_fixupimm_pd
#undef _mm512_fixupimm_ps
#define _mm512_cvtepi32_epi16 emulated::cvtepi32_epi16
#define _mm512_cvtepu16_epi32 emulated::cvtepu16_epi32
#define _mm512_cvtph_ps emulated::cvtph_ps
#define _mm512_cvtps_ph(values, rounding) emulated::cvtps_ph<rounding>(values)
#define _mm512_fixupimm_pd(kept, x, table, traps) emulated::fixupimm<double>(x, table)
#define _mm512_fixupimm_ps(kept, x, table, traps) emulated::fixupimm<float>(x, table)
#define _mm512_maskz_loadu_epi32 emulated::maskz_loadu_epi32
#define _mm512_movepi32_mask(words) portable::lanes_of(bit_cast<Mask<float>>(words) < 0)
#define _mm512_movepi64_mask(words) portable::lanes_of(bit_cast<Mask<double>>(words) < 0)
#define _mm512_stream_si512 emulated::stream_si512

namespace gradkit::avx512::emulated {

template <class Half>
struct Pair {
  Half low, high;
};

GRADKIT_INLINE __m256i cvtepi32_epi16(__m512i words) {
  return bit_cast<__m256i>(__builtin_convertvector(bit_cast<Bits<float>>(words), Halves));
}

GRADKIT_INLINE __m512i cvtepu16_epi32(__m256i halves) {
  return bit_cast<__m512i>(__builtin_convertvector(bit_cast<Halves>(halves), Bits<float>));
}

GRADKIT_INLINE __m512 cvtph_ps(__m256i halves) {
  const auto [low, high] = bit_cast<Pair<VectorOf<long long, 16>::Type>>(halves);
  return bit_cast<__m512>(
      Pair<VectorOf<float, 32>::Type>{_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)});
}

template <int rounding>
GRADKIT_INLINE __m256i cvtps_ph(__m512 values) {
  const auto [low, high] = bit_cast<Pair<VectorOf<float, 32>::Type>>(values);
  return _mm256_setr_m128i(_mm256_cvtps_ph(low, rounding), _mm256_cvtps_ph(high, rounding));
}

// Knows only the responses 0, -1 and 1.
template <class T>
[[gnu::noinline]] Vec<T> fixupimm(Vec<T> x, __m512i tables) {
  constexpr T kInfinity = __builtin_inf(), kResponses[] = {0, -1, 1};
  for (int i = 0; i < kLanes<T>; ++i) {
    const int kind = x[i] != x[i]         ? 0
                     : x[i] == 0          ? 2
                     : x[i] == 1          ? 3
                     : x[i] == -kInfinity ? 4
                     : x[i] == kInfinity  ? 5
                     : x[i] < 0           ? 6
                                          : 7;
    const auto response = (bit_cast<Bits<T>>(tables)[i] >> 4 * kind & 15) - 8;
    if (response > 2) __builtin_trap();
    x[i] = kResponses[response];
  }
  return x;
}

[[gnu::noinline]] inline __m512i maskz_loadu_epi32(__mmask16 wanted, const void* source) {
  Bits<float> words{};
  for (int i = 0; i < kLanes<float>; ++i) {
    if (wanted >> i & 1) words[i] = read<uint32_t>(static_cast<const std::byte*>(source) + 4 * i);
  }
  return bit_cast<__m512i>(words);
}

GRADKIT_INLINE void stream_si512(__m512i* destination, __m512i words) {
  // The instruction faults on an address that is not aligned.
  if (reinterpret_cast<uintptr_t>(destination) % kVectorBytes != 0) __builtin_trap();
  write(destination, words);
}

}  // namespace gradkit::avx512::emulated

#include "simd/isa/avx512.h"
