// Exponentials and logarithms from IEEE arithmetic alone, so that every CPU gives the same bits.
// The polynomials are Chebyshev fits, lowest power first.
#pragma once

#include "simd/simd.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
struct Series;

template <>
struct Series<float> {
  // (2^f - 1) / f for |f| <= 0.505. 2^f is within 2.4e-7, relative.
  static constexpr float kExp2[] = {0.69314718f, 0.24022337f, 0.055503798f, 0.0096673402f,
                                    0.0013382264f};
  // log2((1 + s) / (1 - s)) / s as a polynomial in s^2 <= 0.02944. The logarithm is within 4e-10.
  static constexpr float kLog2[] = {2.8853901f, 0.96179884f, 0.57671512f, 0.43171958f};
};

template <>
struct Series<double> {
  // Within 1.1e-17 and 6e-19.
  static constexpr double kExp2[] = {
      0.6931471805599453,     0.240226506959101,      0.0555041086648216,     0.0096181291076051,
      0.0013333558146415981,  0.00015403530444712572, 1.5252733831422688e-05, 1.321544079172308e-06,
      1.0178061488425538e-07, 7.072941621934776e-09,  4.4551501803761385e-10};
  static constexpr double kLog2[] = {2.8853900817779268,  0.9617966939259898,  0.5770780163455145,
                                     0.41219858584220176, 0.32059853477492645, 0.26233436006605354,
                                     0.22091288172814738, 0.21366107459216888};
};

template <class V, class T, int count>
GRADKIT_INLINE V polynomial(V x, const T (&coefficients)[count]) {
  V sum = splat(coefficients[count - 1]);
  unroll<count - 1>(
      [&](auto i) GRADKIT_INLINE_LAMBDA { sum = fma(sum, x, splat(coefficients[count - 2 - i])); });
  return sum;
}

// Adding this to a small number rounds it to a whole n, and leaves n plus the exponent bias in the
// low bits of the sum.
template <class T>
inline constexpr T kExponentRounder =
    T(1.5) * T(uint64_t{1} << Format<T>::kFractionBits) + T(Format<T>::kBias);

// 2^n from n + kExponentRounder. n runs from -bias, which gives 0, to bias + 1, which gives
// infinity.
template <class V>
GRADKIT_INLINE V power_of_two(V rounded) {
  return bit_cast<V>(bits_of(rounded) << Format<LaneOf<V>>::kFractionBits);
}

// 2^f for |f| <= 0.505.
template <class V>
GRADKIT_INLINE V exp2_near_zero(V f) {
  using T = LaneOf<V>;
  return fma(polynomial(f, Series<T>::kExp2), f, splat<T>(1));
}

// 1 / (1 + e^-x), within 10 roundoffs, and exactly 0 where that is far below the normal range.
template <class V>
GRADKIT_INLINE V sigmoid(V x) {
  using T = LaneOf<V>;
  constexpr T kLog2E = T(1.4426950408889634);
  constexpr T kLog2ERest = sizeof(T) == 4 ? T(1.925963e-8) : T(2.0355273740931033e-17);
  // At the limits n is bias + 1, so e^-x is infinite, and so small that 1 + e^-x is 1.
  constexpr T kLowest = -T(Format<T>::kBias + 1) / kLog2E, kHighest = 64;
  x = clamp(x, kLowest, kHighest);
  const V rounded = fma(x, splat(-kLog2E), splat(kExponentRounder<T>));
  const V f = fma(x, splat(-kLog2ERest), fma(x, splat(-kLog2E), kExponentRounder<T> - rounded));
  return 1 / fma(exp2_near_zero(f), power_of_two(rounded), splat<T>(1));
}

}  // namespace gradkit::GRADKIT_ISA
