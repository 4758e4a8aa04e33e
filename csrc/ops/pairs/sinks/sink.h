// What becomes of a tile of distances. A sink is called once a tile, so the arithmetic is compiled
// once for all of them.
#pragma once

#include "ops/pairs/forward/tile.h"

namespace gradkit::GRADKIT_ISA {

// Which of a tile's pairs a sink needs measured.
enum class Wanted { kNone, kMarked, kAll };

template <class T>
class Sink {
 public:
  // Where the walk may write the tile's distances, as whole vectors, instead of calling `take`.
  virtual DenseRows<std::byte> place_for(Range /*rows*/, Range /*columns*/) { return {}; }

  // Asked by Metric::kStripes, which can measure scattered pairs. For kMarked, the tile's results
  // hold kRedoMark for the pairs that are wanted, and for the others what `take` shall find.
  virtual Wanted screen(const ForwardTile<T>&, Range /*rows*/, Range /*columns*/) {
    return Wanted::kAll;
  }

  // The sink may overwrite them. What follows a row's last distance in its block is unspecified.
  virtual void take(Matrix<T> distances, Range rows, Range columns) = 0;

 protected:
  ~Sink() = default;
};

}  // namespace gradkit::GRADKIT_ISA
