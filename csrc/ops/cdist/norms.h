// The forward's arithmetic. A norm folds each coordinate's difference into a running value with
// `add`, and `finish` turns that into the distance.
#pragma once

#include "simd/exp_log.h"

namespace gradkit::GRADKIT_ISA {

// Powers are formed as the square of a half power, whose range is twice the type's.
template <class T>
struct Powers {
  explicit Powers(double p)
      : half_p(T(p / 2)),
        half_inverse(T(lesser(0.5 / p, double{Format<T>::kLargest}))),
        half_inverse_rest(
            p > 1e-30 && p < 1e30 ? T(__builtin_fma(-double{half_inverse}, p, 0.5) / p) : 0) {}

  T half_p;
  // 1 / (2p) in two parts: its rounding error is multiplied by the sum's exponent.
  T half_inverse;
  T half_inverse_rest;
};

// scale * sum^(1/p), for sum >= 0.
template <class V, class T>
[[gnu::noinline]] V scaled_root(V scale, V sum, const Powers<T>& powers) {
  const Log2<V> log = split_log2(sum);
  const V half = exp2_of_product(powers.half_inverse, log, log.whole * powers.half_inverse_rest);
  return (sum > 0) & (sum <= Format<T>::kLargest) ? scale * half * half : sum;
}

struct NormDefaults {
  // Rows that share each load of the columns. Costly arithmetic has no registers to spare.
  static constexpr int kRowsAtOnce = 4;
  // Whether partial results combine by adding, and not by taking the larger.
  static constexpr bool kIsSum = true;
  // Whether the sum can overflow or underflow where the distance would not.
  static constexpr bool kMayLeaveRange = false;

  template <class V, class T>
  GRADKIT_INLINE static V finish(V sum, const Powers<T>&) {
    return sum;
  }
};

struct RootedNorm : NormDefaults {
  static constexpr bool kMayLeaveRange = true;

  template <class V, class T>
  GRADKIT_INLINE static V finish(V sum, const Powers<T>& powers) {
    return scaled_root(splat<T>(1), sum, powers);
  }
};

struct CountNorm : NormDefaults {
  template <class V, class T>
  GRADKIT_INLINE static V add(V sum, V d, const Powers<T>&) {
    return sum + keep_if(d != 0, clamp(d, 1, 1));  // A NaN stays one.
  }
};

struct HalfNorm : NormDefaults {
  static constexpr int kRowsAtOnce = 1;

  template <class V, class T>
  GRADKIT_INLINE static V add(V sum, V d, const Powers<T>&) {
    return sum + sqrt(abs(d));
  }
  template <class V, class T>
  GRADKIT_INLINE static V finish(V sum, const Powers<T>&) {
    return sum * sum;
  }
};

struct OneNorm : NormDefaults {
  template <class V, class T>
  GRADKIT_INLINE static V add(V sum, V d, const Powers<T>&) {
    return sum + abs(d);
  }
};

struct OneAndHalfNorm : RootedNorm {
  static constexpr int kRowsAtOnce = 1;

  template <class V, class T>
  GRADKIT_INLINE static V add(V sum, V d, const Powers<T>&) {
    return fma(abs(d), sqrt(abs(d)), sum);
  }
};

struct TwoNorm : RootedNorm {
  template <class V, class T>
  GRADKIT_INLINE static V add(V sum, V d, const Powers<T>&) {
    return fma(d, d, sum);
  }
  template <class V, class T>
  GRADKIT_INLINE static V finish(V sum, const Powers<T>&) {
    return sqrt(sum);
  }
};

struct ThreeNorm : RootedNorm {
  template <class V, class T>
  GRADKIT_INLINE static V add(V sum, V d, const Powers<T>&) {
    return fma(d * d, abs(d), sum);
  }
};

struct MaxNorm : NormDefaults {
  static constexpr bool kIsSum = false;

  // As integers, magnitudes keep their order and a NaN is above them all.
  template <class V, class T>
  GRADKIT_INLINE static V add(V largest, V d, const Powers<T>&) {
    using Signed = Vec<typename Format<T>::Signed>;
    const auto a = bit_cast<Signed>(largest), b = bit_cast<Signed>(abs(d));
    return bit_cast<V>(a > b ? a : b);
  }
};

struct AnyNorm : RootedNorm {
  static constexpr int kRowsAtOnce = 1;

  template <class V, class T>
  GRADKIT_INLINE static V add(V sum, V d, const Powers<T>& powers) {
    const V size = abs(d);
    const V half = exp2_of_product(powers.half_p, split_log2(size));
    return fma((size > 0) & (size <= Format<T>::kLargest) ? half : size, half, sum);
  }
};

// A sum outside these limits is redone with scaling. The lower one leaves room for 2^32 terms to
// have underflowed unnoticed.
template <class V>
GRADKIT_INLINE auto left_range(V sum) {
  using T = LaneOf<V>;
  constexpr T kLowest =
      Format<T>::kSmallestNormal * T(0x1p32) * T(uint64_t{2} << Format<T>::kFractionBits);
  return (sum < kLowest) | (sum > Format<T>::kLargest);
}

}  // namespace gradkit::GRADKIT_ISA
