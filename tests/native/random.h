#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace gradkit::testing {

// SplitMix64. The standard distributions differ between libraries, and this must not. Draw at most
// once among a call's arguments or an operator's operands, whose order is the compiler's choice.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
  }

  // Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }

  bool one_in(int64_t odds) { return between(1, odds) == 1; }

  // From 1 to `limit`, with every power of two as likely as the next.
  int64_t size_up_to(int64_t limit) {
    if (limit <= 1) return 1;
    const int64_t octaves = std::bit_width(static_cast<uint64_t>(limit));
    const int64_t low = int64_t{1} << between(0, octaves - 1);
    return between(low, 2 * low - 1 < limit ? 2 * low - 1 : limit);
  }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int64_t>(choices.size()) - 1)];
  }

 private:
  uint64_t state_;
};

}  // namespace gradkit::testing
