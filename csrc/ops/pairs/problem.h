// A call on two sets of points, with broadcasting folded away: batch dimensions that both sets have
// are `batches`, and one that only a single set has multiplies that set's points. What is left is,
// for each batch, a matrix of pairs with one set along its rows and the other along its columns.
#pragma once

#include "core/dtype.h"
#include "core/nest.h"
#include "ops/pairs/tuning.h"

namespace gradkit::pairs {

// The values of p that have arithmetic of their own. kTabled is for any other up to
// kLargestTabledOrder, where the compute type is float32, and kVanishing for those up to
// kLargestVanishingOrder. kSquared is the square of kTwo, formed without a root.
enum class Norm {
  kZero,
  kVanishing,
  kHalf,
  kOne,
  kOneAndHalf,
  kTwo,
  kSquared,
  kThree,
  kInfinity,
  kTabled,
  kOther
};

// The operands of a point set's nests.
enum Operand { kPoint, kPointGrad, kDistanceGrad, kDistance, kIndex };

// The inputs of cdist's backward operators.
enum { kDistanceGradInput, kX1Input, kX2Input, kDistanceInput };

enum Side { kRows, kColumns };
inline constexpr Side kSides[] = {kRows, kColumns};

inline constexpr int kNotWanted = -1;

struct PointSet {
  Nest batches;
  Nest points;
  // From one coordinate to the next, for kPoint and kPointGrad.
  Offsets coordinate_strides;
  int input;
  int output = kNotWanted;
  // The points in tiles, and the tiles in tasks.
  Pieces tiles;
  Pieces tasks;
};

struct Problem {
  Norm norm;
  // Already rounded to the compute type.
  double p;
  DType dtype;
  DType distance_dtype;
  PointSet sides[2];
  // The coordinates in panels, of which a tile holds one at a time.
  Pieces panels;
  int threads;
};

// An array of compute-type values in the scratch.
struct Buffer {
  int64_t offset = 0;
  // Bytes from one thread's copy to the next's.
  int64_t thread_stride = 0;
};

GRADKIT_INLINE int64_t read_index(const std::byte* source, DType dtype) {
  int32_t narrow;
  int64_t index;
  if (dtype == DType::kInt32) return __builtin_memcpy(&narrow, source, sizeof narrow), narrow;
  return __builtin_memcpy(&index, source, sizeof index), index;
}

GRADKIT_INLINE constexpr int64_t tile_pitch(int64_t values) { return spread_pitch(values, kBlock); }

}  // namespace gradkit::pairs
