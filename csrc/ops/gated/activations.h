// The activations. Each is a * weight(a), where the weight rises from 0 to 1, and is an object
// whose at(a) gives that weight and the activation's slope.
#pragma once

#include "simd/exp_log.h"

namespace gradkit::GRADKIT_ISA::gated {

template <class V>
struct Activated {
  V weight;
  V slope;
};

// A weight far below 1 is about e^z, so an error in z is its relative error. Rounding z costs
// float32 at most 4 * 88 roundoffs, which the bound allows. float64's z reaches 709.
template <class V>
inline constexpr bool kKeepsExponentError = sizeof(LaneOf<V>) == 8;

// For the weight sigmoid(z + z_error), where `rate` is a * dz/da and is finite.
template <class V>
GRADKIT_INLINE Activated<V> logistic(V z, V z_error, V rate) {
  V s = sigmoid(z);
  if constexpr (kKeepsExponentError<V>) s = fma(s, z_error * (1 - s), s);
  return {s, s * fma(rate, 1 - s, splat<LaneOf<V>>(1))};
}

struct ScaledSilu {
  double alpha;

  template <class V>
  GRADKIT_INLINE Activated<V> at(V a) const {
    using T = LaneOf<V>;
    constexpr T kSaturated = 1000;
    const V product = a * T(alpha), z = clamp(product, -kSaturated, kSaturated);
    return logistic(z, keep_if(z == product, fma(a, splat(T(alpha)), -product)), z);
  }
};

// Beyond this both kinds of GELU have a weight of exactly 0 or 1.
inline constexpr int kGeluSaturates = 38;

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel below zero.
struct GeluTanh {
  // 2u = kLinear * a + kCubic * a^3. The heads have so few bits that they multiply exactly.
  static constexpr double kLinearHead = 104580.0 / 65536, kLinearRest = 4.96144948071176e-06;
  static constexpr double kCubicHead = 4676.0 / 65536, kCubicRest = 4.718616350248776e-06;
  static constexpr double kLinear = kLinearHead + kLinearRest, kCubic = kCubicHead + kCubicRest;

  template <class V>
  GRADKIT_INLINE Activated<V> at(V a) const {
    using T = LaneOf<V>;
    a = clamp(a, -kGeluSaturates, kGeluSaturates);
    const V square = a * a;
    const V rate = a * fma(square, splat(T(3 * kCubic)), splat(T(kLinear)));
    if constexpr (kKeepsExponentError<V>) {
      constexpr T kTo128ths = 0x1.8p45;
      const V head = a + kTo128ths - kTo128ths;
      const V exact = head * (kLinearHead + kCubicHead * head * head);
      const V rest = a * (kLinearRest + kCubicRest * square) +
                     (a - head) * (kLinearHead + kCubicHead * (square + head * (a + head)));
      const V z = exact + rest;
      return logistic(z, exact - z + rest, rate);
    } else {
      return logistic(a * fma(square, splat(T(kCubic)), splat(T(kLinear))), V{}, rate);
    }
  }
};

// The normal distribution's tail beyond t is e^(-t^2 / 2) / (t + 4) times a function of
// (t - 4) / (t + 4) that hardly bends. These Chebyshev fits of it are within 20 and 7 roundoffs,
// up to where the tail underflows.
template <class T>
struct NormalTail;

template <>
struct NormalTail<float> {
  static constexpr float kFit[] = {0.755285447f,  -0.607893641f,   0.387118329f, -0.186583831f,
                                   0.0605514392f, -0.00715773369f, -0.00375614f, 0.000834791365f};
};

template <>
struct NormalTail<double> {
  static constexpr double kFit[] = {
      0.7552851304157513,      -0.6078966419718882,     0.387137400742272,
      -0.18652185796002202,    0.06039657488836581,     -0.00754018895684605,
      -0.003479692321599045,   0.0016308183370868795,   0.0001333438861418871,
      -0.00023109414385156482, -1.9059059623522629e-06, 3.51416471725314e-05,
      7.084704321866664e-07,   -5.913169089167407e-06,  -6.112164433708115e-07,
      1.0121713470619564e-06,  2.449842671686513e-07,   -1.4877065412615565e-07,
      -6.136148269405478e-08,  1.300545203891007e-08,   7.606964852614954e-09};
};

struct Gelu {
  template <class V>
  GRADKIT_INLINE Activated<V> at(V a) const {
    using T = LaneOf<V>;
    constexpr T kDensityAtZero = T(0.3989422804014327);
    a = clamp(a, -kGeluSaturates, kGeluSaturates);
    const V decay = gaussian(a), scale = 1 / (abs(a) + 4);
    const V fit = polynomial(fma(scale, splat<T>(-8), splat<T>(1)), NormalTail<T>::kFit);
    const V tail = fit * scale * decay, weight = a < 0 ? tail : 1 - tail;
    return {weight, fma(a * kDensityAtZero, decay, weight)};
  }

  // e^(-a^2 / 2), and exactly 0 where that is below the normal range.
  template <class V>
  GRADKIT_INLINE static V gaussian(V a) {
    using T = LaneOf<V>;
    constexpr T kRate = T(-1.4426950408889634) / 2;
    const V square = a * a, bounded = min(splat(-T(Format<T>::kBias) / kRate), square);
    const V rounded = fma(bounded, splat(kRate), splat(kExponentRounder<T>));
    V f = fma(bounded, splat(kRate), kExponentRounder<T> - rounded);
    if constexpr (kKeepsExponentError<V>) {
      constexpr T kRateRest = -2.0355273740931033e-17 / 2;
      f += fma(a, a, -square) * kRate + bounded * kRateRest;
    }
    return exp2_near_zero(f) * power_of_two(rounded);
  }
};

}  // namespace gradkit::GRADKIT_ISA::gated
