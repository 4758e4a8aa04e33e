// A planned call of cdist's backward.
#pragma once

#include "ops/pairs/problem.h"

namespace gradkit::pairs {

// The ways of adding a tile's terms, each with its kernel in this folder.
enum class Sums { kCoordinateLanes, kPairLanes, kQuads };

// Where x2's points are the rows of pair lanes, they can be dealt out so that each tile is one of
// the kBlock sub-sums of a run. With the sub-sums in bit-reversed order, adding the tiles pairwise
// is the same as folding them. This is the first point of such a tile; it takes every kBlock-th.
GRADKIT_INLINE constexpr int64_t first_dealt_point(int64_t tile) {
  int64_t point = tile / kBlock * kLaneRunColumns;
  for (int64_t bit = 1; bit < kBlock; bit *= 2) point += tile & bit ? kBlock / 2 / bit : 0;
  return point;
}

// A tile's weights, and then its grad and distances.
inline constexpr int kMaxWeights = 3;
inline constexpr int kPairPlanes = kMaxWeights + 2;

// At p = 2, wide points take this many terms at a time. quads.h has the method.
inline constexpr int kQuad = 4;
// The values that a point keeps for each quad.
inline constexpr int kQuadFields = 5;

// The values from one of a side's quad fields to the next. Vectors run along the columns, so they
// hold a block of one row's quads, or one quad for all the columns.
GRADKIT_INLINE constexpr int64_t quad_field_step(int side) {
  return side == kRows ? kBlock : tile_pitch(kQuadTilePoints);
}

// The fields of a side's `points`, for the `others` of the other side.
GRADKIT_INLINE constexpr int64_t quad_field_values(int side, int64_t points, int64_t others) {
  const int64_t quads = ceil_div(others, kQuad);
  return (side == kRows ? points * ceil_div(quads, kBlock) : quads) * kQuadFields *
         quad_field_step(side);
}

struct BackwardWork : Problem {
  Sums sums_in;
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

  GRADKIT_INLINE bool in_pair_lanes() const { return sums_in == Sums::kPairLanes; }
  GRADKIT_INLINE bool in_quads() const { return sums_in == Sums::kQuads; }

  // The tiles of `side` whose sums a task has under way at once. Rows are the inner loop.
  GRADKIT_INLINE int64_t open_tiles(int side) const {
    return side == kRows && sides[kColumns].tasks.size > 1 ? sides[kRows].tasks.size : 1;
  }

  // Of the stack in which a task adds up one tile's sums. Quads put each run there, not each tile.
  GRADKIT_INLINE int stack_levels(int side) const {
    const PointSet& other = sides[1 - side];
    return pairwise_depth(other.tasks.size *
                          (in_quads() ? ceil_div(other.tiles.size, kRunLength) : 1));
  }
};

}  // namespace gradkit::pairs
