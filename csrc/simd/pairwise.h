// The order of every long sum. Terms are added in sequence in runs of kRunLength, and the runs'
// sums are added pairwise: 0+1, 2+3, then those two, and so on, with what is left over joined from
// the last to the first. n terms then err by at most 31 + log2(n / 32) roundoffs, rounded up.
//
// An aligned power-of-two number of runs is a subtree of that sum. So a kernel may sum such chunks
// apart, of any one size and on any threads, and adding the chunks pairwise gives the same bits.
#pragma once

#include "core/summation.h"
#include "simd/simd.h"

namespace gradkit::GRADKIT_ISA {

// Adds `count` vectors at a time, pairwise, in a stack of pairwise_depth(parts) levels that lie
// `level_stride` vectors apart. `part` holds part number `index`, and parts come in order. After
// the `last`, `part` holds the total and nothing more is stored.
template <class V, int count>
GRADKIT_INLINE void add_pairwise(V (&part)[count], int64_t index, bool last, V* stack,
                                 int64_t level_stride = count) {
  // The stack holds one subtree for each set bit of `index`, the smallest on top.
  int level = __builtin_popcountll(static_cast<uint64_t>(index));
  for (int merges = last ? level : __builtin_ctzll(~static_cast<uint64_t>(index)); merges > 0;
       --merges) {
    const V* earlier = stack + --level * level_stride;
    unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA { part[i] = earlier[i] + part[i]; });
  }
  if (last) return;
  unroll<count>([&](auto i) GRADKIT_INLINE_LAMBDA { stack[level * level_stride + i] = part[i]; });
}

// add_pairwise for a part of any length in memory. Only the `last` leaves its result in `part`.
template <class V>
void add_array_pairwise(V* part, int64_t count, int64_t index, bool last, V* stack) {
  const int top = __builtin_popcountll(static_cast<uint64_t>(index));
  const int bottom = last ? 0 : top - __builtin_ctzll(~static_cast<uint64_t>(index));
  V* total = last ? part : stack + bottom * count;
  if (top == bottom && !last) __builtin_memcpy(total, part, count * sizeof(V));
  for (int level = top - 1; level >= bottom; --level) {
    const V* earlier = stack + level * count;
    V* sum = level == bottom ? total : part;
    for (int64_t i = 0; i < count; ++i) sum[i] = earlier[i] + part[i];
  }
}

// Adds `parts` arrays of `count` vectors, `stride` vectors apart, pairwise into the first.
template <class V>
void reduce_pairwise(V* arrays, int64_t parts, int64_t stride, int64_t count) {
  for (int64_t gap = 1; gap < parts; gap *= 2) {
    for (int64_t part = 0; part + gap < parts; part += 2 * gap) {
      V* left = arrays + part * stride;
      const V* right = left + gap * stride;
      for (int64_t i = 0; i < count; ++i) left[i] += right[i];
    }
  }
}

}  // namespace gradkit::GRADKIT_ISA
