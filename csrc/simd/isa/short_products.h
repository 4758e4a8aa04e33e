// Products of 16-bit integers, twice as many to an instruction as of float32.
#pragma once

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "simd/simd.h"

namespace gradkit::GRADKIT_ISA {

// Each lane of `a` and `b` holds two signed halves. Gives the sum of their two products.
GRADKIT_INLINE Vec<int32_t> short_products(Vec<int32_t> a, Vec<int32_t> b) {
#if GRADKIT_VECTOR_BYTES == 64 && defined(__AVX512BW__)
  return bit_cast<Vec<int32_t>>(_mm512_madd_epi16(bit_cast<__m512i>(a), bit_cast<__m512i>(b)));
#elif GRADKIT_VECTOR_BYTES == 32
  return bit_cast<Vec<int32_t>>(_mm256_madd_epi16(bit_cast<__m256i>(a), bit_cast<__m256i>(b)));
#elif defined(__aarch64__)
  const auto first = bit_cast<int16x8_t>(a), second = bit_cast<int16x8_t>(b);
  return vpaddq_s32(vmull_s16(vget_low_s16(first), vget_low_s16(second)),
                    vmull_high_s16(first, second));
#else
  return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

// Unless each sum is pinned as it is made, GCC forms all the products first, and spills them.
GRADKIT_INLINE void in_register([[maybe_unused]] Vec<int32_t>& sum) {
#if GRADKIT_VECTOR_BYTES == 32
  asm("" : "+x"(sum));
#endif
}

}  // namespace gradkit::GRADKIT_ISA
