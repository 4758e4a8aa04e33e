// x^y as 2^(y log2 x), accurate over the whole range of x.
//
// A power is a chain of some 45 dependent instructions, too long for a CPU to overlap with the
// next. So these functions take several vectors, and go through them a few instructions at a time.
#pragma once

#include "simd/exp_log.h"

namespace gradkit::GRADKIT_ISA {

// A base-2 logarithm in two parts, because one number cannot hold a large one closely enough.
template <class V>
struct Log2 {
  V whole;
  V fraction;  // from -0.5 to 0.5
};

template <class V, int n, class T, int count>
GRADKIT_INLINE void polynomials(const V (&x)[n], const T (&coefficients)[count], V (&sum)[n]) {
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { sum[i] = splat(coefficients[count - 1]); });
  unroll<(count - 1) * n>([&](auto i) GRADKIT_INLINE_LAMBDA {
    sum[i % n] = fma(sum[i % n], x[i % n], splat(coefficients[count - 2 - i / n]));
  });
}

// The logarithm of each magnitude. 0, infinity and NaN give finite nonsense, and so do subnormals
// unless they are asked for.
template <bool with_subnormals = true, class V, int n>
GRADKIT_INLINE void log2_of_magnitudes(const V (&x)[n], Log2<V> (&logs)[n]) {
  using T = LaneOf<V>;
  using Unsigned = typename Format<T>::Unsigned;
  constexpr int kShift = Format<T>::kFractionBits;
  constexpr Unsigned kExponentOne = Unsigned{1} << kShift;
  constexpr Unsigned kRootHalf = bit_cast<Unsigned>(T(0.7071067811865476));
  // A whole number below kBig, placed in kBig's low bits, is added to it.
  constexpr T kBig = T(kExponentOne);
  V s[n], squares[n], series[n];
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
    V size = abs(x[i]);
    const auto subnormal = size < Format<T>::kSmallestNormal;
    if constexpr (with_subnormals) size = fma(keep_if(subnormal, size), splat(kBig - 1), size);
    // The offset makes the exponent step at sqrt(1/2), so that the mantissa is centred on 1.
    const Bits<T> bits = bits_of(size) + (bit_cast<Unsigned>(T(1)) - kRootHalf);
    const V exponent = bit_cast<V>(bits >> kShift | bit_cast<Unsigned>(kBig));
    const V mantissa = bit_cast<V>((bits & (kExponentOne - 1)) + kRootHalf);
    logs[i].whole = exponent - (kBig + Format<T>::kBias);
    if constexpr (with_subnormals) logs[i].whole -= keep_if(subnormal, splat<T>(kShift));
    s[i] = (mantissa - 1) / (mantissa + 1);
  });
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { squares[i] = s[i] * s[i]; });
  polynomials(squares, Series<T>::kLog2, series);
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { logs[i].fraction = s[i] * series[i]; });
}

template <class V>
GRADKIT_INLINE Log2<V> log2_of_magnitude(V x) {
  const V values[] = {x};
  Log2<V> logs[1];
  log2_of_magnitudes(values, logs);
  return logs[0];
}

// 2^(scale * log) for each. It is 0 below the normal range, and stays finite above it, so that a
// product with 0 is 0.
template <class V, int n>
GRADKIT_INLINE void exp2_of_products(LaneOf<V> scale, const Log2<V> (&logs)[n], V (&powers)[n]) {
  using T = LaneOf<V>;
  V rounded[n], f[n], series[n];
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
    const V estimate = (logs[i].whole + logs[i].fraction) * scale;
    rounded[i] = clamp(estimate, -Format<T>::kBias, Format<T>::kBias - 1) + kExponentRounder<T>;
  });
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
    const V whole_part = fma(splat(scale), logs[i].whole, kExponentRounder<T> - rounded[i]);
    f[i] = clamp(fma(splat(scale), logs[i].fraction, whole_part), -1, 1);
  });
  polynomials(f, Series<T>::kExp2, series);
  unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
    powers[i] = fma(series[i], f[i], splat<T>(1)) * power_of_two(rounded[i]);
  });
}

}  // namespace gradkit::GRADKIT_ISA
