// What the paths of unfold_grad are asked for, and where they leave it.
#pragma once

#include "ops/windows/work.h"
#include "simd/prefetch_queue.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA::windows {

using namespace gradkit::windows;

// The part of grad_out that holds one run of terms, or less, for each output of a tile.
struct Terms {
  Range windows;
  Range elements;
};

template <class S>
GRADKIT_INLINE Compute<S> load_one(const std::byte* source) {
  return Storage<S>::widen(typename Storage<S>::Raw{read<typename Storage<S>::Item>(source)})[0];
}

// Numbers the lanes of a Vec<T>, to tell which of them hold elements of a window.
template <class T>
class ElementLanes {
 public:
  // The numbers are kept offset by INT32_MIN, so that one signed comparison checks both ends.
  GRADKIT_INLINE explicit ElementLanes(int64_t first, int spacing = 1) {
    unroll<kLanes<float>>([&](auto i) { numbers_[+i] = i * kLanes<T> / kLanes<float> * spacing; });
    advance(first + INT32_MIN);
  }

  GRADKIT_INLINE void advance(int64_t by) { numbers_ += static_cast<uint32_t>(by); }

  // The lanes whose number is at least 0 and less than `size`.
  GRADKIT_INLINE auto within(int64_t size) const {
    return bit_cast<Vec<int32_t>>(numbers_) < static_cast<int32_t>(size + INT32_MIN);
  }

 private:
  Bits<float> numbers_ = {};
};

struct Tile {
  Range ranges[kTileRank];
  const std::byte* grad_out;
  // Of window 0, element 0 and position 0, at the tile's first inner and outer index: the offset in
  // grad_out, and the address in `out`.
  int64_t grad;
  std::byte* out;
  // In the compute type, from the tile's first output, with the pitches of Work::axes.
  std::byte* sums;

  int64_t outputs() const {
    return ranges[kInner].count * ranges[kOuter].count * ranges[kHop].count * ranges[kPhase].count;
  }

  // From the tile's first to its last, which may not have all of those between them.
  Range positions(const Work& work) const {
    return {ranges[kHop].first * work.step + ranges[kPhase].first,
            (ranges[kHop].count - 1) * work.step + ranges[kPhase].count};
  }
};

}  // namespace gradkit::GRADKIT_ISA::windows
