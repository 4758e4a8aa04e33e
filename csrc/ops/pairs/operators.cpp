#include "ops/pairs/operators.h"

#include "ops/pairs/paths.h"
#include "ops/pairs/plan.h"

namespace gradkit {
namespace {

Dims distance_shape(const TensorMeta& x1, const TensorMeta& x2, double p) {
  if (!(p >= 0)) refuse(Reason::kValue, "p is ", p, "; expected a value from 0 to infinity");
  return pairs::pair_shape(x1, x2);
}

Dims check_forward(const Call& call) {
  return distance_shape(call.inputs[0], call.inputs[1], call.attributes[kOrder]);
}

Dims check_backward(const Call& call) {
  const TensorMeta &x1 = call.inputs[pairs::kX1Input], &x2 = call.inputs[pairs::kX2Input];
  const double p = call.attributes[kOrder];
  const Dims shape = distance_shape(x1, x2, p);
  if (!call.inputs[pairs::kDistanceInput].present() && p != 0 && p != 1) {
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
constexpr const AttributeKey* kForwardAttributes[] = {&kOrder, &kUnrounded};

constexpr Parameter kBackwardInputs[] = {
    {"grad"}, {"x1"}, {"x2"}, {.name = "cdist", .role = Role::kUnrounded, .optional = true}};
constexpr Parameter kOneGradient[] = {{.name = "out", .shaped_like = pairs::kX1Input}};
constexpr Parameter kBothGradients[] = {{.name = "x1_grad", .shaped_like = pairs::kX1Input},
                                        {.name = "x2_grad", .shaped_like = pairs::kX2Input}};
constexpr const AttributeKey* kBackwardAttributes[] = {&kOrder};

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
                                  "streamed tabled zeros maxima_again"};

}  // namespace gradkit
