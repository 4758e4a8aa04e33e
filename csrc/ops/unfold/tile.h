// What the two paths of unfold_grad are asked for, and where they leave it.
#pragma once

#include "ops/unfold/work.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

using namespace unfold;

struct Range {
  int64_t begin;
  int64_t end;

  int64_t count() const { return end - begin; }
  bool empty() const { return end <= begin; }
  Range shifted(int64_t by) const { return {begin + by, end + by}; }
  Range within(Range other) const { return {greater(begin, other.begin), lesser(end, other.end)}; }
};

// The part of grad_out that holds one run of terms, or less, for each output of a tile.
struct Terms {
  Range windows;
  Range elements;
};

template <class S>
GRADKIT_INLINE Compute<S> load_one(const std::byte* source) {
  return Storage<S>::widen(typename Storage<S>::Raw{read<typename Storage<S>::Item>(source)})[0];
}

struct Tile {
  Range ranges[kTileRank];
  // Window 0, element 0 and position 0, at the tile's first inner and outer index.
  const std::byte* grad;
  std::byte* out;
  // The lowest address in grad_out.
  const std::byte* grad_bytes;
  // In the compute type, from the tile's first output, with the pitches of Work::axes.
  std::byte* sums;
};

}  // namespace gradkit::GRADKIT_ISA
