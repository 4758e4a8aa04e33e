#include "ops/cdist/operators.h"

namespace gradkit {
namespace {

// Checks the two point sets and p, and gives the shape of their distances.
Dims pair_shape(const TensorMeta& x1, const TensorMeta& x2, double p) {
  if (!(p >= 0)) refuse(Reason::kValue, "p is ", p, "; expected a value from 0 to infinity");
  for (const TensorMeta* points : {&x1, &x2}) {
    if (points->rank() < 2) {
      refuse(Reason::kShape, points->name, " has shape ", points->shape,
             "; expected at least 2 dimensions (..., points, coordinates)");
    }
  }
  if (x1.shape.from_end(1) != x2.shape.from_end(1)) {
    refuse(Reason::kShape, x2.name, " has shape ", x2.shape, "; expected a last dimension of ",
           x1.shape.from_end(1), ", as in ", x1.name, " of shape ", x1.shape);
  }
  Dims shape;
  for (int back = greater(x1.rank(), x2.rank()); back > 2; --back) {
    const int64_t size1 = back <= x1.rank() ? x1.shape.from_end(back) : 1;
    const int64_t size2 = back <= x2.rank() ? x2.shape.from_end(back) : 1;
    if (size1 != size2 && size1 != 1 && size2 != 1) {
      refuse(Reason::kShape, x2.name, " has shape ", x2.shape,
             "; expected batch dimensions that broadcast with ", x1.name, " of shape ", x1.shape);
    }
    shape.push_back(size1 == 1 ? size2 : size1);
  }
  shape.push_back(x1.shape.from_end(2));
  shape.push_back(x2.shape.from_end(2));
  return shape;
}

ResultShapes forward_shapes(const Call& call) {
  return {pair_shape(call.inputs[0], call.inputs[1], call.real)};
}

ResultShapes backward_shapes(const Call& call) {
  const auto& [grad, x1, x2, cdist] = call.inputs;
  const Dims pairs = pair_shape(x1, x2, call.real);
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

const Operator kCdist{"cdist", kForwardInputs, kDistances, 0, forward_shapes, nullptr};
const Operator kCdistBackward{"cdist_backward", kBackwardInputs, kOneGradient, 0,
                              backward_shapes,  nullptr};
const Operator kCdistBackwardBoth{"cdist_backward_both", kBackwardInputs, kBothGradients, 0,
                                  backward_shapes,       nullptr};

}  // namespace gradkit
