// |x|^y in float32, for one small y and many x. With x = m * 2^e, m^y is a polynomial fitted to y,
// and 2^(e y) comes from two tables, one for each half of e's bits. That is under half the work of
// a logarithm and an exponential.
#pragma once

#include "simd/power.h"

namespace gradkit::GRADKIT_ISA {

// rest * half * half, which may lie far outside float32's range. `rest` is from 1 to 2^(16 |y|).
// `half` is 0 below the normal range, and stays finite above it.
struct PowerFactors {
  Vec<float> rest, half;
};

class FixedPower {
 public:
  FixedPower() = default;

  // y is from -1 to 4.
  explicit FixedPower(double y) {
    // For a negative y the low half is counted from its far end, which keeps `rest` above 1.
    const double low_origin = y < 0 ? kTableSize : 0;
    double logs[2 * kTableSize + kTerms], powers[2 * kTableSize + kTerms];
    for (int i = 0; i < kTableSize; ++i) {
      logs[i] = i - low_origin;
      logs[kTableSize + i] = (kTableSize * i + low_origin - Format<float>::kBias) / 2;
    }
    for (int i = 0; i < kTerms; i += kLanes<double>)
      write(logs + 2 * kTableSize + i, log2_of(read<Vec<double>>(kNodes + i) + kMiddle));
    for (int i = 0; i < 2 * kTableSize + kTerms; i += kLanes<double>)
      write(powers + i, exp2_of(y, read<Vec<double>>(logs + i)));
    for (int i = 0; i < kTableSize; ++i) {
      const double half = lesser<double>(powers[kTableSize + i], Format<float>::kLargest);
      lows_[i] = float(powers[i]);
      halves_[i] = half < Format<float>::kSmallestNormal ? 0 : float(half);
    }
    interpolate(powers + 2 * kTableSize);
    half_of_drop_ = float(exp2_of(y, splat(-kLiftBits / 2.0))[0]);
  }

  // 0, infinity and NaN give finite nonsense, and so do subnormals unless they are asked for.
  // Asking changes no other lane's bits.
  template <bool with_subnormals, int n>
  GRADKIT_INLINE void raise(const Vec<float> (&x)[n], PowerFactors (&powers)[n]) const {
    using V = Vec<float>;
    constexpr int kShift = Format<float>::kFractionBits;
    V offsets[n], series[n];
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      const auto subnormal = abs(x[i]) < Format<float>::kSmallestNormal;
      Bits<float> bits = bits_of(x[i]);
      if constexpr (with_subnormals) bits = bits_of(subnormal ? x[i] * (1 << kLiftBits) : x[i]);
      const V half = look_up(halves_, bits >> (kShift + __builtin_ctz(kTableSize)));
      powers[i] = {look_up(lows_, bits >> kShift), half};
      if constexpr (with_subnormals) powers[i].half = subnormal ? half * half_of_drop_ : half;
      offsets[i] = bit_cast<V>((bits & ((1u << kShift) - 1)) | bits_of(splat(1.0f))) - kMiddle;
    });
    polynomials(offsets, series_, series);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { powers[i].rest *= series[i]; });
  }

 private:
  // The polynomial is in m - kMiddle, and meets m^y at these Chebyshev nodes. A power is within
  // 5 roundoffs for y >= 0, and 56 at y = -1, where cdist's bound has grown far more.
  static constexpr int kTerms = 8;
  static constexpr float kMiddle = 1.5f;
  static constexpr double kNodes[kTerms] = {-0.490393, -0.415735, -0.277785, -0.097545,
                                            0.097545,  0.277785,  0.415735,  0.490393};
  // A subnormal times 2 to this power is normal.
  static constexpr int kLiftBits = 24;

  // The C library's logarithm and exponential would give other bits on other systems.
  static Vec<double> log2_of(Vec<double> x) {
    const auto log = log2_of_magnitude(x);
    return log.whole + log.fraction;
  }
  static Vec<double> exp2_of(double scale, Vec<double> x) {
    const Log2<Vec<double>> logs[] = {{x, Vec<double>{}}};
    Vec<double> powers[1];
    exp2_of_products(scale, logs, powers);
    return powers[0];
  }

  // Newton's divided differences of the values at the nodes, and then his form multiplied out.
  void interpolate(double* values) {
    for (int order = 1; order < kTerms; ++order) {
      for (int i = kTerms - 1; i >= order; --i)
        values[i] = (values[i] - values[i - 1]) / (kNodes[i] - kNodes[i - order]);
    }
    for (int node = kTerms - 2; node >= 0; --node) {
      for (int i = node; i < kTerms - 1; ++i) values[i] -= kNodes[node] * values[i + 1];
    }
    for (int i = 0; i < kTerms; ++i) series_[i] = float(values[i]);
  }

  alignas(kLineBytes) float lows_[kTableSize] = {}, halves_[kTableSize] = {};
  float series_[kTerms] = {};
  float half_of_drop_ = 0;
};

}  // namespace gradkit::GRADKIT_ISA
