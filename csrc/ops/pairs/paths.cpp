#include "ops/pairs/paths.h"

#include <algorithm>
#include <cmath>

#include "ops/pairs/backward/plan.h"
#include "ops/pairs/batched/plan.h"
#include "ops/pairs/sinks/nearest/plan.h"
#include "ops/pairs/sinks/soft/plan.h"
#include "ops/pairs/sinks/stored.h"

namespace gradkit::pairs {
namespace {

// Whether each gradient's sums are a single run.
bool has_few_points(const Problem& problem) {
  return greater(problem.sides[kRows].points.count(), problem.sides[kColumns].points.count()) <
         kRunLength;
}

// Whether the batches are so many and so small that they should take the lanes.
bool suits_batched(const Problem& problem, const BatchedLimits& limits) {
  const auto& [rows, columns] = problem.sides;
  const int64_t coordinates = problem.panels.count;
  if (!has_few_points(problem) || coordinates == 0 || coordinates > kPassLength) return false;
  const int64_t pairs = rows.points.count() * columns.points.count();
  const int64_t points = rows.points.count() + columns.points.count();
  if (pairs == 0 || rows.batches.count() < kBlock) return false;
  if (pairs * (coordinates + kPairOverhead) > limits.arithmetic) return false;
  return coordinates <= kMostPairLaneCoordinates ||
         coordinates * (pairs + kBatchedPointCost * points) <= limits.copying;
}

bool is_euclidean(const Problem& problem) {
  return problem.norm == Norm::kTwo || problem.norm == Norm::kSquared;
}

// A distance's bits follow from this, so the numbers of points have no say.
Metric choose_metric(const Problem& problem) {
  const bool is_wide = problem.panels.count >= kLeastProductCoordinates;
  return is_euclidean(problem) && is_wide ? Metric::kProducts : Metric::kDifferences;
}

// The same for a search.
Metric choose_search_metric(const Problem& problem) {
  const bool is_wide = problem.panels.count >= kLeastScreenedCoordinates;
  return is_euclidean(problem) && is_wide ? Metric::kStripes : Metric::kDifferences;
}

// In both of these, a tiny cache sends small calls down the path of large ones.
bool suits_screen(const NearestWork& search, int64_t cache_bytes) {
  const auto& [rows, columns] = search.sides;
  return choose_search_metric(search) == Metric::kStripes &&
         search.panels.count <= kMostScreenedCoordinates &&
         rows.points.count() >= std::min(kLeastScreenedQueries, cache_bytes) &&
         columns.points.count() >= 2 * kPairsPerCandidate * search.k;
}

// At these p, the arithmetic on a box's gaps is monotonic as it stands.
bool suits_boxes(const NearestWork& search, int queries, int64_t cache_bytes) {
  const int64_t points = search.sides[1 - queries].points.count();
  return (is_euclidean(search) || search.norm == Norm::kOne || search.norm == Norm::kInfinity) &&
         search.panels.count >= 1 && search.panels.count <= kBoxCoordinates &&
         search.sides[queries].points.count() >= std::min(kLeastBoxedQueries, cache_bytes) &&
         points >= std::min(kLeastBoxedPoints + kLeafPoints * (search.k - 1), cache_bytes) &&
         points <= INT32_MAX;
}

// Lanes run along the columns, so those should be many, and adjacent in the result. A distance has
// the same bits either way round.
bool is_better_swapped(const Problem& problem) {
  const Nest &rows = problem.sides[kRows].points, &columns = problem.sides[kColumns].points;
  if (std::min(rows.count(), columns.count()) < kBlock) return rows.count() > columns.count();
  const auto step = [](const Nest& points) {
    return magnitude(points.axis(points.rank() - 1).strides[kDistance]);
  };
  return step(rows) < step(columns);
}

// Whether the pairs lie closer along x1's points, and are enough to be worth reading that way.
bool has_transposed_pairs(const Problem& problem) {
  const Nest &rows = problem.sides[kRows].points, &columns = problem.sides[kColumns].points;
  if (rows.rank() != 1 || columns.rank() != 1) return false;
  const auto lead = [&](Operand operand) {
    return magnitude(columns.axis(0).strides[operand]) - magnitude(rows.axis(0).strides[operand]);
  };
  return std::min(rows.count(), columns.count()) >= kLeastDealtPoints && lead(kDistanceGrad) >= 0 &&
         lead(kDistance) > 0;
}

// A row's bits follow from this, so the number of rows has a say only where the order is the same.
BackwardPath choose_backward(const Problem& problem) {
  const int64_t coordinates = problem.panels.count;
  const bool has_run_of_columns = problem.sides[kColumns].points.count() >= kRunLength;
  if (is_euclidean(problem) && coordinates >= kLeastQuadCoordinates && has_run_of_columns)
    return {Sums::kQuads};
  if (coordinates > kMostPairLaneCoordinates || has_few_points(problem))
    return {Sums::kCoordinateLanes};
  // Less than a run of x2's points would leave lanes idle, so x1's points take the lanes.
  if (!has_run_of_columns) return {Sums::kPairLanes, Rows::kSwapped};
  const bool both = problem.sides[kColumns].output != kNotWanted;
  return {Sums::kPairLanes, !both && has_transposed_pairs(problem) ? Rows::kDealt : Rows::kX1};
}

// Each gradient in a pass of its own, which has no copies of it for the other side's tasks.
class TwoPassPlan final : public Plan {
 public:
  TwoPassPlan(Problem problem, BackwardPath path, int64_t cache_bytes) {
    for (std::unique_ptr<Plan>& pass : passes_) {
      Problem one_side = problem;
      one_side.sides[kColumns].output = kNotWanted;
      pass = plan_backward(one_side, path, cache_bytes);
      std::swap(problem.sides[kRows], problem.sides[kColumns]);
    }
    reserve_scratch({std::max(passes_[0]->scratch_bytes(), passes_[1]->scratch_bytes())});
  }

  std::string describe() const override { return "two_passes " + passes_[0]->describe(); }

 private:
  void execute(const Launch& launch) const override {
    for (const std::unique_ptr<Plan>& pass : passes_) pass->run(launch);
  }

  std::unique_ptr<Plan> passes_[2];
};

// One pass of quads shares only the weighing between the gradients, and gives the same bits as two.
bool suits_two_passes(const Call& call, const Problem& problem, const Plan& one_pass) {
  const auto values = static_cast<double>(element_count(call.outputs[0].shape) +
                                          element_count(call.outputs[1].shape));
  const double allowed = values * item_size(compute_dtype(problem.dtype)) +
                         1.0 * problem.threads * std::min(kScratchPerThread, call.cache_bytes);
  return problem.sides[kRows].points.count() > 0 && one_pass.scratch_bytes() > allowed;
}

std::unique_ptr<Plan> plan_for_given_distances(const Call& call) {
  const Problem problem =
      fold_problem(call, kX1Input, call.inputs[kDistanceInput], &call.inputs[kDistanceGradInput]);
  if (problem.norm != Norm::kZero && suits_batched(problem, kBatchedBackwardLimits))
    return plan_batched_backward(problem);
  const BackwardPath path = choose_backward(problem);
  std::unique_ptr<Plan> plan = plan_backward(problem, path, call.cache_bytes);
  if (path.sums_in == Sums::kQuads && call.outputs[1].present() &&
      suits_two_passes(call, problem, *plan))
    return std::make_unique<TwoPassPlan>(problem, path, call.cache_bytes);
  return plan;
}

// A backward whose distances are not the caller's.
class SubstitutingPlan final : public Plan {
 public:
  SubstitutingPlan(Call call, bool finds_maxima) {
    TensorMeta& distances = call.inputs[kDistanceInput];
    // Tiles are laid out by the distances, even where the terms ignore them.
    distances = call.inputs[kDistanceGradInput];
    if (finds_maxima) {
      distances = contiguous_meta("the float32 distances", DType::kFloat32, distances.shape);
      check_layout(distances);
      forward_ = plan_cdist({{call.inputs[kX1Input], call.inputs[kX2Input]},
                             {distances},
                             call.attributes,
                             call.threads});
    }
    backward_ = plan_for_given_distances(call);
    reserve_scratch(
        {std::max(forward_ ? forward_->scratch_bytes() : 0, backward_->scratch_bytes())});
    if (forward_) distances_offset_ = reserve_scratch({byte_span(distances).last});
  }

  std::string describe() const override {
    return (forward_ ? "maxima_again " : "") + backward_->describe();
  }

 private:
  void execute(const Launch& launch) const override {
    Launch backward = launch;
    backward.inputs[kDistanceInput] = launch.inputs[kDistanceGradInput];
    if (forward_) {
      std::byte* distances = launch.scratch + distances_offset_;
      forward_->run({{launch.inputs[kX1Input], launch.inputs[kX2Input]},
                     {distances},
                     launch.scratch,
                     launch.interrupt});
      backward.inputs[kDistanceInput] = distances;
    }
    backward_->run(backward);
  }

  std::unique_ptr<Plan> forward_, backward_;
  int64_t distances_offset_ = 0;
};

std::unique_ptr<Plan> plan_soft_values(const Call& call, Soft kind) {
  const Problem problem = fold_soft(call, kind);
  return plan_soft(call, kind, problem, choose_metric(problem));
}

// The tiles are measured again with the forward's bits, on which softmin's weights rely.
std::unique_ptr<Plan> plan_soft_backward(const Call& call, Soft kind) {
  const Problem problem = fold_soft(call, kind);
  const bool in_pair_lanes = problem.panels.count <= kMostPairLaneCoordinates &&
                             problem.sides[kColumns].points.count() >= kRunLength;
  return plan_soft_gradient(call, kind, problem, choose_metric(problem),
                            in_pair_lanes ? Sums::kPairLanes : Sums::kCoordinateLanes);
}

}  // namespace

Norm choose_norm(double p, DType dtype) {
  if (p == 0) return Norm::kZero;
  if (p <= kLargestVanishingOrder) return Norm::kVanishing;
  if (p == 0.5) return Norm::kHalf;
  if (p == 1) return Norm::kOne;
  if (p == 1.5) return Norm::kOneAndHalf;
  if (p == 2) return Norm::kTwo;
  if (p == 3) return Norm::kThree;
  if (p <= kLargestTabledOrder && dtype != DType::kFloat64) return Norm::kTabled;
  return std::isinf(p) ? Norm::kInfinity : Norm::kOther;
}

std::unique_ptr<Plan> plan_cdist(const Call& call) {
  const Problem problem = fold_problem(call, 0, call.outputs[0], nullptr);
  const Metric metric = choose_metric(problem);
  if (suits_batched(problem, kBatchedForwardLimits)) return plan_batched_forward(problem, metric);
  return plan_stored(problem, metric, is_better_swapped(problem));
}

std::unique_ptr<Plan> plan_cdist_backward(const Call& call) {
  const TensorMeta& distances = call.inputs[kDistanceInput];
  if (!distances.present() || call.attributes[kSquared])
    return std::make_unique<SubstitutingPlan>(call, false);
  // At p = infinity a term needs the pair's exact maximum, which a 16-bit distance has lost.
  if (item_size(distances.dtype) == 2 && std::isinf(static_cast<float>(call.attributes[kOrder])))
    return std::make_unique<SubstitutingPlan>(call, true);
  return plan_for_given_distances(call);
}

std::unique_ptr<Plan> plan_knn(const Call& call) {
  const NearestWork search = fold_search(call);
  return plan_searches(call, search,
                       {{.queries = 0,
                         .metric = choose_search_metric(search),
                         .screens = suits_screen(search, call.cache_bytes),
                         .uses_boxes = suits_boxes(search, 0, call.cache_bytes)}});
}

std::unique_ptr<Plan> plan_chamfer(const Call& call) {
  const NearestWork search = fold_search(call);
  const Metric metric = choose_search_metric(search);
  if (suits_boxes(search, 0, call.cache_bytes) && suits_boxes(search, 1, call.cache_bytes)) {
    return plan_searches(call, search,
                         {{.queries = 0, .metric = metric, .uses_boxes = true},
                          {.queries = 1, .metric = metric, .uses_boxes = true}});
  }
  // One pass over all the pairs costs no more than two screened ones. The columns' lists are kept
  // for each task, so those are the smaller cloud.
  const int larger = search.sides[1].points.count() > search.sides[0].points.count();
  return plan_searches(call, search, {{.queries = larger, .metric = metric, .both_ways = true}});
}

std::unique_ptr<Plan> plan_softmin(const Call& call) {
  return plan_soft_values(call, Soft::kSoftmin);
}

std::unique_ptr<Plan> plan_softmin_backward(const Call& call) {
  return plan_soft_backward(call, Soft::kSoftmin);
}

std::unique_ptr<Plan> plan_kernel_sum(const Call& call) {
  return plan_soft_values(call, Soft::kKernelSum);
}

std::unique_ptr<Plan> plan_kernel_sum_backward(const Call& call) {
  return plan_soft_backward(call, Soft::kKernelSum);
}

}  // namespace gradkit::pairs
