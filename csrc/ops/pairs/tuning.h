// Every block size and threshold of the operators on pairs.
#pragma once

#include "core/pieces.h"
#include "core/summation.h"

namespace gradkit::pairs {

// ---- These set the arithmetic or the order of summation, so changing one changes bits.

// Tiles pad their rows to a multiple of this many values: a whole number of vectors of any width.
inline constexpr int64_t kBlock = 16;

// The most terms that a kernel adds in one pass over its registers. That many blocks of float32
// fill half of a 32 KiB L1 cache.
inline constexpr int64_t kPassLength = 8 * kRunLength;

// Beyond it, a tabled power's factors would leave float32's range.
inline constexpr double kLargestTabledOrder = 4;

// Up to this p, two differences that are not zero make a distance that overflows even float64.
inline constexpr double kLargestVanishingOrder = 0x1p-12;
// Below it, the accuracy bound has room for the rounding of p - 1.
inline constexpr double kLeastCorrectedOrder = 0.125;

// With fewer coordinates, the roots take most of the forward's time, and products gain nothing.
inline constexpr int64_t kLeastProductCoordinates = 64;
// Half the standard run. With the whole, the guard would fail many pairs of uniform data in [0, 1].
inline constexpr int64_t kProductRunLength = kRunLength / 2;

// From here on a search at p = 2 sums its squares in stripes, so that a screen's few candidates can
// be measured one by one. With fewer, the screen's passes over a tile cost what its product saves.
inline constexpr int64_t kLeastScreenedCoordinates = 32;

// Up to this many coordinates, the backward's lanes hold pairs instead of coordinates.
inline constexpr int64_t kMostPairLaneCoordinates = 4;
// The columns that give each lane of a block one run.
inline constexpr int64_t kLaneRunColumns = kRunLength * kBlock;

// With fewer, quads gain a little with AVX-512 and lose with AVX2.
inline constexpr int64_t kLeastQuadCoordinates = 64;
// Quads take longer to weigh and less time to add than other terms, so their panels are longer.
inline constexpr int64_t kQuadPanelCoordinates = 256;

// The rows of a tile of softmin or kernel_sum: one run of its columns' sums.
inline constexpr int64_t kSoftTileRows = kRunLength;

// ---- The rest change only the speed. Threads and tasks:

// Coordinate differences that a thread handles in about the time it takes to wake.
inline constexpr double kThreadGrain = 100'000;
// What a pair costs besides its coordinates, in coordinates.
inline constexpr int64_t kPairOverhead = 8;
// Enough tasks that a slow thread leaves the others little to wait for.
inline constexpr int64_t kTasksPerThread = 8;

// ---- Tiles in both directions:

// The points that a tile reuses fill a quarter of a 512 KiB L2 cache.
inline constexpr int64_t kReusedTileBytes = 128 << 10;
// With fewer rows, reading the columns' points costs more than the arithmetic on them. Their tiles
// are then kept within L1, and prefetching hides the reads.
inline constexpr int64_t kFewRows = 8;
inline constexpr int64_t kFewRowsTileBytes = 16 << 10;

// ---- The forward:

// A row of a tile is a page of float32 results.
inline constexpr int64_t kMostForwardColumns = 1024;
// Their distances fill an L1 cache.
inline constexpr int64_t kForwardTilePairs = 8192;
// With several panels the columns are packed again for each tile, which this many rows repay.
inline constexpr int64_t kRepackedTileRows = 128;
// The columns that stay in L1 while the rows pass over them.
inline constexpr int64_t kResidentColumnBytes = 16 << 10;
// More rows than this repay the packing of the columns.
inline constexpr int64_t kMostUnpackedRows = 3;
// The least distance at which unpacked columns are fetched in time.
inline constexpr uint64_t kUnpackedPrefetchBytes = 8192;
// A pair by itself costs about this many lanes of a vector of pairs.
inline constexpr int64_t kLanesPerSinglePair = 2;

// ---- The backward:

// Weighing the pairs again for each panel then adds about 4%.
inline constexpr int64_t kPanelCoordinates = 128;
// Against a few columns, a tile needs this many rows to repay its setting up.
inline constexpr int64_t kMostBackwardRows = 256;
// The most runs in a tile of pair lanes. The hardware's prefetcher needs rows of a few pages to get
// up to speed.
inline constexpr int64_t kLaneTileRuns = 8;
// With fewer, a dealt tile is too small to repay its setting up, and packing is cheap.
inline constexpr int64_t kLeastDealtPoints = 128;
// Bounds one level of the stack that holds a task's row sums between tiles of columns. With both
// gradients, each task of rows costs a copy of the columns' gradient, so tasks are larger.
inline constexpr int64_t kTaskRowValues = 32 << 10;
inline constexpr int64_t kTaskRowValuesForBoth = 256 << 10;
inline constexpr int64_t kTasksPerThreadForBoth = 4;
// What one pass for both gradients may hold for each thread, beyond a copy of them.
inline constexpr int64_t kScratchPerThread = 2 << 20;
// The most points on each side of a tile of quads. They repay a table of the other side's
// differences, and the tile's buffers still fit the L2 cache.
inline constexpr int64_t kQuadTilePoints = 4 * kRunLength;
// Fewer do not repay that table.
inline constexpr int64_t kLeastTabledPoints = 5;
// By this quad of a run, the reads that start it are over and leave room for prefetches.
inline constexpr int64_t kPrefetchingQuad = 2;
// The rows between two looks for a quad's rare pair. A look waits for the divisions before it.
inline constexpr int64_t kRowsWeighedAtOnce = 16;
// A row of weights is too short for the hardware to bring it from L2 in time.
inline constexpr int64_t kWeighedRowsAhead = 2;

// ---- Batches in the lanes:

// The measured sizes up to which transposing a batch costs less than setting up a tile for it.
struct BatchedLimits {
  // Pairs times (coordinates + kPairOverhead).
  int64_t arithmetic;
  // Coordinates times (pairs + kBatchedPointCost * points), beyond kMostPairLaneCoordinates.
  int64_t copying;
};
inline constexpr BatchedLimits kBatchedForwardLimits{2048, 3600};
inline constexpr BatchedLimits kBatchedBackwardLimits{6144, 900};
inline constexpr int64_t kBatchedPointCost = 3;
// The points of a tile of batches, which stay in the L2 cache with their sums.
inline constexpr int64_t kBatchedTileValues = 16 << 10;
inline constexpr int64_t kMostTileBatches = 256;

// ---- Nearest neighbours:

// Up to this k a list is kept sorted. Beyond it, a heap takes fewer steps than shifting.
inline constexpr int64_t kMostSortedSlots = 96;
// Halvings of the range of a row's values, in search of its k-th smallest.
inline constexpr int kMostBisections = 12;
// The lists of a task fill half of a 512 KiB L2 cache.
inline constexpr int64_t kTaskSlots = 20 << 10;
// They repay the packing of the columns.
inline constexpr int64_t kLeastTaskQueries = 384;
// A part of the columns repays the filling of its lists with this many, and these for each slot.
inline constexpr int64_t kLeastPartColumns = 2048;
inline constexpr int64_t kPartColumnsPerSlot = 256;
// The slots of one task of merging.
inline constexpr int64_t kMergedSlots = 4096;

// Fewer queries do not repay the centring of the columns.
inline constexpr int64_t kLeastScreenedQueries = 16;
// Beyond it, the screen's errors would compound by more than its margin has room for.
inline constexpr int64_t kMostScreenedCoordinates = 1 << 16;
// A screened tile's rows are whole groups of the product, on any instruction set.
inline constexpr int64_t kScreenedRowsMultiple = 24;
// With more than one candidate in this many pairs, measuring the whole tile is faster.
inline constexpr int64_t kPairsPerCandidate = 5;
// The most tiles for which a defeated screen rests.
inline constexpr int kMostRestedTiles = 15;

// A point and its index then fill a power of two of bytes.
inline constexpr int kBoxCoordinates = 3;
// Smaller leaves would add more steps than they save pairs.
inline constexpr int64_t kLeafPoints = 32;
// The points that choose the axis along which a part of the cloud is halved.
inline constexpr int64_t kAxisSamples = 8;
// With this many queries, building the tree takes at most about half as long as the plain search.
inline constexpr int64_t kLeastBoxedQueries = 512;
// The plain search of fewer points is as fast as the tree's.
inline constexpr int64_t kLeastBoxedPoints = 1024;
// The steps that a query of the tree is allowed beyond half of the leaves, and more for each slot.
inline constexpr int64_t kLeastSteps = 8;
inline constexpr int64_t kStepsPerSlot = 4;
// How many queries' allowances a task may spend in advance, and what a lone row of the walk costs.
inline constexpr int64_t kAdvancedQueries = 16;
inline constexpr int64_t kLoneRowAllowances = 8;
// A task may save up the allowances of one in this many of its queries.
inline constexpr int64_t kSavedShare = 8;

// How many pairs ahead a chosen pair's other point is fetched.
inline constexpr int64_t kChosenPairsAhead = 12;
// What a chosen pair's gradient costs besides its coordinates, and what a thread should get, both
// in coordinates.
inline constexpr int64_t kChosenPairOverhead = 100;
inline constexpr double kChosenGrain = 100'000;

// ---- Softmin and kernel_sum:

// Their rows are padded to this many columns, whose exponentials overlap.
inline constexpr int64_t kSoftStep = 2 * kBlock;
// An exponential costs about as much as the rest of a pair of few coordinates.
inline constexpr double kSoftPairCost = 2;

}  // namespace gradkit::pairs

#ifdef GRADKIT_ISA
#include "simd/simd.h"

// ---- What a kernel keeps in registers. Each shape is compiled for each p and type, so the generic
// instruction set, whose FMA is a call, has only the smallest.
namespace gradkit::GRADKIT_ISA {

inline constexpr bool kFillsRegisters = kIsa != Isa::kGeneric;

// Kernels take a strip of this many vectors from several rows at once, with a broadcast value for
// each row. A broadcast takes an adder's turn, so two vectors share it. But AVX-512 folds one that
// is used only once into its instruction, for nothing.
inline constexpr int kStripVectors = kFillsRegisters && kVectorBytes < kLineBytes ? 2 : 1;

// Of the arithmetic on one difference.
enum class Cost { kCheap, kRoot, kPolynomial };

// Eight independent sums hide an FMA's latency. A root keeps the divider busy with two, and a
// polynomial needs four registers for each.
constexpr int rows_at_once(Cost cost) {
  if (!kFillsRegisters) return 1;
  return (cost == Cost::kCheap ? 8 : cost == Cost::kRoot ? 2 : 4) / kStripVectors;
}

// The next smaller group, for the rows that are left over. One vector of one row would be slow.
constexpr int fewer_rows(int rows) { return kStripVectors == 1 ? rows / 2 : 1; }

// With one operation a term, a broadcast has to serve two vectors or loads set the pace.
inline constexpr int kProductVectors = kFillsRegisters ? 2 : 1;
inline constexpr int kProductRows = !kFillsRegisters ? 1 : kRegisters > 16 ? 8 : 6;
constexpr int power_of_two_below(int rows) { return static_cast<int>(power_of_two_from(rows)) / 2; }

// The vectors of coordinates that share a quad's broadcast weight. With fewer, loads set the pace.
inline constexpr int kQuadVectors = kFillsRegisters ? 4 : 1;
// Their sums and coordinates take three quarters of 32 registers. Of 16, their sums take half.
inline constexpr int kQuadPointsAtOnce = !kFillsRegisters ? 1 : kRegisters > 16 ? 3 : 2;

}  // namespace gradkit::GRADKIT_ISA
#endif
