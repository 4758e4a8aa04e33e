// At p = 2, a matrix product can show that most pairs of a tile are too far apart to be among the k
// nearest. It only ever bounds a distance, so 16-bit integers will do, which take a quarter of the
// instructions that differences do. The pairs that it cannot rule out are measured as without it,
// so it changes no bit.
//
// With a and b less the centre of the tile's columns, A = a·a and B = b·b, the square of a distance
// is A + B - 2 a·b. Each panel of W coordinates is scaled to a length of kScreenedLength and
// rounded, which moves it by at most d = sqrt(W) / 2 / kScreenedLength of that, and 2 a·b by 2.01 d
// (A + B). The integers' products are exact. The centring, the squares and the scaling err by at
// most (2 M + 32) u (A + B) more. So with the two together for a margin,
//
//     (1 - margin) A + [(1 - margin) B - 2 a·b]
//
// is below the true square, by at most 2 margin (A + B). The bracket is what the tile holds.
#pragma once

#include "ops/pairs/forward/tile.h"
#include "ops/pairs/sinks/nearest/lists.h"
#include "ops/pairs/sinks/sink.h"

namespace gradkit::GRADKIT_ISA {

// Rounded, each coordinate fits 16 bits, and any sum of products 32.
inline constexpr int kScreenedLength = 32000;

template <class T>
class ProductScreen {
 public:
  ProductScreen(const NearestWork& work, const Launch& launch, const Batch& batch,
                const Worker& worker)
      : work_(work), launch_(launch), batch_(batch), worker_(worker), margin_(margin()) {}

  // As Sink::screen.
  Wanted run(const ForwardTile<T>& tile, Range rows, Range columns, const NearestLists<T>& lists);

  bool* marked_rows() const { return buffer_in<bool>(launch_, work_.marked_rows, worker_.index()); }

 private:
  T* buffer(Buffer place) const { return buffer_in<T>(launch_, place, worker_.index()); }
  T margin() const {
    const T width = T(lesser(work_.panels.count, work_.panels.size));
    return T(1.01) * sqrt(splat(width))[0] / kScreenedLength +
           T(2 * work_.panels.count + 32) * kRoundoff<T>;
  }

  bool bound_pairs(ForwardTile<T> tile, Range rows, Range columns);
  void centre_columns(const ForwardTile<T>& tile, Range columns);
  bool centre_rows(const ForwardTile<T>& tile, Range rows) const;
  Wanted mark(const ForwardTile<T>& tile, Range rows, Range columns, const NearestLists<T>& lists);

  const NearestWork& work_;
  const Launch& launch_;
  const Batch& batch_;
  const Worker& worker_;
  const T margin_;
  // The columns that are centred in the scratch, and the largest B of their present panel and of
  // all their panels.
  Range centred_{0, 0};
  T panel_square_ = 0, largest_square_ = 0;
  // Data that defeats the screen does so in tile after tile, so it then rests for ever longer.
  int rest_ = 0, tiles_to_skip_ = 0;
};

}  // namespace gradkit::GRADKIT_ISA
