// Every size and threshold of unfold_grad, im2col and col2im, with its reason. None of them changes
// a result.
#pragma once

#include "core/kernel.h"

namespace gradkit::windows {

// Values in the largest vector, and in the commonest.
inline constexpr int64_t kLineValues = kLineBytes / sizeof(float);
inline constexpr int64_t kVectorValues = kLineValues / 2;

// Choosing a path.

// From about this size, most vectors lie wholly inside or outside a window.
inline constexpr int64_t kLongWindow = 96;
// An expanded grad_out that spans less is mostly ends, which short windows read value by value.
inline constexpr int64_t kLeastExpandedBytes = 4096;
// A vector of outputs takes up to size * size loads, in place of lanes + size - 1 masked ones.
GRADKIT_INLINE constexpr int largest_tiny_window(int64_t lanes) { return lanes >= 16 ? 5 : 3; }
// The outputs that have all their terms must fill this many vectors to pay for a row's two ends.
inline constexpr int kLeastTinyVectors = 2;
// Bytes read and written, over Call::cache_bytes. Below the first, a call is likely to find its
// terms in the cache. Above the second, its result would not stay there for the caller.
inline constexpr double kPrefetchingCaches = 0.25;
inline constexpr double kStreamingCaches = 2;

// Threads.

// Values read and written. Waking a thread costs about as much as the first. A task starts with
// nothing prefetched, which the second makes up for.
inline constexpr double kThreadValues = 65536;
inline constexpr double kTaskValues = 1 << 20;
inline constexpr int64_t kLeastTasksPerThread = 4;
// Smaller tiles are mostly overhead, even where they would give more threads something to do.
inline constexpr int64_t kLeastTileOutputs = 64;
// Asking whether to stop reads the clock, which is too dear to do for each small run.
inline constexpr int64_t kRunsPerPoll = 64;

// Tiles.

// Adjacent values that are worth a trip to memory by themselves.
inline constexpr int64_t kStretchValues = 128;

// Reading and writing take turns, a tile at a time, and memory stays busiest with short turns. Half
// of this is better still in one long row; short rows need it all, to share their masks.
inline constexpr int64_t kSmallTileBytes = 8192;
// A tile that is turned around between grad_out and `out` needs long stretches both ways.
inline constexpr int64_t kLargeTileBytes = 32768;
// A tile's short windows wait in the L2 cache, beside those of the next tile.
inline constexpr int64_t kTermBytes = 65536;
// Gathered terms share cache lines with those of other lags, so they should stay in the L1 cache.
inline constexpr int64_t kGatheredBytes = 16384;
// Without a tile to hold, only the balance between threads and Ctrl-C set a limit.
inline constexpr int64_t kDirectTerms = 262144;
// Each row of a woven tile is streamed by itself, and loses the cache lines at its two ends.
inline constexpr int64_t kWovenRowBytes = 1024;
// Windows that a later tile shares are still in the L2 cache after this many bytes.
inline constexpr int64_t kReuseBytes = 262144;

// Prefetching.

// What a core reads while it waits for memory, several times over.
inline constexpr int64_t kPrefetchBytes = 4096;
// Half of a small L2 cache.
inline constexpr int64_t kMostPrefetchedBytes = 262144;
// Any more would leave the cache again before it was used.
inline constexpr int64_t kMostQueuedBytes = 1 << 20;
// A small run takes little longer than one trip to memory.
inline constexpr int64_t kRunsAhead = 2;
// Writing a value takes about as long as adding this many terms.
inline constexpr int64_t kWriteEffort = 2;
// Few enough loads, and few enough streaming stores, that the fetches between them keep coming.
inline constexpr int64_t kBurstVectors = 8;
inline constexpr int64_t kBurstBytes = 8 * kLineBytes;
// A sum of many short windows pauses to fetch after this many. More lines at once would hold up its
// loads.
inline constexpr int64_t kBurstWindows = 4;
// In a sum of no more, the pauses would cost more than they save.
inline constexpr int64_t kMostWindowsAtOnce = 16;

// Registers.

// Of long windows. Enough to hide the latency of the additions; more would waste more lanes at a
// window's ends.
inline constexpr int kBlockVectors = 4;
// Lines of short windows that are summed together share their masks, and hide the latency of each
// other's additions.
inline constexpr int kGroup = 4;
// Woven lines have few terms, so it takes more of them to pay for the loop.
inline constexpr int kWovenGroup = 8;

// im2col and col2im, which share the sizes for threads and for streaming.

// A tile of columns waits in the L1 cache to be streamed.
inline constexpr int64_t kColumnsBytes = 16384;
// One that is turned around needs whole lines of the image, and long rows to write.
inline constexpr int64_t kTurnedRows = 32;
inline constexpr int64_t kTurnedColumnsBytes = 131072;
// The fewest that pack.h turns around in vectors.
inline constexpr int64_t kLeastTurnedChannels = 2;
// Rows a multiple of this apart would crowd a few of the L1 cache's sets.
inline constexpr int64_t kCrowdedPitch = 512;
// Each tap passes over all of a tile's sums, which is fastest in the L1 cache.
inline constexpr int64_t kSumsBytes = 16384;
// A quarter to a half of an L2 cache. Packed terms need many channels in a tile, and each tile
// packs again the windows at its edges.
inline constexpr int64_t kLargeSumsBytes = 262144;
// Transposed columns are read in stretches of up to this many rows.
inline constexpr int64_t kBandRows = 128;
inline constexpr int64_t kBandBytes = 65536;
// From this many taps in a row, vectors along them beat vectors along few or distant windows.
inline constexpr int64_t kLeastPackedTaps = 24;
inline constexpr int64_t kMostPackedTaps = 512;
// The CPU's own prefetcher stops at each page.
inline constexpr int64_t kTapPrefetchBytes = 2048;
// A tap takes at most one pass over a tile.
inline constexpr int64_t kTapsPerPoll = 1024;

}  // namespace gradkit::windows
