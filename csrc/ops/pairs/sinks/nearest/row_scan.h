// Finding the few small values in a row of a tile. A row is padded with NaN to whole blocks.
#pragma once

#include "ops/pairs/tiles.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
inline constexpr T kInfinite = T(__builtin_inf());
template <class T>
inline constexpr T kNan = T(__builtin_nan(""));

// A row is taken this many columns at a time: a bit for each fills a word.
inline constexpr int64_t kScanColumns = 64;

template <class T>
GRADKIT_INLINE void pad_with_nan(T* row, int64_t count) {
  for (int64_t column = count / kLanes<T> * kLanes<T>; column < round_up(count, kBlock);
       column += kLanes<T>) {
    Vec<T>& values = *as_vectors(row + column);
    values = first_lanes<T>(count - column) ? values : splat(kNan<T>);
  }
}

// Calls body(i, vector) for the vectors of the kScanColumns from `first` that start before `count`.
template <class T, class Body>
GRADKIT_INLINE void for_each_scanned(const T* row, int64_t first, int64_t count, const Body& body) {
  const auto* vectors = reinterpret_cast<const Vec<T>*>(row + first);
  if (__builtin_expect(first + kScanColumns <= count, true)) {
    unroll<kScanColumns / kLanes<T>>([&](auto i) GRADKIT_INLINE_LAMBDA { body(i, vectors[i]); });
  } else {
    unroll<kScanColumns / kLanes<T>>([&](auto i) GRADKIT_INLINE_LAMBDA {
      if (first + i * kLanes<T> < count) body(i, vectors[i]);
    });
  }
}

// A bit for each of the kScanColumns from `first` whose value is at most `limit`.
template <class T>
GRADKIT_INLINE uint64_t columns_within(const T* row, int64_t first, int64_t count, T limit) {
  uint64_t found = 0;
  for_each_scanned(row, first, count, [&](auto i, Vec<T> values) GRADKIT_INLINE_LAMBDA {
    found |= uint64_t{lanes_of(values <= limit)} << i * kLanes<T>;
  });
  return found;
}

// The least value among every kScanColumns-th column, NaNs aside. Any k of these are k of the row's
// values, so their k-th smallest bounds the row's, and closely while k is small.
template <class T>
class RowMinima {
  using V = Vec<T>;
  static constexpr int kVectors = kScanColumns / kLanes<T>;

 public:
  GRADKIT_INLINE RowMinima(const T* row, int64_t count) : row_(row), count_(count) {
    V minima[kVectors];
    unroll<kVectors>([&](auto i) GRADKIT_INLINE_LAMBDA { minima[i] = splat(kInfinite<T>); });
    for (int64_t first = 0; first < count; first += kScanColumns) {
      for_each_scanned(row, first, count, [&](auto i, V values) GRADKIT_INLINE_LAMBDA {
        minima[i] = min(values, minima[i]);
      });
    }
    least_ = minima[0];
    unroll<kVectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
      as_vectors(minima_)[i] = minima[i];
      least_ = min(minima[i], least_);
    });
  }

  GRADKIT_INLINE bool any_within(T limit) const { return any(least_ <= limit); }

  // The lesser of `limit` and a finite value that at least k of the row's do not exceed.
  GRADKIT_INLINE T tightened(T limit, int64_t k) const {
    const T least = least_lane(least_);
    if (k == 1) return least < kInfinite<T> ? lesser(limit, least) : limit;
    return k <= kScanColumns / 2 ? bisect(minima_, kScanColumns, least, limit, k)
                                 : bisect(row_, count_, least, limit, k);
  }

 private:
  static int64_t count_within(const T* values, int64_t count, T limit) {
    int64_t found = 0;
    for (int64_t first = 0; first < count; first += kScanColumns)
      found += __builtin_popcountll(columns_within(values, first, count, limit));
    return found;
  }

  [[gnu::noinline]] static T bisect(const T* values, int64_t count, T low, T limit, int64_t k) {
    // Closer than this, a step costs more than the candidates that it saves.
    const int64_t enough = k + k / 8 + 1;
    T high = lesser(limit, Format<T>::kLargest);
    const int64_t at_first = count_within(values, count, high);
    if (at_first <= enough) return at_first < k ? limit : high;
    V largest = splat(low);
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const V value = read<V>(values + i);
      largest = ((value <= high) & (value > largest)) ? value : largest;
    }
    high = -least_lane(-largest);
    for (int step = 0; step < kMostBisections; ++step) {
      const T middle = low / 2 + high / 2;
      const int64_t found = count_within(values, count, middle);
      (found >= k ? high : low) = middle;
      if (found >= k && found <= enough) break;
    }
    return lesser(limit, high);
  }

  const T* row_;
  int64_t count_;
  V least_;
  alignas(kLineBytes) T minima_[kScanColumns];
};

}  // namespace gradkit::GRADKIT_ISA
