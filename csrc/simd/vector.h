// The vector types of the instruction set that this file is being compiled for. The build defines
// GRADKIT_ISA, the namespace that keeps its code apart from the other sets', and the register
// width.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/kernel.h"

namespace gradkit::GRADKIT_ISA {

inline constexpr int kVectorBytes = GRADKIT_VECTOR_BYTES;

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

// The entries of a table for look_up. They fit one AVX-512 register.
inline constexpr int kTableSize = 16;

template <class Lane, int bytes = kVectorBytes>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(bytes)));
};

template <class T>
using Vec = typename VectorOf<T>::Type;

// The bits of one Vec<float>'s worth of 16-bit values.
using Halves = VectorOf<uint16_t, kVectorBytes / 2>::Type;

template <class T>
struct Format;

template <>
struct Format<float> {
  using Unsigned = uint32_t;
  using Signed = int32_t;
  static constexpr int kFractionBits = 23;
  static constexpr int kBias = 127;
  static constexpr float kSmallestNormal = __FLT_MIN__;
  static constexpr float kLargest = __FLT_MAX__;
};

template <>
struct Format<double> {
  using Unsigned = uint64_t;
  using Signed = int64_t;
  static constexpr int kFractionBits = 52;
  static constexpr int kBias = 1023;
  static constexpr double kSmallestNormal = __DBL_MIN__;
  static constexpr double kLargest = __DBL_MAX__;
};

template <class T>
using Bits = Vec<typename Format<T>::Unsigned>;

// What comparing two Vec<T> gives: all ones in the lanes where it holds.
template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});

template <class V>
using LaneOf = decltype(+V{}[0]);

template <class To, class From>
GRADKIT_INLINE constexpr To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

// Every access to a caller's memory goes through these two, because it may be unaligned.
template <class T>
GRADKIT_INLINE T read(const void* source) {
  T value;
  __builtin_memcpy(&value, source, sizeof(T));
  return value;
}

template <class T>
GRADKIT_INLINE void write(void* destination, T value) {
  __builtin_memcpy(destination, &value, sizeof(T));
}

template <class T>
GRADKIT_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // Adding to zero instead would turn -0 into +0.
}

template <int value>
struct Constant {
  GRADKIT_INLINE constexpr operator int() const { return value; }
};

template <class Body, int... index>
GRADKIT_INLINE void for_each_constant(const Body& body, std::integer_sequence<int, index...>) {
  (body(Constant<index>{}), ...);
}

// Calls body(Constant<0>) to body(Constant<count - 1>), so that arrays of vectors stay in
// registers. A recursion would have the compiler inline each call once for every later one.
template <int count, class Body>
GRADKIT_INLINE void unroll(const Body& body) {
  for_each_constant(body, std::make_integer_sequence<int, count>());
}

// Follows the parameters of a lambda in a hot loop.
#define GRADKIT_INLINE_LAMBDA __attribute__((always_inline))

}  // namespace gradkit::GRADKIT_ISA
