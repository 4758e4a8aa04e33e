// A planned im2col, and a planned col2im.
//
// col2im's order of summation. An output starts from +0 and takes its terms in the order of their
// taps. If any output can have more than kMostPlainTerms, every addition is compensated, as in
// Kahan's sum. Runs would not do here: each output has its terms at taps of its own, so the outputs
// of one vector would end their runs at different times.
#pragma once

#include "ops/windows/columns/geometry.h"
#include "ops/windows/tuning.h"

namespace gradkit::windows {

// A plain sum of this many terms errs by one roundoff less than the accuracy bound allows.
inline constexpr int64_t kMostPlainTerms = 64;

// Tiles are numbered by batch, then by group of channels, then as each operator says.
struct TiledImage : Geometry {
  int64_t tile_channels = 1;
  int64_t tiles = 0;
  int64_t task_tiles;
  int threads;
  int64_t thread_bytes = 0;
};

// What the rows of im2col's copies are. Their columns are the windows along the last axis.
enum class Across { kWindows, kChannels, kTaps };

// A tile is a box of windows, and within that a box of taps.
struct Im2colWork : TiledImage {
  Across across;
  // Whether tiles are made in scratch and then copied out, and whether that goes past the cache.
  bool buffered;
  bool streaming;
  Cut tile_windows;
  Cut tile_taps;
  // Bytes between the rows of a tile in scratch.
  int64_t pitch;
};

// How col2im gets adjacent terms that add to adjacent sums.
enum class TermRows {
  // One tap of consecutive windows, as they lie in the columns, or packed a band at a time.
  kInPlace,
  kPackedBands,
  // Consecutive taps of one window, packed a band at a time.
  kPackedWindows,
};

// A tile is a box of positions. Its sums lie in scratch, where each row along the last axis is
// sorted by phase: position p of the row is hop p / period of phase p % period.
struct Col2imWork : TiledImage {
  TermRows term_rows;
  bool compensated;
  // The positions from one term of such a row to its next.
  int64_t period;
  Cut tile_positions;
  Cut band_windows;
  Cut band_taps;
  // In values of the compute type: between a tile's phases and its rows, and a band's rows.
  int64_t phase_pitch;
  int64_t row_pitch;
  int64_t band_pitch = 0;
  // A thread's scratch is the sums, as much again for what they have lost, and then a band.
  int64_t sums_bytes;
};

}  // namespace gradkit::windows
