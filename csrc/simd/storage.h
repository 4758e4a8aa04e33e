// Moving vectors between memory in a storage type and registers in its compute type.
#pragma once

#include "core/dtype.h"
#include "simd/simd.h"

namespace gradkit::GRADKIT_ISA {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// Raw holds as many stored values as a compute vector has lanes.
template <class S>
struct Storage {
  using Compute = S;
  using Item = S;
  using Raw = Vec<S>;
  GRADKIT_INLINE static Vec<S> widen(Raw raw) { return raw; }
  GRADKIT_INLINE static Raw narrow(Vec<S> values) { return values; }
};

template <>
struct Storage<Float16> {
  using Compute = float;
  using Item = uint16_t;
  using Raw = Halves;
  GRADKIT_INLINE static Vec<float> widen(Raw raw) { return from_float16(raw); }
  GRADKIT_INLINE static Raw narrow(Vec<float> values) { return to_float16(values); }
};

template <>
struct Storage<BFloat16> {
  using Compute = float;
  using Item = uint16_t;
  using Raw = Halves;
  GRADKIT_INLINE static Vec<float> widen(Raw raw) {
    return bit_cast<Vec<float>>(widen_halves(raw) << 16);
  }
  GRADKIT_INLINE static Raw narrow(Vec<float> values) {
    const Bits<float> bits = bits_of(values);
    // To nearest even. A NaN could round up into the sign bit, so it becomes all ones instead.
    const Bits<float> rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return narrow_to_halves((rounded | bit_cast<Bits<float>>(values != values)) >> 16);
  }
};

template <class S>
using Compute = typename Storage<S>::Compute;

template <class S>
inline constexpr int64_t kItemBytes = sizeof(S);

template <class S>
GRADKIT_INLINE Vec<Compute<S>> load(const void* source) {
  return Storage<S>::widen(read<typename Storage<S>::Raw>(source));
}

template <class S>
GRADKIT_INLINE void store(void* destination, Vec<Compute<S>> values) {
  write(destination, Storage<S>::narrow(values));
}

// The first `count` items, from none to a whole vector, then zeros. Touches nothing beyond them.
template <class S>
GRADKIT_INLINE Vec<Compute<S>> load_first(const void* source, int64_t count) {
  const int whole_words = static_cast<int>(count * kItemBytes<S> / 4);
  const Bits<float> words = read_words(source, whole_words);
  auto raw = read<typename Storage<S>::Raw>(&words);
  if constexpr (sizeof(S) == 2) {
    if (count % 2 != 0) {
      Halves lane;
      unroll<kLanes<float>>([&](auto i) GRADKIT_INLINE_LAMBDA { lane[+i] = i; });
      const auto last = read<uint16_t>(static_cast<const std::byte*>(source) + 4 * whole_words);
      raw |= bit_cast<Halves>(lane == static_cast<uint16_t>(count - 1)) & last;
    }
  }
  return Storage<S>::widen(raw);
}

// Writes the first `count` lanes, from none to all, and touches nothing beyond them.
template <class S>
GRADKIT_INLINE void store_first(void* destination, Vec<Compute<S>> values, int64_t count) {
  const auto raw = Storage<S>::narrow(values);
  constexpr int kPieces = __builtin_ctz(kLanes<Compute<S>>) + 1;
  int64_t done = 0;
  unroll<kPieces>([&](auto halvings) GRADKIT_INLINE_LAMBDA {
    constexpr int kBytes = sizeof(raw) >> halvings;
    if (count * kItemBytes<S> - done >= kBytes && done + kBytes <= int64_t{sizeof(raw)}) {
      __builtin_memcpy(static_cast<std::byte*>(destination) + done,
                       reinterpret_cast<const std::byte*>(&raw) + done, kBytes);
      done += kBytes;
    }
  });
}

// A whole vector of items that lie `stride` bytes apart.
template <class S>
GRADKIT_INLINE Vec<Compute<S>> gather(const std::byte* source, int64_t stride) {
  using Item = typename Storage<S>::Item;
  typename Storage<S>::Raw raw{};
  unroll<kLanes<Compute<S>>>(
      [&](auto i) GRADKIT_INLINE_LAMBDA { raw[+i] = read<Item>(source + i * stride); });
  return Storage<S>::widen(raw);
}

// Calls body(S{}) with the storage type S of a floating dtype.
template <class Body>
GRADKIT_INLINE void with_storage(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kFloat16:
      return body(Float16{});
    case DType::kBFloat16:
      return body(BFloat16{});
    case DType::kFloat64:
      return body(double{});
    default:
      return body(float{});
  }
}

}  // namespace gradkit::GRADKIT_ISA
