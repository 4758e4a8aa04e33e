// Rearranging lanes.
#pragma once

#include <utility>

#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

template <auto source_of, class V, int... lane>
GRADKIT_INLINE V shuffle(V a, V b, std::integer_sequence<int, lane...>) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(a, b, source_of(lane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){source_of(lane)...});
#endif
}

// Lane i of the result is lane source_of(i) of `a` followed by `b`.
template <auto source_of, class V>
GRADKIT_INLINE V shuffle(V a, V b) {
  return shuffle<source_of>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>());
}

template <int... lane>
GRADKIT_INLINE Bits<float> concatenate(Halves low, Halves high,
                                       std::integer_sequence<int, lane...>) {
#if defined(__clang__) || __GNUC__ >= 12
  return bit_cast<Bits<float>>(__builtin_shufflevector(low, high, lane...));
#else
  const Halves both[] = {low, high};
  return read<Bits<float>>(both);
#endif
}

GRADKIT_INLINE Bits<float> concatenate(Halves low, Halves high) {
  return concatenate(low, high, std::make_integer_sequence<int, kLanes<uint16_t>>());
}

template <int lanes>
constexpr int reversed_lane(int i) {
  return lanes - 1 - i;
}

template <class V>
GRADKIT_INLINE V reverse(V x) {
  return shuffle<reversed_lane<kLanes<LaneOf<V>>>>(x, x);
}

// As gather, but one load where the items are adjacent, in either order.
template <class S>
GRADKIT_INLINE Vec<Compute<S>> load_strided(const std::byte* source, int64_t stride) {
  if (stride == kItemBytes<S>) return load<S>(source);
  if (stride == -kItemBytes<S>) return reverse(load<S>(source + (kLanes<Compute<S>> - 1) * stride));
  return gather<S>(source, stride);
}

// Interleaves the low or high halves of each `group` lanes of two vectors.
template <int lanes, int group, int half>
constexpr int zipped_lane(int i) {
  return i / group * group + half * group / 2 + i % group / 2 + i % 2 * lanes;
}

// The even or the odd lanes of two vectors.
template <int parity>
constexpr int unzipped_lane(int i) {
  return 2 * i + parity;
}

// The most bytes within which every instruction set shuffles cheaply, and the values in them.
inline constexpr int kSquareBytes = 16;
template <class T>
inline constexpr int kSquareSide = kSquareBytes / sizeof(T);

// Transposes each square of `group` vectors by `group` lanes.
template <class V, int group>
GRADKIT_INLINE void transpose_groups(V (&rows)[group]) {
  constexpr int kCount = sizeof(V) / sizeof(rows[0][0]);
  unroll<__builtin_ctz(group)>([&](auto) GRADKIT_INLINE_LAMBDA {
    V zipped[group];
    unroll<group>([&](auto i) GRADKIT_INLINE_LAMBDA {
      zipped[i] = shuffle<zipped_lane<kCount, group, i % 2>>(rows[i / 2], rows[(i + group) / 2]);
    });
    unroll<group>([&](auto i) GRADKIT_INLINE_LAMBDA { rows[i] = zipped[i]; });
  });
}

// The vector of twice the width that holds `low` and then `high`.
template <class Half, int... lane>
GRADKIT_INLINE auto join(Half low, Half high, std::integer_sequence<int, lane...>) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(low, high, lane...);
#else
  const Half halves[] = {low, high};
  return read<typename VectorOf<LaneOf<Half>, 2 * sizeof(Half)>::Type>(halves);
#endif
}

// A vector of `bytes`, read in pieces of `piece` bytes, 4 or more, that lie `stride` bytes apart.
template <int bytes, int piece>
GRADKIT_INLINE typename VectorOf<uint32_t, bytes>::Type read_pieces(const std::byte* source,
                                                                    int64_t stride) {
  using Words = typename VectorOf<uint32_t, bytes>::Type;
  if constexpr (bytes == piece) {
    return read<Words>(source);
  } else if constexpr (bytes > 16) {
    return join(read_pieces<bytes / 2, piece>(source, stride),
                read_pieces<bytes / 2, piece>(source + bytes / 2 / piece * stride, stride),
                std::make_integer_sequence<int, bytes / 4>());
  } else if constexpr (piece == 8) {
    using Pair = VectorOf<uint64_t, 16>::Type;
    return bit_cast<Words>(Pair{read<uint64_t>(source), read<uint64_t>(source + stride)});
  } else {
    Words words{};
    unroll<bytes / piece>(
        [&](auto i) GRADKIT_INLINE_LAMBDA { words[+i] = read<uint32_t>(source + i * stride); });
    return words;
  }
}

// Writes piece number `index` of a vector.
template <int piece, int index, class V>
GRADKIT_INLINE void write_piece(void* destination, V vector) {
  __builtin_memcpy(destination, reinterpret_cast<const std::byte*>(&vector) + index * piece, piece);
}

}  // namespace gradkit::GRADKIT_ISA
