#include "ops/gated/operators.h"

#include "ops/gated/plan.h"

namespace gradkit {
namespace {

using gated::Direction, gated::second_half, gated::View, gated::whole;

int split_axis(const TensorMeta& x, const Call& call) {
  if (x.rank() == 0) refuse(Reason::kShape, x.name, " has shape (); expected at least 1 dimension");
  return resolve_dim(call.attributes[kSplitDim], x.rank(), x.name);
}

Dims half_shape(const TensorMeta& x, const Call& call) {
  const int axis = split_axis(x, call);
  if (x.shape[axis] % 2 != 0) {
    refuse(Reason::kShape, x.name, " has shape ", x.shape, "; expected an even size along dim ",
           call.attributes[kSplitDim]);
  }
  Dims shape = x.shape;
  shape[axis] /= 2;
  return shape;
}

Dims check_swiglu(const Call& call) { return half_shape(call.inputs[0], call); }

Dims check_swiglu_grad(const Call& call) {
  const TensorMeta& x = call.inputs[1];
  require_shape(call.inputs[0], half_shape(x, call), ", which is ", x.name, "'s shape ", x.shape,
                " halved along dim ", call.attributes[kSplitDim]);
  return {};
}

Dims check_silu_mul(const Call& call) {
  const TensorMeta& gate = call.inputs[0];
  require_shape(call.inputs[1], gate.shape, ", the shape of ", gate.name);
  return {};
}

Dims check_silu_mul_grad(const Call& call) {
  const TensorMeta& gate = call.inputs[1];
  for (int other : {2, 0})
    require_shape(call.inputs[other], gate.shape, ", the shape of ", gate.name);
  return {};
}

std::unique_ptr<Plan> plan_silu(const Call& call, Direction direction, const Dims& shape,
                                std::initializer_list<View> views) {
  using Parameters = gated::SiluParameters;
  return std::make_unique<gated::GatedPlan<Parameters>>(call, Parameters{}, direction, shape,
                                                        views);
}

std::unique_ptr<Plan> plan_swiglu(const Call& call) {
  const int axis = split_axis(call.inputs[0], call);
  return plan_silu(
      call, Direction::kForward, call.outputs[0].shape,
      {whole(call.inputs, 0), second_half(call.inputs, 0, axis), whole(call.outputs, 0)});
}

std::unique_ptr<Plan> plan_swiglu_grad(const Call& call) {
  const int axis = split_axis(call.inputs[1], call);
  return plan_silu(call, Direction::kBackward, call.inputs[0].shape,
                   {whole(call.inputs, 0), whole(call.inputs, 1), second_half(call.inputs, 1, axis),
                    whole(call.outputs, 0), second_half(call.outputs, 0, axis)});
}

std::unique_ptr<Plan> plan_silu_mul(const Call& call) {
  return plan_silu(call, Direction::kForward, call.inputs[0].shape,
                   {whole(call.inputs, 0), whole(call.inputs, 1), whole(call.outputs, 0)});
}

std::unique_ptr<Plan> plan_silu_mul_grad(const Call& call) {
  return plan_silu(call, Direction::kBackward, call.inputs[0].shape,
                   {whole(call.inputs, 0), whole(call.inputs, 1), whole(call.inputs, 2),
                    whole(call.outputs, 0), whole(call.outputs, 1)});
}

constexpr Parameter kPacked[] = {{"x"}};
constexpr Parameter kGradAndPacked[] = {{"y_grad"}, {"x", Role::kReplaceable}};
constexpr Parameter kHalves[] = {{"gate", Role::kReplaceable}, {"up", Role::kReplaceable}};
constexpr Parameter kGradAndHalves[] = {{"y_grad"}, {"gate"}, {"up"}};
constexpr Parameter kHalved[] = {{"out"}};
constexpr Parameter kPackedGradient[] = {{.name = "out", .shaped_like = 1}};
constexpr Parameter kProduct[] = {{.name = "out", .shaped_like = 0}};
constexpr Parameter kHalfGradients[] = {{.name = "gate_grad", .shaped_like = 1},
                                        {.name = "up_grad", .shaped_like = 2}};
constexpr const AttributeKey* kSplit[] = {&kSplitDim};
constexpr char kPaths[] = GRADKIT_ELEMENTWISE_PATHS;
constexpr char kPackedGradientPaths[] = GRADKIT_ELEMENTWISE_PATHS " streamed_together";

}  // namespace

const Operator kSwiglu{"swiglu", kPacked, kHalved, kSplit, check_swiglu, plan_swiglu, kPaths};
const Operator kSwigluGrad{"swiglu_grad",     kGradAndPacked,   kPackedGradient,     kSplit,
                           check_swiglu_grad, plan_swiglu_grad, kPackedGradientPaths};
const Operator kSiluMul{"silu_mul", kHalves, kProduct, {}, check_silu_mul, plan_silu_mul, kPaths};
const Operator kSiluMulGrad{"silu_mul_grad",     kGradAndHalves,     kHalfGradients, {},
                            check_silu_mul_grad, plan_silu_mul_grad, kPaths};

}  // namespace gradkit
