// The arithmetic that softmin, kernel_sum and their gradients share.
//
// Softmin works in units of distance, so that no eps is too small: a pair's cost is C - eps * bias,
// and its exponent is (the row's least cost - its cost) / eps. Kernel_sum's least cost is 0.
#pragma once

#include "ops/pairs/sinks/soft/work.h"
#include "ops/pairs/tiles.h"
#include "simd/power.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
inline constexpr T kLn2 = T(0.6931471805599453);

template <class T>
inline constexpr int kStepVectors = kSoftStep / kLanes<T>;

template <class T>
class Exponentials {
  using V = Vec<T>;
  // Their chains are long, so a few go together.
  static constexpr int kTogether = kFillsRegisters ? lesser(kStepVectors<T>, 4) : 1;

 public:
  explicit Exponentials(T eps) : scale_(T(1 / kLn2<double> / eps)) {}

  // Sets `powers` to exp(gap / eps) for gaps that are not positive, and `gaps` to the powers'
  // base-2 logarithms. Below the normal range a power is 0, and its logarithm stays finite.
  template <int n>
  GRADKIT_INLINE void of(V (&gaps)[n], V (&powers)[n]) const {
    V rounded[n], fractions[n];
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      gaps[i] = logarithm_of(gaps[i]);
      rounded[i] = gaps[i] + kExponentRounder<T>;
    });
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      fractions[i] = gaps[i] + (kExponentRounder<T> - rounded[i]);
    });
    polynomials(fractions, Series<T>::kExp2, powers);
    unroll<n>([&](auto i) GRADKIT_INLINE_LAMBDA {
      powers[i] = fma(powers[i], fractions[i], splat<T>(1)) * power_of_two(rounded[i]);
    });
  }

  GRADKIT_INLINE V logarithm_of(V gap) const {
    return max(splat(-T(Format<T>::kBias)), gap * scale_);
  }

  // Calls use(number in the step, number in the row, power, logarithm) for gap_at(number in the
  // row), over a row of whole steps.
  template <class Gap, class Use>
  GRADKIT_INLINE void over_row(int64_t columns, const Gap& gap_at, const Use& use) const {
    for (int64_t first = 0; first * kLanes<T> < columns; first += kStepVectors<T>) {
      unroll<kStepVectors<T> / kTogether>([&](auto group) GRADKIT_INLINE_LAMBDA {
        constexpr int kFirst = group * kTogether;
        V gaps[kTogether], powers[kTogether];
        unroll<kTogether>([&](auto i)
                              GRADKIT_INLINE_LAMBDA { gaps[i] = gap_at(first + kFirst + i); });
        of(gaps, powers);
        unroll<kTogether>([&](auto i) GRADKIT_INLINE_LAMBDA {
          use(Constant<kFirst + i>{}, first + kFirst + i, powers[i], gaps[i]);
        });
      });
    }
  }

 private:
  T scale_;
};

// What a row's costs are taken from. A row with no finite cost then has powers of 0.
template <class V>
GRADKIT_INLINE V finite_or_zero(V least) {
  return least < __builtin_inff() ? least : V{};
}

// For totals of at least 1. A total of 0 gives 0, and NaN stays.
template <class V>
GRADKIT_INLINE V log2_of_total(V total) {
  const Log2<V> log = log2_of_magnitude(total);
  return total > 0 ? log.whole + log.fraction : total;
}

// Fills a row up to a whole step.
template <class T>
GRADKIT_INLINE void pad_to_step(T* row, int64_t count, T value) {
  for (int64_t column = count; column % kSoftStep != 0; ++column) row[column] = value;
}

// Sets a row of kernel_sum's powers, padded with zeros. `powers` may be `distances`.
template <class T>
[[gnu::noinline]] void find_powers(const Exponentials<T> exponentials, T* distances, int64_t count,
                                   T* powers) {
  pad_to_step(distances, count, T(__builtin_inf()));
  exponentials.over_row(
      count, [&](int64_t v) GRADKIT_INLINE_LAMBDA { return -as_vectors(distances)[v]; },
      [&](auto, int64_t v, Vec<T> power, Vec<T>)
          GRADKIT_INLINE_LAMBDA { as_vectors(powers)[v] = power; });
}

}  // namespace gradkit::GRADKIT_ISA
