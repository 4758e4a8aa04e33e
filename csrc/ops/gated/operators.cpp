#include "ops/gated/operators.h"

#include <cmath>
#include <limits>

#include "ops/gated/plan.h"

namespace gradkit {
namespace {

using namespace gated;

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

Dims check_packed(const Call& call) { return half_shape(call.inputs[0], call); }

Dims check_packed_grad(const Call& call) {
  const TensorMeta& x = call.inputs[1];
  require_shape(call.inputs[0], half_shape(x, call), ", which is ", x.name, "'s shape ", x.shape,
                " halved along dim ", call.attributes[kSplitDim]);
  return {};
}

Dims check_halves(const Call& call) {
  const TensorMeta& gate = call.inputs[0];
  require_shape(call.inputs[1], gate.shape, ", the shape of ", gate.name);
  return {};
}

Dims check_halves_grad(const Call& call) {
  const TensorMeta& gate = call.inputs[1];
  for (int other : {2, 0})
    require_shape(call.inputs[other], gate.shape, ", the shape of ", gate.name);
  return {};
}

// One rule for every dtype, so that a call's validity does not depend on it.
void require_float32(const Call& call, const Attribute<double>& attribute) {
  const double value = call.attributes[attribute];
  if (std::abs(value) <= std::numeric_limits<float>::max()) return;
  refuse(Reason::kValue, attribute.name, " is ", value, "; expected a finite float32 value");
}

template <Dims (*check_shapes)(const Call&)>
Dims check_gate_and(const Call& call) {
  const int64_t activation = call.attributes[kActivation];
  if (activation < 0 || activation > static_cast<int64_t>(Activation::kGelu)) {
    refuse(Reason::kValue, "activation is ", activation,
           "; expected 0 (silu), 1 (gelu_tanh) or 2 (gelu)");
  }
  require_float32(call, kAlpha);
  require_float32(call, kOffset);
  if (call.attributes[kAlpha] != 1 && static_cast<Activation>(activation) != Activation::kSilu) {
    refuse(Reason::kValue, "alpha is ", call.attributes[kAlpha],
           "; expected 1, as the activation is not 'silu'");
  }
  if (!(call.attributes[kLimit] >= 0))
    refuse(Reason::kValue, "limit is ", call.attributes[kLimit], "; expected 0 or more");
  return check_shapes(call);
}

constexpr GateParameters kPlainSilu{Activation::kSilu, 1, std::numeric_limits<double>::infinity(),
                                    0};

// SwiGLU's own operators have none of these attributes.
GateParameters gate_of(const Attributes& attributes) {
  if (!attributes.find(kActivation)) return kPlainSilu;
  return {static_cast<Activation>(attributes[kActivation]), attributes[kAlpha], attributes[kLimit],
          attributes[kOffset]};
}

std::unique_ptr<Plan> plan_gate(const Call& call, Direction direction, const Dims& shape,
                                std::initializer_list<View> views) {
  const GateParameters gate = gate_of(call.attributes);
  if (gate != kPlainSilu)
    return std::make_unique<GatedPlan<GateParameters>>(call, gate, direction, shape, views);
  return std::make_unique<GatedPlan<SiluParameters>>(call, SiluParameters{}, direction, shape,
                                                     views);
}

Packing packing_of(const TensorMeta& x, const Call& call) {
  return {split_axis(x, call), call.attributes[kInterleaved]};
}

std::unique_ptr<Plan> plan_packed(const Call& call) {
  const Packing packing = packing_of(call.inputs[0], call);
  return plan_gate(
      call, Direction::kForward, call.outputs[0].shape,
      {packing.half(0, call.inputs, 0), packing.half(1, call.inputs, 0), whole(call.outputs, 0)});
}

std::unique_ptr<Plan> plan_packed_grad(const Call& call) {
  const Packing packing = packing_of(call.inputs[1], call);
  return plan_gate(
      call, Direction::kBackward, call.inputs[0].shape,
      {whole(call.inputs, 0), packing.half(0, call.inputs, 1), packing.half(1, call.inputs, 1),
       packing.half(0, call.outputs, 0), packing.half(1, call.outputs, 0)});
}

std::unique_ptr<Plan> plan_halves(const Call& call) {
  return plan_gate(call, Direction::kForward, call.inputs[0].shape,
                   {whole(call.inputs, 0), whole(call.inputs, 1), whole(call.outputs, 0)});
}

std::unique_ptr<Plan> plan_halves_grad(const Call& call) {
  return plan_gate(call, Direction::kBackward, call.inputs[0].shape,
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
constexpr const AttributeKey* kGate[] = {&kActivation, &kAlpha, &kLimit, &kOffset};
constexpr const AttributeKey* kSplitGate[] = {&kSplitDim, &kActivation, &kAlpha,
                                              &kLimit,    &kOffset,     &kInterleaved};
constexpr char kPaths[] = GRADKIT_ELEMENTWISE_PATHS;
constexpr char kPackedGradientPaths[] = GRADKIT_ELEMENTWISE_PATHS " streamed_together";

}  // namespace

const Operator kSwiglu{"swiglu", kPacked, kHalved, kSplit, check_packed, plan_packed, kPaths};
const Operator kSwigluGrad{"swiglu_grad",     kGradAndPacked,   kPackedGradient,     kSplit,
                           check_packed_grad, plan_packed_grad, kPackedGradientPaths};
const Operator kSiluMul{"silu_mul", kHalves, kProduct, {}, check_halves, plan_halves, kPaths};
const Operator kSiluMulGrad{"silu_mul_grad",   kGradAndHalves,   kHalfGradients, {},
                            check_halves_grad, plan_halves_grad, kPaths};

const Operator kGated{"gated",     kPacked, kHalved, kSplitGate, check_gate_and<check_packed>,
                      plan_packed, kPaths};
const Operator kGatedGrad{"gated_grad",
                          kGradAndPacked,
                          kPackedGradient,
                          kSplitGate,
                          check_gate_and<check_packed_grad>,
                          plan_packed_grad,
                          kPackedGradientPaths};
const Operator kGatedMul{"gated_mul", kHalves, kProduct, kGate, check_gate_and<check_halves>,
                         plan_halves, kPaths};
const Operator kGatedMulGrad{
    "gated_mul_grad", kGradAndHalves, kHalfGradients, kGate, check_gate_and<check_halves_grad>,
    plan_halves_grad, kPaths};

}  // namespace gradkit
