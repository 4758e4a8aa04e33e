#include "ops/pairs/operators.h"

#include "ops/pairs/paths.h"
#include "ops/pairs/sinks/soft/plan.h"

namespace gradkit {
namespace {

using pairs::Soft;

template <Soft kind>
Dims check_soft(const Call& call) {
  const TensorMeta &x1 = call.inputs[0], &x2 = call.inputs[1],
                   &weights = call.inputs[pairs::kWeightsInput];
  pairs::check_pairs(call, x1, x2);
  constexpr int kOwnDims = kind == Soft::kSoftmin ? 1 : 2;
  if (weights.present() &&
      (weights.rank() < kOwnDims || weights.shape.from_end(kOwnDims) != x2.shape.from_end(2))) {
    refuse(Reason::kShape, weights.name, " has shape ", weights.shape, "; expected (..., ",
           x2.shape.from_end(2), kind == Soft::kSoftmin ? "), a value" : ", C), a row",
           " for each point of ", x2.name, " ", x2.shape);
  }
  Dims shape = pairs::soft_batch(call, kind);
  shape.push_back(x1.shape.from_end(2));
  if (kind == Soft::kKernelSum) shape.push_back(weights.shape.from_end(1));
  return shape;
}

template <Soft kind>
Dims check_soft_gradient(const Call& call) {
  const Dims result = check_soft<kind>(call), batch = pairs::soft_batch(call, kind);
  constexpr int kOwnDims[] = {2, 2, kind == Soft::kSoftmin ? 1 : 2, 0};
  for (int input = 0; input < pairs::kSoftInputs && call.inputs[input].present(); ++input) {
    const TensorMeta& tensor = call.inputs[input];
    if (input > pairs::kEpsInput) {
      require_shape(tensor, result, ", the shape of the result");
    } else {
      Dims expected = batch;
      expected.append(tensor.shape.end() - kOwnDims[input], tensor.shape.end());
      require_shape(tensor, expected, ", with all of the batch");
    }
  }
  return {};
}

constexpr Parameter kEps{"eps", Role::kScale};
constexpr Parameter kLeast{"least", Role::kComputeType}, kTotal{"total", Role::kComputeType};
constexpr Parameter kResultGrad{"grad", Role::kUnrounded};

constexpr Parameter kSoftminInputs[] = {
    {"x1"}, {"x2"}, {.name = "bias", .role = Role::kUnrounded, .optional = true}, kEps};
constexpr Parameter kSoftminOutputs[] = {{"out", Role::kUnrounded}, kLeast, kTotal};
constexpr Parameter kKernelSumInputs[] = {{"x1"}, {"x2"}, {"v"}, kEps};
constexpr Parameter kKernelSumOutputs[] = {{"out", Role::kUnrounded}};
constexpr const AttributeKey* kSoftAttributes[] = {&kOrder, &kSquared, &kUnrounded};

constexpr Parameter gradient_of(int input, const char* name) {
  return {.name = name, .role = Role::kComputeType, .shaped_like = input};
}
constexpr Parameter kSoftminGradientInputs[] = {
    {"x1"}, {"x2"}, {"bias", Role::kUnrounded}, kEps, kResultGrad, kLeast, kTotal};
constexpr Parameter kKernelSumGradientInputs[] = {{"x1"}, {"x2"}, {"v"}, kEps, kResultGrad};
constexpr Parameter kSoftGradients[] = {gradient_of(0, "x1_grad"), gradient_of(1, "x2_grad"),
                                        gradient_of(pairs::kWeightsInput, "weights_grad"),
                                        gradient_of(pairs::kEpsInput, "eps_grad")};
constexpr const AttributeKey* kSoftGradientAttributes[] = {&kOrder, &kSquared,   &kOfX1,
                                                           &kOfX2,  &kOfWeights, &kOfEps};

constexpr const char* kSoftPaths = "differences products tabled split_sums";
constexpr const char* kSoftGradientPaths =
    "differences products tabled split_sums pair_lanes coordinate_lanes";

}  // namespace

const Operator kSoftmin{"softmin",
                        kSoftminInputs,
                        kSoftminOutputs,
                        kSoftAttributes,
                        check_soft<Soft::kSoftmin>,
                        pairs::plan_softmin,
                        kSoftPaths};
const Operator kKernelSum{"kernel_sum",
                          kKernelSumInputs,
                          kKernelSumOutputs,
                          kSoftAttributes,
                          check_soft<Soft::kKernelSum>,
                          pairs::plan_kernel_sum,
                          kSoftPaths};
const Operator kSoftminBackward{"softmin_backward",
                                kSoftminGradientInputs,
                                kSoftGradients,
                                kSoftGradientAttributes,
                                check_soft_gradient<Soft::kSoftmin>,
                                pairs::plan_softmin_backward,
                                kSoftGradientPaths};
const Operator kKernelSumBackward{"kernel_sum_backward",
                                  kKernelSumGradientInputs,
                                  kSoftGradients,
                                  kSoftGradientAttributes,
                                  check_soft_gradient<Soft::kKernelSum>,
                                  pairs::plan_kernel_sum_backward,
                                  kSoftGradientPaths};

}  // namespace gradkit
