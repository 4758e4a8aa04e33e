// What becomes of a tile of distances. A sink is called once a tile, so the arithmetic is compiled
// once for all of them.
#pragma once

#include "ops/pairs/tiles.h"

namespace gradkit::GRADKIT_ISA {

template <class T>
class Sink {
 public:
  // Where the walk may write the tile's distances, as whole vectors, instead of calling `take`.
  virtual DenseRows<std::byte> place_for(Range /*rows*/, Range /*columns*/) { return {}; }

  // The sink may overwrite them. What follows a row's last distance in its block is unspecified.
  virtual void take(Matrix<T> distances, Range rows, Range columns) = 0;

 protected:
  ~Sink() = default;
};

}  // namespace gradkit::GRADKIT_ISA
