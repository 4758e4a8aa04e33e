#pragma once

// Kernels are compiled once for each instruction set. An inline function that they share with the
// baseline must never be emitted, or the linker may keep a copy that needs AVX2.
#define GRADKIT_INLINE [[gnu::always_inline]] inline

namespace gradkit {

template <class T>
GRADKIT_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
GRADKIT_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
GRADKIT_INLINE constexpr T magnitude(T value) {
  return value < 0 ? -value : value;
}

// For a >= 0 and b > 0. Cannot overflow.
template <class T, class U>
GRADKIT_INLINE constexpr T ceil_div(T a, U b) {
  return a / b + (a % b != 0);
}

template <class T, class U>
GRADKIT_INLINE constexpr T round_up(T a, U multiple) {
  return ceil_div(a, multiple) * multiple;
}

}  // namespace gradkit
