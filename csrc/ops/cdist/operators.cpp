#include "ops/cdist/operators.h"

#include "ops/cdist/plan.h"

namespace gradkit {
namespace {

Dims distance_shape(const TensorMeta& x1, const TensorMeta& x2, double p) {
  if (!(p >= 0)) refuse(Reason::kValue, "p is ", p, "; expected a value from 0 to infinity");
  return cdist::pair_shape(x1, x2);
}

ResultShapes forward_shapes(const Call& call) {
  return {distance_shape(call.inputs[0], call.inputs[1], call.real)};
}

ResultShapes backward_shapes(const Call& call) {
  const auto& [grad, x1, x2, cdist] = call.inputs;
  const Dims pairs = distance_shape(x1, x2, call.real);
  for (const TensorMeta* tensor : {&grad, &cdist}) {
    require_shape(*tensor, pairs, ", a value for each pair of ", x1.name, " ", x1.shape, " and ",
                  x2.name, " ", x2.shape);
  }
  return {x1.shape, x2.shape};
}

constexpr Parameter kForwardInputs[] = {{"x1"}, {"x2"}};
constexpr Parameter kDistances[] = {{"out", Role::kDistances}};
constexpr Parameter kBackwardInputs[] = {{"grad"}, {"x1"}, {"x2"}, {"cdist", Role::kDistances}};
constexpr Parameter kOneGradient[] = {{"out"}};
constexpr Parameter kBothGradients[] = {{"x1_grad"}, {"x2_grad"}};

}  // namespace

const Operator kCdist{"cdist", kForwardInputs, kDistances, 0, forward_shapes, cdist::plan_forward};
const Operator kCdistBackward{"cdist_backward", kBackwardInputs,     kOneGradient, 0,
                              backward_shapes,  cdist::plan_backward};
const Operator kCdistBackwardBoth{"cdist_backward_both", kBackwardInputs,     kBothGradients, 0,
                                  backward_shapes,       cdist::plan_backward};

}  // namespace gradkit
