// The path for contiguous windows that are long or far apart. It walks along a row in blocks of
// consecutive vectors, and only a window that begins or ends in a block needs masks.
#pragma once

#include "ops/windows/contiguous_windows.h"
#include "simd/line_writer.h"
#include "simd/pair.h"

namespace gradkit::GRADKIT_ISA::windows {

// The sums go to the tile, or if `direct` straight to `out`.
template <class S, bool direct>
class LongWindows {
 public:
  static void sum(const Work& work, const Tile& tile, const Terms& terms, PrefetchQueue& ahead) {
    const TileAxis &inner = work.axes[kInner], &outer = work.axes[kOuter];
    Windows windows(work, tile, terms);
    const int64_t origin = windows.origin;
    for (int64_t o = 0; o < tile.ranges[kOuter].count; ++o) {
      for (int64_t i = 0; i < tile.ranges[kInner].count; ++i) {
        windows.origin = origin + o * outer.strides[kGrad] + i * inner.strides[kGrad];
        std::byte* target =
            direct ? tile.out + o * outer.strides[kOut] + tile.ranges[kPhase].first * kItem
                   : tile.sums + (o * outer.pitch + i * inner.pitch) * kItemBytes<T>;
        sum_row(work, tile.grad_out, windows, target, ahead);
      }
    }
  }

 private:
  using T = Compute<S>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int64_t kItem = kItemBytes<S>, kTargetItem = direct ? kItem : kItemBytes<T>;
  static constexpr int64_t kBlock = kBlockVectors * kWidth;
  // Direct sums are in the order of simd/pair.h, where two vectors of bfloat16 take turns.
  static constexpr int kTurns = direct && __is_same(S, BFloat16) ? 2 : 1;

  [[gnu::noinline]] static void sum_row(const Work& work, const std::byte* grad_out,
                                        const Windows& windows, std::byte* target,
                                        PrefetchQueue& ahead) {
    const int64_t size = windows.size, step = windows.step, term_stride = windows.term_stride;
    const int64_t first = windows.first_at(windows.positions.first);
    // The element at the block's start: of the earliest open window, and of one after the last.
    int64_t element = windows.positions.first - first * step;
    int64_t past_element = windows.positions.first - windows.count * step;
    int64_t offset = windows.origin + first * windows.stride + element * kItem;
    // Without a tile there is no queue of prefetches. Instead a later window is fetched from its
    // start, as fast as terms are used up, which takes one step.
    const int64_t fetch_rate = work.prefetch_bytes != 0 ? kItem : 0;
    int64_t fetched = offset + work.prefetch_bytes;

    // A short first block aligns the others, so that they can be streamed.
    const int64_t to_line = bytes_to_line(target);
    const bool streaming = direct && work.streaming && to_line % kTargetItem == 0;
    int64_t count = streaming ? to_line / kTargetItem % kBlock : kBlock;
    for (int64_t left = windows.positions.count; left > 0; left -= count, count = kBlock) {
      Vec<T> sums[kBlockVectors] = {};
      const int64_t end = greater(past_element, -kBlock);
      for (int64_t k = element, at = offset; k > end; k -= step, at += term_stride) {
        unroll<direct ? ceil_div(kBlock * kItem, kLineBytes) : 0>(
            [&](auto i)
                GRADKIT_INLINE_LAMBDA { prefetch(ahead_of(grad_out, fetched + i * kLineBytes)); });
        if (__builtin_expect(k >= 0 && k <= size - kBlock, 1)) {
          add_block(sums, grad_out + at);
          fetched += kBlock * fetch_rate;
        } else {
          const Range lanes = Range{-k, size}.within({0, kBlock});
          add_part(sums, work, grad_out, at, lanes);
          fetched += lanes.count * fetch_rate;
        }
      }

      if (__builtin_expect(count < kBlock || left < kBlock, 0)) {
        count = lesser(count, left);
        std::byte spilled[kBlock * kTargetItem];
        store_block<false>(spilled, sums);
        __builtin_memcpy(target, spilled, static_cast<size_t>(count * kTargetItem));
      } else if (streaming) {
        store_block<direct>(target, sums);
      } else {
        store_block<false>(target, sums);
      }
      if (!direct) ahead.step(count * windows.terms);

      target += count * kTargetItem;
      offset += count * kItem;
      past_element += count;
      for (element += count; element >= size; element -= step) {
        offset += term_stride;
        fetched += windows.stride - size * kItem;
      }
    }
  }

  template <bool streamed>
  GRADKIT_INLINE static void store_block(std::byte* target, const Vec<T> (&sums)[kBlockVectors]) {
    unroll<kBlockVectors / 2>([&](auto pair) GRADKIT_INLINE_LAMBDA {
      std::byte* at = target + 2 * pair * kWidth * kTargetItem;
      if (direct) return store_pair<S, streamed>(at, sums[2 * pair], sums[2 * pair + 1]);
      store_pair<T, false>(at, sums[2 * pair], sums[2 * pair + 1]);
    });
  }

  // Adds keep(i, vector i of the block) to each sum.
  template <class Keep>
  GRADKIT_INLINE static void add_block(Vec<T> (&sums)[kBlockVectors], const std::byte* source,
                                       const Keep& keep) {
    unroll<kBlockVectors / 2>([&](auto pair) GRADKIT_INLINE_LAMBDA {
      const std::byte* at = source + 2 * pair * kWidth * kItem;
      Vec<T> first, second;
      if (direct) {
        load_pair<S>(at, first, second);
      } else {
        first = load<S>(at);
        second = load<S>(at + kWidth * kItem);
      }
      sums[2 * pair] += keep(2 * pair, first);
      sums[2 * pair + 1] += keep(2 * pair + 1, second);
    });
  }

  GRADKIT_INLINE static void add_block(Vec<T> (&sums)[kBlockVectors], const std::byte* source) {
    add_block(sums, source, [](int, Vec<T> terms) GRADKIT_INLINE_LAMBDA { return terms; });
  }

  // Adds `lanes` of the block at `offset`. The other lanes are loaded too, where that is allowed.
  GRADKIT_INLINE static void add_part(Vec<T> (&sums)[kBlockVectors], const Work& work,
                                      const std::byte* grad_out, int64_t offset, Range lanes) {
    if (offset < work.first_readable || offset + kBlock * kItem > work.end_readable) {
      std::byte padded[kBlock * kItem] = {};
      __builtin_memcpy(padded + lanes.first * kItem, grad_out + (offset + lanes.first * kItem),
                       static_cast<size_t>(lanes.count * kItem));
      return add_block(sums, padded);
    }
    const ElementLanes<T> first(-lanes.first, kTurns);
    add_block(sums, grad_out + offset, [&](int i, Vec<T> terms) GRADKIT_INLINE_LAMBDA {
      ElementLanes<T> elements = first;
      elements.advance(i / kTurns * kTurns * kWidth + i % kTurns);
      return keep_if(elements.within(lanes.count), terms);
    });
  }
};

}  // namespace gradkit::GRADKIT_ISA::windows
