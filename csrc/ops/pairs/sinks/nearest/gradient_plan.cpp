#include "ops/pairs/sinks/nearest/gradient_plan.h"

#include <algorithm>

#include "ops/pairs/plan.h"
#include "ops/pairs/sinks/nearest/gradient.h"

namespace gradkit::pairs {
namespace {

class ChosenPlan final : public PairPlan {
 public:
  explicit ChosenPlan(const Call& call) {
    const TensorMeta &own = call.inputs[kOwn], &indices = call.inputs[kChosenIndices];
    Problem problem = start_problem(call, own, compute_dtype(own.dtype));
    work_.norm = problem.norm;
    work_.p = problem.p;
    work_.of_neighbours = call.attributes[kOfNeighbours];
    for (int operand = 0; operand < kChosenOperands; ++operand) {
      const TensorMeta& tensor = operand == kOwnGrad ? call.outputs[0] : call.inputs[operand];
      ChosenLayout& layout = work_.layouts[operand];
      layout.dtype = tensor.dtype;
      layout.row_stride = stride_at(&tensor, 2);
      layout.column_stride = stride_at(&tensor, 1);
      for (int back = indices.rank(); back > 2; --back) {
        const int64_t size = size_at(indices, back);
        (size_at(own, back) == size ? layout.clouds : layout.repeats)
            .append({size, {{stride_at(&tensor, back)}}});
      }
    }
    work_.others = size_at(call.inputs[kOthers], 2);
    work_.queries = size_at(indices, 2);
    work_.slots = size_at(indices, 1);
    work_.queries_ahead = ceil_div(kChosenPairsAhead, std::max<int64_t>(work_.slots, 1));
    work_.panels = {size_at(own, 1), kPassLength};
    work_.points = {element_count(own.shape) > 0 ? size_at(own, 2) : 0, 1};
    if (work_.points.count == 0) return;

    const int64_t clouds = work_.layouts[kOwn].clouds.count();
    const int64_t pairs = element_count(indices.shape) / clouds;
    const double cost =
        (1.0 * pairs + work_.points.count) * (work_.panels.count + kChosenPairOverhead);
    problem.threads = work_.threads =
        threads_for(cost * clouds, lesser(kChosenGrain, 1.0 * call.cache_bytes), call.threads);
    work_.points.size =
        std::max<int64_t>(1, work_.points.count * std::min(1.0, kChosenGrain / cost));
    work_.stack =
        reserve_per_thread(problem, kPassLength, pairwise_depth(ceil_div(pairs, kRunLength)));
    if (!work_.of_neighbours) return;
    work_.slot_bits = __builtin_ctzll(power_of_two_from(work_.slots));
    work_.ends_offset = reserve_scratch({clouds, work_.points.count + 1, sizeof(int64_t)});
    work_.pairs_offset = reserve_scratch({clouds, pairs, sizeof(int64_t)});
  }

  std::string describe() const override {
    if (work_.points.count == 0) return "";
    return work_.of_neighbours ? "by_neighbour" : "by_query";
  }

 private:
  void execute(const Launch& launch) const override {
    if (work_.points.count > 0) dispatch(work_, launch);
  }

  ChosenWork work_;
};

}  // namespace

std::unique_ptr<Plan> plan_knn_backward(const Call& call) {
  return std::make_unique<ChosenPlan>(call);
}

}  // namespace gradkit::pairs
