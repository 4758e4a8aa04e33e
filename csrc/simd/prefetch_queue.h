// Fetches the next tile's memory a few lines at a time while this tile is computed. The hardware's
// prefetcher sees such a kernel's reads only as short bursts, or in an order that it cannot
// predict.
#pragma once

#include "core/pieces.h"
#include "simd/pack.h"
#include "simd/simd.h"

namespace gradkit::GRADKIT_ISA {

class PrefetchQueue {
 public:
  // One axis of a box of items.
  struct Side {
    Range indices;
    int64_t stride;
  };

  void clear() {
    bytes_ = boxes_ = 0;
    pace_ = at_ = goal_ = end_ = 0;
  }

  // The last box to be added is fetched first, in address order. One too many is left to the
  // hardware.
  template <int rank>
  GRADKIT_INLINE void add(const void* origin, int64_t item, const Side (&sides)[rank]) {
    static_assert(rank <= kMaxLoops);
    if (boxes_ == kMaxBoxes) return;
    Box& box = queue_[boxes_];
    box.start = reinterpret_cast<intptr_t>(origin);
    box.rank = 0;
    box.begun = false;
    for (const Side& side : sides) {
      if (side.indices.empty()) return;
      box.add_loop(side);
    }
    // The loops that leave no line out make one stretch.
    for (box.stretch = item; box.rank > 0; --box.rank) {
      const Loop& loop = box.loops[box.rank - 1];
      if (loop.stride >= box.stretch + kLineBytes) break;
      box.stretch += (loop.count - 1) * loop.stride;
    }
    // A stretch may start anywhere in a line.
    double bytes = static_cast<double>(box.stretch + kLineBytes);
    for (int i = 0; i < box.rank; ++i) bytes *= static_cast<double>(box.loops[i].count);
    bytes_ += static_cast<int64_t>(lesser(bytes, kMostCountedBytes));
    ++boxes_;
  }

  // A block that is dense in neither direction is left to the hardware too.
  void add(const std::byte* data, const Block& block) {
    const int64_t item = item_size(block.dtype);
    if (block.column_stride != item && block.row_stride != item) return;
    add(data, item,
        {{{0, block.rows}, block.row_stride}, {{0, block.columns}, block.column_stride}});
  }

  // About how much has been added.
  int64_t bytes() const { return bytes_; }

  // Makes steps of this much effort in all fetch everything.
  void spread_over(int64_t effort) { pace_ = ceil_div(bytes_ << kFractionBits, effort); }

  GRADKIT_INLINE void step(int64_t effort = 1) {
    goal_ += effort * pace_ >> kFractionBits;
    fetch();
    if (__builtin_expect(goal_ > end_, 0)) cross_stretches();
  }

 private:
  static constexpr int kMaxBoxes = 6, kMaxLoops = 5;
  // The pace is a fixed-point number of bytes for each unit of effort.
  static constexpr int kFractionBits = 12;
  // Keeps that from overflowing.
  static constexpr double kMostCountedBytes = int64_t{1} << 40;

  struct Loop {
    int64_t count;
    int64_t stride;
    int64_t index;
  };

  // Its loops move `start` through stretches of `stretch` bytes.
  struct Box {
    int64_t start;
    int64_t stretch;
    int rank;
    bool begun;
    Loop loops[kMaxLoops];

    // Keeps the loops running upwards, and the longest stride first.
    GRADKIT_INLINE void add_loop(const Side& side) {
      const auto [indices, stride] = side;
      start += (stride < 0 ? indices.end() - 1 : indices.first) * stride;
      if (indices.count == 1 || stride == 0) return;
      int i = rank++;
      for (; i > 0 && loops[i - 1].stride < magnitude(stride); --i) loops[i] = loops[i - 1];
      loops[i] = {indices.count, magnitude(stride), 0};
    }

    GRADKIT_INLINE bool next_stretch() {
      if (!begun) return begun = true;
      for (int i = rank - 1; i >= 0; --i) {
        Loop& loop = loops[i];
        if (++loop.index < loop.count) {
          start += loop.stride;
          return true;
        }
        start -= (loop.count - 1) * loop.stride;
        loop.index = 0;
      }
      return false;
    }
  };

  GRADKIT_INLINE void fetch() {
    int64_t at = at_;
    for (const int64_t end = lesser(goal_, end_); at < end; at += kLineBytes) {
      prefetch_to_l2(reinterpret_cast<const void*>(at));
    }
    at_ = at;
  }

  [[gnu::noinline]] void cross_stretches() {
    do {
      while (boxes_ > 0 && !queue_[boxes_ - 1].next_stretch()) --boxes_;
      if (boxes_ == 0) return clear();
      const Box& box = queue_[boxes_ - 1];
      at_ = box.start & -kLineBytes;
      goal_ += at_ - end_;
      end_ = box.start + box.stretch;
      fetch();
    } while (goal_ > end_);
  }

  // Addresses. What is left of a stretch is from at_ to end_, and at_ should be at goal_ by now.
  int64_t at_ = 0;
  int64_t end_ = 0;
  int64_t goal_ = 0;
  int64_t pace_ = 0;
  int64_t bytes_ = 0;
  int boxes_ = 0;
  Box queue_[kMaxBoxes];
};

}  // namespace gradkit::GRADKIT_ISA
