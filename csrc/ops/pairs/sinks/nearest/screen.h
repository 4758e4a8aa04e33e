// At p = 2, a matrix product can show that most pairs of a tile are too far apart to be among the k
// nearest, with one operation a coordinate where their differences take two. It only ever bounds a
// distance. The pairs that it cannot rule out are measured as without it, so it changes no bit.
//
// With a and b less the centre of the tile's columns, A = a·a and B = b·b, the square of a distance
// is A + B - 2 a·b. Centring, the two squares and the product err by at most (3.1 M + 8) u (A + B)
// together. So with a margin of (4 M + 32) u,
//
//     (1 - margin) A + [(1 - margin) B - 2 a·b]
//
// is below the true square, by at most 2 margin (A + B). The bracket is what the tile holds.
#pragma once

#include "ops/pairs/forward/tile.h"
#include "ops/pairs/sinks/nearest/lists.h"
#include "ops/pairs/sinks/sink.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
class ProductScreen {
 public:
  ProductScreen(const NearestWork& work, const Launch& launch, const Batch& batch,
                const Worker& worker)
      : work_(work), launch_(launch), batch_(batch), worker_(worker) {}

  // As Sink::screen.
  Wanted run(const ForwardTile<T>& tile, Range rows, Range columns, const NearestLists<T>& lists);

 private:
  T* buffer(Buffer place) const { return buffer_in<T>(launch_, place, worker_.index()); }
  T margin() const { return T(4 * work_.panels.count + 32) * kRoundoff<T>; }

  bool bound_pairs(ForwardTile<T> tile, Range rows, Range columns);
  void centre_columns(const ForwardTile<T>& tile, Range columns);
  bool centre_rows(const ForwardTile<T>& tile, Range rows) const;
  Wanted mark(const ForwardTile<T>& tile, Range rows, Range columns, const NearestLists<T>& lists);

  const NearestWork& work_;
  const Launch& launch_;
  const Batch& batch_;
  const Worker& worker_;
  // The columns that are centred in the scratch, and the largest B of their present panel and of
  // all their panels.
  Range centred_{0, 0};
  T panel_square_ = 0, largest_square_ = 0;
  // Data that defeats the screen does so in tile after tile, so it then rests for ever longer.
  int rest_ = 0, tiles_to_skip_ = 0;
};

}  // namespace gradkit::GRADKIT_ISA
