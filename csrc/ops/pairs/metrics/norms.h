// The forward's arithmetic. A norm folds each coordinate's difference into a running value with
// `add`, and `finish` turns that into the distance.
#pragma once

#include "ops/pairs/tiles.h"
#include "simd/root.h"

namespace gradkit::GRADKIT_ISA {

// Powers are formed as the square of a half power, whose range is twice the type's.
template <class T>
struct Powers {
  Powers(double p, const FixedPower& power)
      : half_p(T(p / 2)),
        half_inverse(T(lesser(0.5 / p, double{Format<T>::kLargest}))),
        inverse_error(p > 1e-30 && p < 1e30 ? T(__builtin_fma(-2.0 * half_inverse, p, 1)) : 0),
        tabled(&power) {}

  T half_p;
  T half_inverse;
  // The relative rounding error of 1 / (2p), which a sum's exponent would magnify.
  T inverse_error;
  // Raises to p, at Norm::kTabled.
  const FixedPower* tabled;
};

// scale * sum^(1/p), for sum >= 0.
template <class V, class T>
[[gnu::noinline]] V scaled_root(V scale, V sum, const Powers<T>& powers) {
  Log2<V> log[] = {log2_of_magnitude(sum)};
  log[0].fraction += log[0].whole * powers.inverse_error;
  V half[1];
  exp2_of_products(powers.half_inverse, log, half);
  return ((sum > 0) & (sum <= Format<T>::kLargest)) ? scale * half[0] * half[0] : sum;
}

struct NormDefaults {
  static constexpr Cost kCost = Cost::kCheap;
  // Whether partial results combine by adding, and not by taking the larger.
  static constexpr bool kIsSum = true;
  // Whether the sum can overflow or underflow where the distance would not. If so, `left_range`
  // finds the sums that have to be redone with scaling.
  static constexpr bool kMayLeaveRange = false;
  // Whether `add` takes arrays, to interleave their long chains of instructions.
  static constexpr bool kInterleaves = false;

  template <class V, class T>
  GRADKIT_INLINE static V finish(V sum, const Powers<T>&) {
    return sum;
  }
};

struct RootedNorm : NormDefaults {
  static constexpr bool kMayLeaveRange = true;

  // It leaves room for 2^32 terms to have underflowed unnoticed.
  template <class T>
  static constexpr T kLowestSum =
      Format<T>::kSmallestNormal * T(0x1p32) * T(uint64_t{2} << Format<T>::kFractionBits);

  template <class V>
  GRADKIT_INLINE static auto left_range(V sum) {
    return (sum < kLowestSum<LaneOf<V>>) | (sum > Format<LaneOf<V>>::kLargest);
  }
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

// Every power would round to 1. The distance is the only difference that is not zero, or else too
// large for the type.
struct VanishingNorm : NormDefaults {
  // Too rare to be worth the larger shapes of loop.
  static constexpr Cost kCost = Cost::kRoot;
  static constexpr bool kIsSum = false;

  template <class V, class T>
  GRADKIT_INLINE static V add(V only, V d, const Powers<T>&) {
    return only + abs(d) + keep_if((only != 0) & (d != 0), splat<T>(__builtin_inf()));
  }
};

struct HalfNorm : NormDefaults {
  static constexpr Cost kCost = Cost::kPolynomial;
  static constexpr bool kMayLeaveRange = true;
  static constexpr bool kInterleaves = true;

  template <int n>
  GRADKIT_INLINE static void add(Vec<float> (&sums)[n], const Vec<float> (&d)[n],
                                 const Powers<float>&) {
    Vec<float> sizes[n];
    InverseRoot roots[n];
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { sizes[i] = abs(d[i]); });
    inverse_roots(sizes, roots);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      sums[i] = fma(sizes[i] * roots[i].estimate, roots[i].correction, sums[i]);
    });
  }
  template <int n>
  GRADKIT_INLINE static void add(Vec<double> (&sums)[n], const Vec<double> (&d)[n],
                                 const Powers<double>&) {
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { sums[i] += sqrt(abs(d[i])); });
  }
  // In float32 a subnormal's root is up to 2^-63 too small. Above this limit, 2^32 such errors are
  // at most 32 roundoffs.
  template <class V>
  GRADKIT_INLINE static auto left_range(V sum) {
    return sum < LaneOf<V>(sizeof(LaneOf<V>) == 4 ? 0x1p-12 : 0);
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
  static constexpr Cost kCost = Cost::kRoot;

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

// Where its sum leaves the range, so does the result.
struct SquaredNorm : NormDefaults {
  template <class V, class T>
  GRADKIT_INLINE static V add(V sum, V d, const Powers<T>& powers) {
    return TwoNorm::add(sum, d, powers);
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

// A factor of |d|^p. 0, infinity and NaN are their own powers.
template <class V>
GRADKIT_INLINE V unless_special(V factor, V d) {
  const V size = abs(d);
  return ((size > 0) & (size <= Format<LaneOf<V>>::kLargest)) ? factor : size;
}

struct TabledNorm : RootedNorm {
  static constexpr Cost kCost = Cost::kPolynomial;
  static constexpr bool kInterleaves = true;

  template <int n>
  GRADKIT_INLINE static void add(Vec<float> (&sums)[n], const Vec<float> (&d)[n],
                                 const Powers<float>& powers) {
    PowerFactors factors[n];
    powers.tabled->raise<true>(d, factors);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      const auto [rest, half] = factors[i];
      sums[i] = fma(unless_special(rest * half, d[i]), half, sums[i]);
    });
  }
};

struct AnyNorm : RootedNorm {
  static constexpr Cost kCost = Cost::kPolynomial;
  static constexpr bool kInterleaves = true;

  template <class V, int n, class T>
  GRADKIT_INLINE static void add(V (&sums)[n], const V (&d)[n], const Powers<T>& powers) {
    Log2<V> logs[n];
    V halves[n];
    log2_of_magnitudes(d, logs);
    exp2_of_products(powers.half_p, logs, halves);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      sums[i] = fma(unless_special(halves[i], d[i]), halves[i], sums[i]);
    });
  }
};

// Returns body(Norm{}) with the arithmetic for `norm`.
template <class T, class Body>
GRADKIT_INLINE auto with_norm(pairs::Norm norm, const Body& body) {
  using pairs::Norm;
  switch (norm) {
    case Norm::kZero:
      return body(CountNorm{});
    case Norm::kVanishing:
      return body(VanishingNorm{});
    case Norm::kHalf:
      return body(HalfNorm{});
    case Norm::kOne:
      return body(OneNorm{});
    case Norm::kOneAndHalf:
      return body(OneAndHalfNorm{});
    case Norm::kTwo:
      return body(TwoNorm{});
    case Norm::kSquared:
      return body(SquaredNorm{});
    case Norm::kThree:
      return body(ThreeNorm{});
    case Norm::kInfinity:
      return body(MaxNorm{});
    case Norm::kTabled:
      if constexpr (kDTypeOf<T> == DType::kFloat32) return body(TabledNorm{});
      [[fallthrough]];
    default:
      return body(AnyNorm{});
  }
}

}  // namespace gradkit::GRADKIT_ISA
