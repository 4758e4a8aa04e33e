#include "ops/pairs/sinks/stored.h"

namespace gradkit::pairs {
namespace {

class StoredPlan final : public WalkPlan {
 public:
  StoredPlan(const Problem& problem, Metric metric, bool swapped)
      : swapped_(swapped), work_{{problem, metric}} {
    auto& [rows, columns] = work_.sides;
    if (swapped) std::swap(rows, columns);
    choose_tiles(work_);
    // Tasks that share no columns pack none twice.
    for (Side side : {kColumns, kRows}) {
      split_tasks(work_, side, rows.batches.count(),
                  work_.threads > 1 ? kTasksPerThread * work_.threads : 1);
    }
    reserve_tiles(work_);
  }

  std::string describe() const override { return paths_of(work_) + (swapped_ ? " swapped" : ""); }

 private:
  void execute(const Launch& launch) const override { dispatch(work_, launch); }

  bool swapped_;
  StoredWork work_;
};

}  // namespace

std::unique_ptr<Plan> plan_stored(const Problem& problem, Metric metric, bool swapped) {
  return std::make_unique<StoredPlan>(problem, metric, swapped);
}

}  // namespace gradkit::pairs
