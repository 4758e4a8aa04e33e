// The backward's arithmetic. A term has two steps: `weigh` turns a pair's g and c into weights, and
// `factors` turns those and one coordinate's difference d into two numbers whose product is added.
//
// The factors are safe from overflow and underflow as long as the weights are normal numbers. A
// pair whose weights are not is rare: its first weight becomes NaN, and Guarded redoes it.
#pragma once

#include "ops/cdist/work.h"
#include "simd/exp_log.h"

namespace gradkit::GRADKIT_ISA {

template <class V>
struct Factors {
  V a, b;
};

template <class V, class M>
GRADKIT_INLINE V nan_if(M mask, V x) {
  return bit_cast<V>(bit_cast<M>(x) | mask);
}

// `weight` where the pair is `live` and 0 elsewhere, or NaN if it has left the normal range.
// `smallest` is the least magnitude on the way to it.
template <class V, class M>
GRADKIT_INLINE V checked_weight(V weight, V smallest, V g, M live) {
  using Limits = Format<LaneOf<V>>;
  const M unsafe =
      (abs(weight) > Limits::kLargest) | ((smallest < Limits::kSmallestNormal) & (g != 0));
  return keep_if(live, nan_if(unsafe, weight));
}

template <class V, class M>
GRADKIT_INLINE V checked_weight(V weight, V g, M live) {
  return checked_weight(weight, abs(weight), g, live);
}

// g sign(d) (|d| / c)^(p - 1) from the two logarithms. The power enters as two halves, one on each
// side of g, so that it may lie far outside the type's range.
template <class V>
GRADKIT_INLINE Factors<V> power_factors(V d, Log2<V> log_d, V g, Log2<V> log_c, LaneOf<V> p) {
  const Log2<V> log_ratio{log_d.whole - log_c.whole, log_d.fraction - log_c.fraction};
  const V half = keep_if(d != 0, exp2_of_product((p - 1) / 2, log_ratio));
  return {g * half, times_sign_of(half, d)};
}

struct TermDefaults {
  static constexpr int kWeights = 1;
  // Rows that share each load of the columns. Costly arithmetic has no registers to spare.
  static constexpr int kRowsAtOnce = 4;
  static constexpr bool kReadsDistance = true;
  // Whether `factors` would mistake a NaN or -0 difference for a number with a sign.
  static constexpr bool kNeedsPlainDifferences = false;

  // For any g, c and d.
  template <class V>
  static Factors<V> careful_factors(V d, V g, V c, LaneOf<V> p) {
    using T = LaneOf<V>;
    const auto log_of = [](V x) {
      const Log2<V> log = split_log2(x);
      return Log2<V>{x > Format<T>::kLargest ? splat<T>(0x1p100) : log.whole, log.fraction};
    };
    const Factors<V> factors = power_factors(d, log_of(abs(d)), g, log_of(c), p);
    const auto undefined = ~(abs(d) / c >= 0) & (c != 0);
    return {nan_if(undefined | (d != d), keep_if((c != 0) & (d != 0), factors.a)), factors.b};
  }
};

struct HalfTerm : TermDefaults {
  static constexpr int kRowsAtOnce = 1;

  template <class V>
  GRADKIT_INLINE static void weigh(V g, V c, V* weights) {
    weights[0] = checked_weight(g * sqrt(c), g, c != 0);
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, LaneOf<V>) {
    return {weights[0], keep_if(d != 0, sqrt(abs(d)) / d)};
  }
};

struct OneTerm : TermDefaults {
  static constexpr bool kReadsDistance = false;
  static constexpr bool kNeedsPlainDifferences = true;

  template <class V>
  GRADKIT_INLINE static void weigh(V g, V, V* weights) {
    weights[0] = checked_weight(g / 2, g, V{} == 0);
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, LaneOf<V>) {
    return {weights[0], twice_sign(d)};
  }
  template <class V>
  static Factors<V> careful_factors(V d, V g, V, LaneOf<V>) {
    return {keep_if(d != 0, g), nan_if(d != d, twice_sign(d) / 2)};
  }
};

struct OneAndHalfTerm : TermDefaults {
  static constexpr int kRowsAtOnce = 1;

  template <class V>
  GRADKIT_INLINE static void weigh(V g, V c, V* weights) {
    weights[0] = checked_weight(g / sqrt(c), g, c != 0);
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, LaneOf<V>) {
    return {weights[0], times_sign_of(sqrt(abs(d)), d)};
  }
};

struct TwoTerm : TermDefaults {
  template <class V>
  GRADKIT_INLINE static void weigh(V g, V c, V* weights) {
    weights[0] = checked_weight(g / c, g, c != 0);
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, LaneOf<V>) {
    return {weights[0], d};
  }
};

struct ThreeTerm : TermDefaults {
  template <class V>
  GRADKIT_INLINE static void weigh(V g, V c, V* weights) {
    const V weight = g / c / c;
    weights[0] = checked_weight(weight, min(abs(g), abs(weight)), g, c != 0);
  }
  // The weight comes in first: d * d alone could leave the range.
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, LaneOf<V>) {
    return {weights[0] * abs(d), d};
  }
};

struct MaxTerm : TermDefaults {
  static constexpr int kWeights = 2;
  static constexpr int kRowsAtOnce = 2;
  static constexpr bool kNeedsPlainDifferences = true;

  template <class V>
  GRADKIT_INLINE static void weigh(V g, V c, V* weights) {
    OneTerm::weigh(nan_if(c != c, g), c, weights);
    weights[1] = c;
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, LaneOf<V>) {
    return {weights[0], twice_sign(keep_if(abs(d) == weights[1], d))};
  }
  template <class V>
  static Factors<V> careful_factors(V d, V g, V c, LaneOf<V> p) {
    const V counted = nan_if((d != d) | (c != c), keep_if(abs(d) == c, d));
    return OneTerm::careful_factors(counted, g, c, p);
  }
};

struct AnyTerm : TermDefaults {
  static constexpr int kWeights = 3;
  static constexpr int kRowsAtOnce = 1;
  static constexpr bool kNeedsPlainDifferences = true;

  template <class V>
  GRADKIT_INLINE static void weigh(V g, V c, V* weights) {
    constexpr auto kLargest = Format<LaneOf<V>>::kLargest;
    const Log2<V> log_c = split_log2(c);
    weights[0] = keep_if(c != 0, nan_if(~((c > 0) & (c <= kLargest) & (abs(g) <= kLargest)), g));
    weights[1] = log_c.whole;
    weights[2] = log_c.fraction;
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, LaneOf<V> p) {
    return power_factors(d, split_log2(abs(d)), weights[0], {weights[1], weights[2]}, p);
  }
};

// Where g and c follow a term's own weights.
inline constexpr int kGradPlane = cdist::kMaxWeights, kDistancePlane = kGradPlane + 1;

// A term for tiles that may hold a rare pair or a NaN. Every other lane gets the plain term's bits,
// so using it or not changes no other result.
template <class Term>
struct Guarded {
  static constexpr int kRowsAtOnce = 1;

  template <class V>
  [[gnu::noinline]] static Factors<V> mended(V d, V weight0, V weight1, V weight2, V g, V c,
                                             LaneOf<V> p) {
    const V weights[] = {weight0, weight1, weight2};
    const auto rare = (weight0 != weight0) | (d != d);
    const Factors<V> careful = Term::careful_factors(d, g, c, p);
    if (!any(~rare)) return careful;
    const Factors<V> plain = Term::factors(d, weights, p);
    return {rare ? careful.a : plain.a, rare ? careful.b : plain.b};
  }

  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, LaneOf<V> p) {
    if (__builtin_expect(any((weights[0] != weights[0]) | (d != d)), false)) {
      return mended(d, weights[0], weights[1], weights[2], weights[kGradPlane],
                    weights[kDistancePlane], p);
    }
    return Term::factors(d, weights, p);
  }
};

// Calls body(Term{}) with the term for `norm`, which must not be kZero.
template <class Body>
GRADKIT_INLINE void with_term(cdist::Norm norm, const Body& body) {
  using cdist::Norm;
  switch (norm) {
    case Norm::kHalf:
      return body(HalfTerm{});
    case Norm::kOne:
      return body(OneTerm{});
    case Norm::kOneAndHalf:
      return body(OneAndHalfTerm{});
    case Norm::kTwo:
      return body(TwoTerm{});
    case Norm::kThree:
      return body(ThreeTerm{});
    case Norm::kInfinity:
      return body(MaxTerm{});
    default:
      return body(AnyTerm{});
  }
}

}  // namespace gradkit::GRADKIT_ISA
