// Plans a call of unfold_grad: folds it, has its path picked, and shares its tiles among threads.
#include "ops/windows/plan.h"

#include <algorithm>

#include "core/summation.h"
#include "ops/windows/folding.h"
#include "ops/windows/paths.h"
#include "ops/windows/tiling.h"

namespace gradkit::windows {
namespace {

class GradientPlan final : public Plan {
 public:
  GradientPlan(const Call& call, int axis, int64_t size, int64_t step) {
    const int64_t outputs = element_count(call.outputs[0].shape);
    if (outputs == 0) return;
    fold_call(work_, call, axis, size, step);
    choose_path(work_, call);

    const double values = static_cast<double>(outputs + element_count(call.inputs[0].shape));
    work_.threads = threads_for(values, kThreadValues, call.threads);
    const int64_t least_tasks = work_.threads > 1 ? work_.threads * kLeastTasksPerThread : 1;
    const int64_t sums = cut_into_tiles(work_, std::max(outputs / least_tasks, kLeastTileOutputs));
    const int64_t tasks =
        round_up(std::max(least_tasks, static_cast<int64_t>(values / kTaskValues)), work_.threads);
    work_.task_tiles = ceil_div(work_.tiles, tasks);

    choose_traffic(work_, call);
    if (work_.path == Path::kDirectWindows) return;
    // The last vector may reach past the tile.
    work_.tile_bytes =
        round_up(sums * item_size(compute_dtype(work_.dtype)), kLineBytes) + kLineBytes;
    const int levels = std::max(1, pairwise_depth(ceil_div(work_.terms, kRunLength)));
    work_.thread_bytes = (1 + levels) * work_.tile_bytes;
    reserve_scratch({work_.threads, work_.thread_bytes});
  }

  std::string describe() const override { return work_.tiles > 0 ? paths_of(work_) : ""; }

 private:
  void execute(const Launch& launch) const override {
    if (work_.tiles > 0) dispatch(work_, launch);
  }

  Work work_;
};

}  // namespace

std::unique_ptr<Plan> plan_gradient(const Call& call, int axis, int64_t size, int64_t step) {
  return std::make_unique<GradientPlan>(call, axis, size, step);
}

}  // namespace gradkit::windows
