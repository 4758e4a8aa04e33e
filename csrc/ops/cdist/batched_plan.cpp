#include <algorithm>

#include "ops/cdist/plan.h"

namespace gradkit::cdist {
namespace {

// The measured sizes up to which transposing a batch costs less than setting up a tile for it.
struct Limits {
  // Pairs times (coordinates + kPairOverhead).
  int64_t arithmetic;
  // Coordinates times (pairs + kPointCost * points), for points wide enough to fill a tile's lanes.
  int64_t copying;
};
constexpr Limits kForwardLimits{2048, 3600};
constexpr Limits kBackwardLimits{6144, 900};
constexpr int64_t kPointCost = 3;

// The points of a tile of batches, which stay in the L2 cache with their sums.
constexpr int64_t kTileValues = 16 << 10;
constexpr int64_t kMostTileBatches = 256;

class BatchedPlan final : public PairPlan {
 public:
  BatchedPlan(const Problem& problem, bool backward)
      : work_{problem, backward, {}, {}, {}, {}, {}} {
    const auto& [rows, columns] = work_.sides;
    const int64_t coordinates = work_.panels.count;
    const int64_t fitting =
        kTileValues / ((rows.points.count() + columns.points.count()) * coordinates);
    const int64_t share = ceil_div(rows.batches.count(), work_.threads);
    work_.tiles = {
        rows.batches.count(),
        round_up(std::clamp(std::min(fitting, share), kBlock, kMostTileBatches), kBlock)};
    const int64_t pitch = pitch_for(work_.tiles.size);
    for (int side : kSides) {
      const int64_t values = work_.sides[side].points.count() * coordinates * pitch;
      work_.points[side] = reserve_per_thread(work_, values);
      if (work_.sides[side].output != kNotWanted)
        work_.sums[side] = reserve_per_thread(work_, values);
    }
    work_.differences = reserve_per_thread(work_, coordinates * pitch);
    for (Buffer& pairs : work_.pairs)
      pairs = reserve_per_thread(work_, columns.points.count() * pitch);
  }

 private:
  void execute(const Launch& launch) const override { dispatch(work_, launch); }

  BatchedWork work_;
};

}  // namespace

bool suits_batched(const Problem& problem, bool backward) {
  const auto& [rows, columns] = problem.sides;
  const int64_t coordinates = problem.panels.count;
  if (!has_few_points(problem) || coordinates == 0 || coordinates > kPassLength) return false;
  const int64_t pairs = rows.points.count() * columns.points.count();
  const int64_t points = rows.points.count() + columns.points.count();
  if (pairs == 0 || rows.batches.count() < kBlock) return false;
  const Limits& limits = backward ? kBackwardLimits : kForwardLimits;
  if (pairs * (coordinates + kPairOverhead) > limits.arithmetic) return false;
  return coordinates <= kNarrowCoordinates ||
         coordinates * (pairs + kPointCost * points) <= limits.copying;
}

std::unique_ptr<Plan> plan_batched(const Problem& problem, bool backward) {
  return std::make_unique<BatchedPlan>(problem, backward);
}

}  // namespace gradkit::cdist
