// A planned unfold_grad.
//
// The order of summation. An output's terms are numbered from its earliest window to its latest,
// and summed as simd/pairwise.h says, each run starting from +0. No sum is then ever -0, so adding
// a +0 for a term or a run that an output lacks changes no bit. That is what lets outputs with
// different numbers of terms share a vector.
#pragma once

#include "core/dtype.h"
#include "core/kernel.h"
#include "core/nest.h"
#include "ops/windows/tuning.h"

namespace gradkit::windows {

// The operands of every Offsets.
enum { kGrad, kOut };

// The axes of a tile of outputs. Position p along dim is hop p / step, phase p % step. Of the other
// dimensions, the inner one is closer together in `out` than the positions are.
enum { kInner, kOuter, kHop, kPhase, kTileRank };

enum class Path {
  // The first four are for windows that are contiguous in grad_out. The phase axis holds all the
  // positions, and there is one hop.
  kShortWindows,
  // The same, in a tile that holds the inner rows side by side.
  kWovenWindows,
  kLongWindows,
  // The same, straight into `out` instead of a tile.
  kDirectWindows,
  kAnyStrides,
};

// Which terms are fetched early: the next tile's, or where those are too many, a later run's.
enum class Fetch { kNothing, kByTile, kByRun };

struct TileAxis {
  int64_t size = 1;
  // For kGrad, a hop is the stride between windows and a phase that between their elements.
  Offsets strides;
  // A whole tile's count along the axis, and how many values apart it holds them.
  int64_t extent = 1;
  int64_t pitch = 1;
  // How much the first tile is cut short by.
  int64_t lead = 0;
  int64_t tiles = 1;
};

struct Work {
  DType dtype;
  Path path;
  // Whether the short windows lie end to end and slide by one, as tiny_windows.h needs. The kernel
  // knows how large they may be.
  bool sliding = false;
  int64_t length;
  int64_t windows;
  int64_t size;
  // At most `length`.
  int64_t step;
  // The most terms that an output has.
  int64_t terms;
  // The bytes, from grad_out's address, that a vector may load though it needs only some of them:
  // all of grad_out, or none if it has holes.
  int64_t first_readable = 0;
  int64_t end_readable = 0;

  // The dimensions that are not axes of a tile.
  Nest batch;
  TileAxis axes[kTileRank];
  // The axes as a tile holds them, and as tiles follow one another, slowest first.
  int order[kTileRank];
  int walk[kTileRank];

  int64_t tiles = 0;
  int64_t task_tiles;
  int threads;
  // Each thread's scratch is a tile, and then its stack of partial sums or room to transpose it.
  int64_t tile_bytes = 0;
  int64_t thread_bytes = 0;

  // Whether `out` is written past the cache.
  bool streaming = false;
  Fetch fetch = Fetch::kNothing;
  // For the direct path: from the earliest open window to the memory it fetches, or 0 for none.
  int64_t prefetch_bytes = 0;
};

}  // namespace gradkit::windows
