// Inverse square roots from multiplications alone. They are faster than the divider's root and
// quotient, and unlike the estimate instructions they give every CPU the same bits.
#pragma once

#include "simd/power.h"

namespace gradkit::GRADKIT_ISA {

// Its two factors, so that a caller can fold their product into an FMA.
struct InverseRoot {
  Vec<float> estimate, correction;
};

// For a normal size it is within 3 roundoffs. For 0 and subnormals it is finite, and too small.
template <int n>
GRADKIT_INLINE void inverse_roots(const Vec<float> (&sizes)[n], InverseRoot (&roots)[n]) {
  // Halving a number's bits and taking them from this leaves size * estimate^2 within 3/64 of
  // 51/64.
  constexpr uint32_t kSeed = 0x5F200000;
  constexpr float kMiddle = 51.0f / 64;
  // A Chebyshev fit of 1 / sqrt(kMiddle + u).
  constexpr float kSeries[] = {1.1202241f, -0.7028844f, 0.661538f, -0.69416934f, 0.7623487f};
  Vec<float> u[n], corrections[n];
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
    const auto estimate = bit_cast<Vec<float>>(kSeed - (bits_of(sizes[i]) >> 1));
    roots[i].estimate = estimate;
    u[i] = fma(sizes[i] * estimate, estimate, splat(-kMiddle));
  });
  polynomials(u, kSeries, corrections);
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { roots[i].correction = corrections[i]; });
}

}  // namespace gradkit::GRADKIT_ISA
