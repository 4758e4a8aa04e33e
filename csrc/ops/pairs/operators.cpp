#include "ops/pairs/operators.h"

#include "ops/pairs/paths.h"
#include "ops/pairs/plan.h"

namespace gradkit {
namespace {

Dims check_forward(const Call& call) {
  return pairs::check_pairs(call, call.inputs[0], call.inputs[1]);
}

Dims check_backward(const Call& call) {
  const TensorMeta &x1 = call.inputs[pairs::kX1Input], &x2 = call.inputs[pairs::kX2Input];
  const double p = call.attributes[kOrder];
  const Dims shape = pairs::check_pairs(call, x1, x2);
  if (!call.inputs[pairs::kDistanceInput].present() && p != 0 && p != 1 &&
      !call.attributes[kSquared]) {
    refuse(Reason::kDType, "cdist is None; expected an array");
  }
  for (int input : {pairs::kDistanceGradInput, pairs::kDistanceInput}) {
    if (!call.inputs[input].present()) continue;
    require_shape(call.inputs[input], shape, ", a value for each pair of ", x1.name, " ", x1.shape,
                  " and ", x2.name, " ", x2.shape);
  }
  return {};
}

constexpr Parameter kForwardInputs[] = {{"x1"}, {"x2"}};
constexpr Parameter kDistances[] = {{"out", Role::kUnrounded}};
constexpr const AttributeKey* kForwardAttributes[] = {&kOrder, &kUnrounded, &kSquared};

constexpr Parameter kBackwardInputs[] = {
    {"grad"}, {"x1"}, {"x2"}, {.name = "cdist", .role = Role::kUnrounded, .optional = true}};
constexpr Parameter kOneGradient[] = {{.name = "out", .shaped_like = pairs::kX1Input}};
constexpr Parameter kBothGradients[] = {{.name = "x1_grad", .shaped_like = pairs::kX1Input},
                                        {.name = "x2_grad", .shaped_like = pairs::kX2Input}};
constexpr const AttributeKey* kBackwardAttributes[] = {&kOrder, &kSquared};

}  // namespace

const Operator kCdist{"cdist",
                      kForwardInputs,
                      kDistances,
                      kForwardAttributes,
                      check_forward,
                      pairs::plan_cdist,
                      "batched differences products swapped unpacked tabled"};
const Operator kCdistBackward{"cdist_backward",
                              kBackwardInputs,
                              kOneGradient,
                              kBackwardAttributes,
                              check_backward,
                              pairs::plan_cdist_backward,
                              "batched coordinate_lanes pair_lanes quads swapped dealt split_sums "
                              "streamed tabled zeros maxima_again"};
const Operator kCdistBackwardBoth{"cdist_backward_both",
                                  kBackwardInputs,
                                  kBothGradients,
                                  kBackwardAttributes,
                                  check_backward,
                                  pairs::plan_cdist_backward,
                                  "batched coordinate_lanes pair_lanes quads swapped split_sums "
                                  "streamed tabled zeros maxima_again two_passes"};

}  // namespace gradkit
