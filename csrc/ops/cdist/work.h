// A planned cdist call. Broadcasting is folded away: batch dimensions that both point sets have
// are `batches`, and one that only a single set has multiplies that set's points. What is left is,
// for each batch, a matrix of pairs with one set along its rows and the other along its columns.
#pragma once

#include "core/dtype.h"
#include "core/nest.h"
#include "core/summation.h"

namespace gradkit::cdist {

// The values of p that have arithmetic of their own. kTabled is for any other up to
// kLargestTabledOrder, where the compute type is float32.
enum class Norm { kZero, kHalf, kOne, kOneAndHalf, kTwo, kThree, kInfinity, kTabled, kOther };

// Beyond it, a power's factors would leave float32's range.
inline constexpr double kLargestTabledOrder = 4;

// The operands of a point set's nests. kDistance is the forward's result.
enum Operand { kPoint, kGradient, kGrad, kDistance };

enum Side { kRows, kColumns };
inline constexpr Side kSides[] = {kRows, kColumns};

inline constexpr int kNotWanted = -1;

// Tiles pad their rows to a multiple of this many values: a whole number of vectors of any width.
inline constexpr int64_t kBlock = 16;

// The most terms that a kernel adds in one pass over its registers. That many blocks of float32
// fill half of a 32 KiB L1 cache.
inline constexpr int64_t kPassLength = 8 * kRunLength;

// With fewer rows, reading the columns' points costs more than the arithmetic on them. Their tiles
// are then kept within L1, and prefetching hides the reads.
inline constexpr int64_t kFewRows = 8;

struct Range {
  int64_t first;
  int64_t count;

  GRADKIT_INLINE int64_t end() const { return first + count; }
};

// Cuts `count` things into pieces of `size`.
struct Pieces {
  int64_t count = 0;
  int64_t size = 1;

  // Tiny batches ask often enough for a division to show.
  GRADKIT_INLINE int64_t pieces() const {
    return count <= size ? count > 0 : ceil_div(count, size);
  }
  GRADKIT_INLINE Range operator[](int64_t piece) const {
    return {piece * size, lesser(size, count - piece * size)};
  }
};

struct PointSet {
  Nest batches;
  Nest points;
  // From one coordinate to the next, for kPoint and kGradient.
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

// The pitch of a tile's rows. An odd number of blocks spreads a column over all the cache's sets.
GRADKIT_INLINE constexpr int64_t pitch_for(int64_t values) {
  return (ceil_div(values, kBlock) | 1) * kBlock;
}

// Whether the forward tries the form in products.h. A distance's bits follow from this, so the
// numbers of points have no say. With fewer coordinates, the roots take most of the time.
GRADKIT_INLINE bool tries_products(const Problem& problem) {
  return problem.norm == Norm::kTwo && problem.panels.count >= 64;
}

// With a constant pitch, one register addresses all of a group's rows.
inline constexpr int64_t kProductRowPitch = pitch_for(kPassLength);

struct ForwardWork : Problem {
  int64_t row_pitch;
  // The rows' points lie in rows, and the columns' points in columns.
  Buffer points[2];
  // Each of these holds a value for each pair of a tile; `stack` does so for each of its levels.
  Buffer distances, scales, stack;
  // For products: a value for each point of a tile, and then a stack of them.
  Buffer squares[2];
  // Also for products: the columns' points laid out as the rows' are, and a thread's one flag.
  Buffer columns_in_rows, expectations;
};

// The inputs of the backward operators.
enum { kGradInput, kX1Input, kX2Input, kDistanceInput };

// Up to this many coordinates, vector lanes hold pairs instead of coordinates.
inline constexpr int64_t kNarrowCoordinates = 4;
// The columns that give each lane of a block one run.
inline constexpr int64_t kNarrowRunColumns = kRunLength * kBlock;
// The most runs in a tile. The hardware's prefetcher needs rows of a few pages to get up to speed.
inline constexpr int64_t kNarrowTileRuns = 8;

// Where x2's points are a narrow call's rows, they can be dealt out so that each tile is one of the
// kBlock sub-sums of a run. With the sub-sums in bit-reversed order, adding the tiles pairwise is
// the same as folding them. This is the first point of such a tile; it takes every kBlock-th.
GRADKIT_INLINE constexpr int64_t first_dealt_point(int64_t tile) {
  int64_t point = tile / kBlock * kNarrowRunColumns;
  for (int64_t bit = 1; bit < kBlock; bit *= 2) point += tile & bit ? kBlock / 2 / bit : 0;
  return point;
}

// A tile's weights, and then its grad and distances.
inline constexpr int kMaxWeights = 3;
inline constexpr int kPairPlanes = kMaxWeights + 2;

// The most rows in a tile.
inline constexpr int64_t kMaxTileRows = 256;

// At p = 2, wide points take this many terms at a time. quads.h has the method.
inline constexpr int kQuad = 4;
// The values that a point keeps for each quad.
inline constexpr int kQuadFields = 5;
// The most points on each side of such a tile. They repay a table of the other side's differences,
// and the tile's buffers still fit the L2 cache.
inline constexpr int64_t kQuadTilePoints = 4 * kRunLength;

// The values from one of a side's quad fields to the next. Vectors run along the columns, so they
// hold a block of one row's quads, or one quad for all the columns.
GRADKIT_INLINE constexpr int64_t quad_field_step(int side) {
  return side == kRows ? kBlock : pitch_for(kQuadTilePoints);
}

// The fields of a side's `points`, for the `others` of the other side.
GRADKIT_INLINE constexpr int64_t quad_field_values(int side, int64_t points, int64_t others) {
  const int64_t quads = ceil_div(others, kQuad);
  return (side == kRows ? points * ceil_div(quads, kBlock) : quads) * kQuadFields *
         quad_field_step(side);
}

struct BackwardWork : Problem {
  bool narrow;
  bool in_quads;
  // Whether one batch of the rows' gradient is too large to stay in the cache.
  bool large_gradient;
  // If the rows are dealt, their number. Their nest is then in the tiles' order, and whole runs.
  int64_t dealt_rows;
  // A unit is one panel of one batch. The units of a wave share the buffer of partial sums.
  Pieces waves;
  // The size of one tile of a side's points, or of their gradient.
  int64_t tile_values[2];
  Buffer points[2], sums[2], stacks[2], planes, quad_fields[2];
  // For a side whose sums are split over tasks: [unit of the wave][task of the other side][tile].
  Buffer partial_sums[2];

  // The tiles of `side` whose sums a task has under way at once. Rows are the inner loop.
  GRADKIT_INLINE int64_t open_tiles(int side) const {
    return side == kRows && sides[kColumns].tasks.size > 1 ? sides[kRows].tasks.size : 1;
  }

  // Of the stack in which a task adds up one tile's sums. Quads put each run there, not each tile.
  GRADKIT_INLINE int stack_levels(int side) const {
    const PointSet& other = sides[1 - side];
    return pairwise_depth(other.tasks.size *
                          (in_quads ? ceil_div(other.tiles.size, kRunLength) : 1));
  }
};

struct BatchedWork : Problem {
  bool backward;
  // The batches. Every buffer has a column for each batch of a tile.
  Pieces tiles;
  Buffer points[2], sums[2], differences;
  // One row's pairs: their distances and scales, or their grad and distances.
  Buffer pairs[2];
};

}  // namespace gradkit::cdist
