#include "ops/pairs/batched/plan.h"

#include <algorithm>

namespace gradkit::pairs {
namespace {

class BatchedPlan final : public PairPlan {
 public:
  BatchedPlan(const Problem& problem, bool backward, Metric metric)
      : work_{problem, backward, metric, {}, {}, {}, {}, {}} {
    const auto& [rows, columns] = work_.sides;
    const int64_t coordinates = work_.panels.count;
    const int64_t fitting =
        kBatchedTileValues / ((rows.points.count() + columns.points.count()) * coordinates);
    const int64_t share = ceil_div(rows.batches.count(), work_.threads);
    work_.tiles = {
        rows.batches.count(),
        round_up(std::clamp(std::min(fitting, share), kBlock, kMostTileBatches), kBlock)};
    const int64_t pitch = tile_pitch(work_.tiles.size);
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

  std::string describe() const override {
    return names_of_taken({{"batched", true},
                           {"products", work_.metric == Metric::kProducts},
                           {"tabled", work_.norm == Norm::kTabled}});
  }

 private:
  void execute(const Launch& launch) const override { dispatch(work_, launch); }

  BatchedWork work_;
};

}  // namespace

std::unique_ptr<Plan> plan_batched_forward(const Problem& problem, Metric metric) {
  return std::make_unique<BatchedPlan>(problem, false, metric);
}

std::unique_ptr<Plan> plan_batched_backward(const Problem& problem) {
  return std::make_unique<BatchedPlan>(problem, true, Metric::kDifferences);
}

}  // namespace gradkit::pairs
