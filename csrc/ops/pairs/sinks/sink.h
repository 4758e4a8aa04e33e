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

  // Asked by Metric::kStripes, which can measure scattered pairs. For kMarked it sets the tile's
  // marked rows, whose results hold kRedoMark for the pairs that are wanted, and for the others
  // what `take` shall find.
  virtual Wanted screen(ForwardTile<T>&, Range /*rows*/, Range /*columns*/) { return Wanted::kAll; }

  // The sink may overwrite them. What follows a row's last distance in its block is unspecified.
  virtual void take(Matrix<T> distances, Range rows, Range columns) = 0;

 protected:
  ~Sink() = default;
};

// The sum of term(i) for each i below `count`, in the standard order.
template <class Term>
double sum_in_float64(int64_t count, const Term& term) {
  double sum[] = {0}, stack[64];
  for (int64_t first = 0; first < count; first += kRunLength) {
    sum[0] = 0;
    const int64_t end = lesser(count, first + kRunLength);
    for (int64_t i = first; i < end; ++i) sum[0] += term(i);
    add_pairwise(sum, first / kRunLength, end == count, stack);
  }
  return sum[0];
}

}  // namespace gradkit::GRADKIT_ISA
