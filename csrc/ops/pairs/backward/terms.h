// The backward's arithmetic. A term has two steps: `weigh` turns a pair's g and c into weights, and
// `factors` turns those and one coordinate's difference d into two numbers whose product is added.
//
// The factors are safe from overflow and underflow as long as the weights are normal numbers.
// `weigh` returns the lanes where they are not, and those pairs go through Guarded.
#pragma once

#include "ops/pairs/backward/work.h"
#include "ops/pairs/tiles.h"
#include "simd/root.h"

namespace gradkit::GRADKIT_ISA {

template <class V>
struct Factors {
  V a, b;
};

template <class T>
struct Order {
  Order() = default;
  Order(double order, const FixedPower& tabled) : p(T(order)), power(&tabled) {
    if (sizeof(T) == 8 && p >= kLeastCorrectedOrder && p < 0.5) error = (p - 1 + 1 - p) / (1 - p);
  }

  // log2(|d| / c), with the rounding of the p - 1 that will multiply it taken back.
  template <class V>
  GRADKIT_INLINE Log2<V> log_ratio(Log2<V> of_d, Log2<V> of_c) const {
    const V whole = of_d.whole - of_c.whole, fraction = of_d.fraction - of_c.fraction;
    if constexpr (sizeof(T) == 8) return {whole, fma(whole, splat(error), fraction)};
    return {whole, fraction};
  }

  T p;
  // The relative rounding error of p - 1. Only float64's logarithms are large enough to show it.
  T error = 0;
  // Raises to p - 1, at Norm::kTabled.
  const FixedPower* power;
};

template <class V>
using OrderOf = Order<LaneOf<V>>;

template <class V, class M>
GRADKIT_INLINE V nan_if(M mask, V x) {
  return bit_cast<V>(bit_cast<M>(x) | mask);
}

// Where a weight made from `g` has left the normal range. `smallest` is the least magnitude on the
// way to it.
template <class V>
GRADKIT_INLINE auto is_unsafe(V weight, V smallest, V g) {
  using Limits = Format<LaneOf<V>>;
  return ~(abs(weight) <= Limits::kLargest) | ((smallest < Limits::kSmallestNormal) & (g != 0));
}

template <class V>
GRADKIT_INLINE auto is_unsafe(V weight, V g) {
  return is_unsafe(weight, abs(weight), g);
}

struct TermDefaults {
  static constexpr int kWeights = 1;
  static constexpr Cost kCost = Cost::kCheap;
  static constexpr bool kReadsDistance = true;
  static constexpr bool kDividesByDistance = true;
  // Whether `factors` would misread a difference that is NaN, -0 or subnormal.
  static constexpr bool kNeedsPlainDifferences = false;
  // Whether `factors` takes arrays, to interleave their long chains of instructions. It then has a
  // slower form `with_subnormals`, which gives the same bits for other differences.
  static constexpr bool kInterleaves = false;

  // Weight number `index` in every lane.
  template <class T>
  GRADKIT_INLINE static Vec<T> broadcast(int, const T* weight) {
    return splat(*weight);
  }

  // For any g, c and d.
  template <class V>
  static Factors<V> careful_factors(V d, V g, V c, OrderOf<V> order) {
    using T = LaneOf<V>;
    const V values[] = {abs(d), c};
    Log2<V> logs[2];
    log2_of_magnitudes(values, logs);
    for (int i = 0; i < 2; ++i)
      logs[i].whole = values[i] > Format<T>::kLargest ? splat<T>(0x1p100) : logs[i].whole;
    const Log2<V> log_ratio[] = {order.log_ratio(logs[0], logs[1])};
    V quarters[1];
    exp2_of_products((order.p - 1) / 4, log_ratio, quarters);
    // The products move steadily from g to the term, so none leaves the range before it does. A
    // subnormal g is lifted first, or they would lose its bits.
    const V quarter = quarters[0];
    const V lift = abs(g) < Format<T>::kSmallestNormal
                       ? splat(T(uint64_t{1} << Format<T>::kFractionBits))
                       : splat<T>(1);
    const V most = keep_if((c != 0) & (d != 0), g * lift * quarter * quarter * quarter);
    const auto undefined = (~(abs(d) / c >= 0) & (c != 0)) | (d != d);
    return {nan_if(undefined, most), times_sign_of(quarter / lift, d)};
  }
};

struct HalfTerm : TermDefaults {
  static constexpr bool kInterleaves = true;
  static constexpr Cost kCost = Cost::kPolynomial;
  static constexpr bool kNeedsPlainDifferences = true;

  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V c, OrderOf<V>, V* weights) {
    weights[0] = g * sqrt(c);
    return is_unsafe(weights[0], g);
  }
  template <bool with_subnormals = false, int n, class Weights>
  GRADKIT_INLINE static void factors(const Vec<float> (&d)[n], const Weights& weights_of,
                                     Order<float>, Factors<Vec<float>> (&terms)[n]) {
    Vec<float> sizes[n], lifts[n];
    InverseRoot roots[n];
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      sizes[i] = abs(d[i]);
      if constexpr (with_subnormals) {
        lifts[i] = sizes[i] < Format<float>::kSmallestNormal ? splat(0x1p12f) : splat(1.0f);
        sizes[i] *= lifts[i] * lifts[i];
      }
    });
    inverse_roots(sizes, roots);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      if constexpr (with_subnormals) roots[i].estimate *= lifts[i];
      const Vec<float> estimate = times_sign_of(roots[i].estimate, d[i]);
      terms[i] = {weights_of(i)[0] * keep_if(d[i] != 0, estimate), roots[i].correction};
    });
  }
  template <bool = false, int n, class Weights>
  GRADKIT_INLINE static void factors(const Vec<double> (&d)[n], const Weights& weights_of,
                                     Order<double>, Factors<Vec<double>> (&terms)[n]) {
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      terms[i] = {weights_of(i)[0], keep_if(d[i] != 0, sqrt(abs(d[i])) / d[i])};
    });
  }
};

struct OneTerm : TermDefaults {
  static constexpr bool kReadsDistance = false;
  static constexpr bool kDividesByDistance = false;
  static constexpr bool kNeedsPlainDifferences = true;

  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V, OrderOf<V>, V* weights) {
    weights[0] = g / kSignSize;
    return is_unsafe(weights[0], g);
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, OrderOf<V>) {
    return {weights[0], scaled_sign(d)};
  }
  template <class V>
  static Factors<V> careful_factors(V d, V g, V, OrderOf<V>) {
    return {g, nan_if(d != d, scaled_sign(d) / kSignSize)};
  }
};

struct OneAndHalfTerm : TermDefaults {
  static constexpr Cost kCost = Cost::kRoot;

  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V c, OrderOf<V>, V* weights) {
    weights[0] = g / sqrt(c);
    return is_unsafe(weights[0], g);
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, OrderOf<V>) {
    return {weights[0], times_sign_of(sqrt(abs(d)), d)};
  }
};

struct TwoTerm : TermDefaults {
  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V c, OrderOf<V>, V* weights) {
    weights[0] = g / c;
    return is_unsafe(weights[0], g);
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, OrderOf<V>) {
    return {weights[0], d};
  }
};

struct SquaredTerm : TermDefaults {
  static constexpr bool kReadsDistance = false;
  static constexpr bool kDividesByDistance = false;

  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V, OrderOf<V>, V* weights) {
    weights[0] = g + g;
    return ~(abs(weights[0]) <= Format<LaneOf<V>>::kLargest);
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, OrderOf<V>) {
    return {weights[0], d};
  }
  template <class V>
  static Factors<V> careful_factors(V d, V g, V, OrderOf<V>) {
    return {g, d + d};
  }
};

struct ThreeTerm : TermDefaults {
  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V c, OrderOf<V>, V* weights) {
    weights[0] = g / c / c;
    return is_unsafe(weights[0], min(abs(g), abs(weights[0])), g);
  }
  // The weight comes in first: d * d alone could leave the range.
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, OrderOf<V>) {
    return {weights[0] * abs(d), d};
  }
};

struct MaxTerm : TermDefaults {
  static constexpr int kWeights = 2;
  static constexpr bool kDividesByDistance = false;
  static constexpr bool kNeedsPlainDifferences = true;

  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V c, OrderOf<V> order, V* weights) {
    const auto unsafe = OneTerm::weigh(g, c, order, weights) | (c != c);
    weights[0] = keep_if(c > 0, weights[0]);
    weights[1] = size_key(c);
    return unsafe;
  }
  // GCC folds a broadcast into a bitwise instruction only if it was read as an integer.
  template <class T>
  GRADKIT_INLINE static Vec<T> broadcast(int index, const T* weight) {
    if (index == 0) return splat(*weight);
    return bit_cast<Vec<T>>(splat(read<typename Format<T>::Unsigned>(weight)));
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, OrderOf<V>) {
    return {weights[0], scaled_sign_at_size(d, weights[1])};
  }
  template <class V>
  static Factors<V> careful_factors(V d, V g, V c, OrderOf<V> order) {
    const auto counts = abs(d) == c;
    return OneTerm::careful_factors(nan_if((d != d) | (c != c), keep_if(counts, d)),
                                    keep_if(counts, g), c, order);
  }
};

struct TabledTerm : TermDefaults {
  using V = Vec<float>;
  static constexpr bool kInterleaves = true;
  static constexpr Cost kCost = Cost::kPolynomial;
  static constexpr bool kNeedsPlainDifferences = true;
  // Leaves room in the range for a power's `rest`.
  static constexpr float kLargestWeight = 0x1p64f;

  GRADKIT_INLINE static auto weigh(V g, V c, Order<float> order, V* weights) {
    using Limits = Format<float>;
    const V distances[] = {c};
    PowerFactors powers[1];
    order.power->raise<false>(distances, powers);
    const V divisor = powers[0].rest * powers[0].half * powers[0].half;
    weights[0] = g / divisor;
    return is_unsafe(weights[0], g) | (abs(weights[0]) > kLargestWeight) |
           ~((min(divisor, c) >= Limits::kSmallestNormal) & (c <= Limits::kLargest));
  }
  template <bool with_subnormals = false, int n, class Weights>
  GRADKIT_INLINE static void factors(const V (&d)[n], const Weights& weights_of, Order<float> order,
                                     Factors<V> (&terms)[n]) {
    PowerFactors powers[n];
    order.power->raise<with_subnormals>(d, powers);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      const V half = keep_if(d[i] != 0, powers[i].half);
      terms[i] = {weights_of(i)[0] * powers[i].rest * half, times_sign_of(half, d[i])};
    });
  }
};

struct AnyTerm : TermDefaults {
  static constexpr int kWeights = 3;
  static constexpr bool kInterleaves = true;
  static constexpr Cost kCost = Cost::kPolynomial;
  static constexpr bool kNeedsPlainDifferences = true;

  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V c, OrderOf<V>, V* weights) {
    constexpr auto kLargest = Format<LaneOf<V>>::kLargest;
    const Log2<V> log_c = log2_of_magnitude(c);
    weights[0] = g;
    weights[1] = log_c.whole;
    weights[2] = log_c.fraction;
    return is_unsafe(g, g) | ~((c > 0) & (c <= kLargest));
  }
  // weights_of(i) gives the weights for d[i]. With half of the power on each side of g, the power
  // may lie far outside the type's range.
  template <bool with_subnormals = false, class V, int n, class Weights>
  GRADKIT_INLINE static void factors(const V (&d)[n], const Weights& weights_of, OrderOf<V> order,
                                     Factors<V> (&terms)[n]) {
    Log2<V> logs[n];
    V halves[n];
    log2_of_magnitudes<with_subnormals>(d, logs);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      logs[i] = order.log_ratio(logs[i], {weights_of(i)[1], weights_of(i)[2]});
    });
    exp2_of_products((order.p - 1) / 2, logs, halves);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      const V half = keep_if(d[i] != 0, halves[i]);
      terms[i] = {weights_of(i)[0] * half, times_sign_of(half, d[i])};
    });
  }
};

// Calls use(i, term) for the terms of difference_of(i) and weights_of(i), for each i below n.
template <class Term, int n, class T, class Differences, class Weights, class Use>
GRADKIT_INLINE void for_each_term(const Differences& difference_of, const Weights& weights_of,
                                  Order<T> order, const Use& use) {
  if constexpr (Term::kInterleaves) {
    Vec<T> d[n];
    Factors<Vec<T>> terms[n];
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { d[i] = difference_of(i); });
    Term::factors(d, weights_of, order, terms);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA { use(i, terms[i]); });
  } else {
    Vec<T> d[n];
    in_batches<n>([&](auto i) GRADKIT_INLINE_LAMBDA { d[i] = difference_of(i); },
                  [&](auto i)
                      GRADKIT_INLINE_LAMBDA { use(i, Term::factors(d[i], weights_of(i), order)); });
  }
}

// Where g and c follow a term's own weights.
inline constexpr int kDistanceGradPlane = pairs::kMaxWeights,
                     kDistancePlane = kDistanceGradPlane + 1;

// A term for tiles that may hold a rare pair or a NaN. Every other lane gets the plain term's bits,
// so using it or not changes no other result.
template <class Term>
struct Guarded {
  static constexpr bool kInterleaves = false;

  // Returns the rare pairs, whose first weight is NaN. A zero distance is common, and just weighs
  // 0.
  template <class V>
  GRADKIT_INLINE static auto weigh(V g, V c, OrderOf<V> order, V* weights) {
    const auto unsafe = Term::weigh(g, c, order, weights);
    weights[0] = nan_if(unsafe, weights[0]);
    if constexpr (Term::kDividesByDistance) weights[0] = keep_if(c != 0, weights[0]);
    return weights[0] != weights[0];
  }
  template <class V>
  [[gnu::noinline]] static Factors<V> array_of_one(V d, const V* weights, OrderOf<V> order) {
    const V differences[] = {d};
    Factors<V> terms[1];
    Term::template factors<true>(differences, [&](int) { return weights; }, order, terms);
    return terms[0];
  }
  template <class V>
  GRADKIT_INLINE static Factors<V> plain_factors(V d, const V* weights, OrderOf<V> order) {
    if constexpr (Term::kInterleaves) {
      return array_of_one(d, weights, order);
    } else {
      return Term::factors(d, weights, order);
    }
  }
  template <class V>
  [[gnu::noinline]] static Factors<V> mended(V d, V weight0, V weight1, V weight2, V g, V c,
                                             OrderOf<V> order) {
    const V weights[] = {weight0, weight1, weight2};
    const auto rare = (weight0 != weight0) | (d != d);
    const Factors<V> careful = Term::careful_factors(d, g, c, order);
    if (!any(~rare)) return careful;
    const Factors<V> plain = plain_factors(d, weights, order);
    return {rare ? careful.a : plain.a, rare ? careful.b : plain.b};
  }

  template <class V>
  GRADKIT_INLINE static Factors<V> factors(V d, const V* weights, OrderOf<V> order) {
    if (__builtin_expect(any((weights[0] != weights[0]) | (d != d)), false)) {
      return mended(d, weights[0], weights[1], weights[2], weights[kDistanceGradPlane],
                    weights[kDistancePlane], order);
    }
    return plain_factors(d, weights, order);
  }
};

// Calls body(Term{}) with the term for `norm`, which must not be kZero.
template <class T, class Body>
GRADKIT_INLINE void with_term(pairs::Norm norm, const Body& body) {
  using pairs::Norm;
  switch (norm) {
    case Norm::kHalf:
      return body(HalfTerm{});
    case Norm::kOne:
      return body(OneTerm{});
    case Norm::kOneAndHalf:
      return body(OneAndHalfTerm{});
    case Norm::kTwo:
      return body(TwoTerm{});
    case Norm::kSquared:
      return body(SquaredTerm{});
    case Norm::kThree:
      return body(ThreeTerm{});
    case Norm::kInfinity:
      return body(MaxTerm{});
    case Norm::kTabled:
      if constexpr (kDTypeOf<T> == DType::kFloat32) return body(TabledTerm{});
      [[fallthrough]];
    default:
      return body(AnyTerm{});
  }
}

}  // namespace gradkit::GRADKIT_ISA
