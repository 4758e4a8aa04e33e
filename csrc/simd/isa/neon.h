// 64-bit Arm. portable.h has each primitive's contract.
#pragma once

#include <arm_neon.h>

#include "simd/isa/portable.h"

namespace gradkit::neon {

inline constexpr Isa kIsa = Isa::kNeon;
inline constexpr int kRegisters = 32;

using portable::finish_streaming;
// NEON's own minimum and maximum treat NaN and -0 otherwise than x86's do.
using portable::keep_if;
using portable::kSignSize;
using portable::lanes_of;
using portable::max;
using portable::min;
using portable::narrow_to_halves;
using portable::read_words;
using portable::scaled_sign;
using portable::scaled_sign_at_size;
using portable::size_key;
using portable::widen_halves;
using portable::write_streaming;

GRADKIT_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return vfmaq_f32(c, a, b);
}
GRADKIT_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return vfmaq_f64(c, a, b);
}

GRADKIT_INLINE Vec<float> sqrt(Vec<float> x) { return vsqrtq_f32(x); }
GRADKIT_INLINE Vec<double> sqrt(Vec<double> x) { return vsqrtq_f64(x); }

template <class M>
GRADKIT_INLINE bool any(M mask) {
  return vmaxvq_u32(bit_cast<uint32x4_t>(mask)) != 0;
}

GRADKIT_INLINE Vec<float> look_up(const float* table, Bits<float> indices) {
  const Bits<float> bytes = indices % kTableSize * 0x04040404 + 0x03020100;
  return bit_cast<Vec<float>>(vqtbl4q_u8(vld1q_u8_x4(reinterpret_cast<const uint8_t*>(table)),
                                         bit_cast<uint8x16_t>(bytes)));
}

GRADKIT_INLINE Vec<float> from_float16(Halves halves) {
  return vcvt_f32_f16(bit_cast<float16x4_t>(halves));
}

GRADKIT_INLINE Halves to_float16(Vec<float> values) {
  return bit_cast<Halves>(vcvt_f16_f32(values));
}

}  // namespace gradkit::neon
