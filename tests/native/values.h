// Tensors as lists of bit patterns. They are made with integer arithmetic alone, so that every
// platform starts from the same ones.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "random.h"

namespace gradkit::testing {

struct Values {
  DType dtype;
  Dims shape;
  // In C order.
  std::vector<uint64_t> items;
};

enum class Style {
  kOrdinary,     // within a few powers of two of 1
  kCoarse,       // a few distinct values: ties, and differences of zero
  kClustered,    // far from the origin and close to one another
  kScaledRows,   // each row ordinary on a scale of its own, from subnormal to near overflow
  kWithSpecial,  // ordinary, with a few zeros, subnormals, largest values, infinities and NaNs
  kAnyBits,
};

Values random_values(Random& random, DType dtype, const Dims& shape, Style style);

// Gives every NaN one sign and payload, which the determinism promise leaves open.
void make_nans_canonical(Values& values);

}  // namespace gradkit::testing
