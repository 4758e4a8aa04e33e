#include "ops/windows/operators.h"

#include "ops/windows/paths.h"
#include "ops/windows/plan.h"

namespace gradkit {
namespace {

// As in PyTorch, a 0-d input counts as one element along dim 0, and its windows are 1-d.
Dims windowed_shape(const Dims& input, const Attributes& attributes, const char* input_name) {
  const int64_t size = attributes[kWindowSize], step = attributes[kWindowStep];
  if (input.size() >= kMaxRank) {
    refuse(Reason::kShape, input_name, " has ", input.size(), " dimensions; expected at most ",
           kMaxRank - 1);
  }
  const int axis = resolve_dim(attributes[kWindowDim], greater(input.size(), 1), input_name);
  const int64_t length = input.size() > 0 ? input[axis] : 1;
  if (size < 0 || size > length) {
    refuse(Reason::kValue, "size is ", size, "; expected a value from 0 to ", length,
           ", the length of ", input_name, " along dim");
  }
  if (step <= 0) refuse(Reason::kValue, "step is ", step, "; expected a positive value");
  Dims shape = input;
  if (input.size() > 0) shape[axis] = (length - size) / step + 1;
  shape.push_back(size);
  return shape;
}

Dims check_unfold(const Call& call) {
  return windowed_shape(call.inputs[0].shape, call.attributes, call.inputs[0].name);
}

Dims check_unfold_grad(const Call& call) {
  const Dims sizes = call.attributes[kInputSizes];
  for (int64_t size : sizes) {
    if (size < 0) refuse(Reason::kShape, "input_sizes is ", sizes, "; expected no negative size");
    if (size > kMaxSpanBytes)
      refuse(Reason::kMemory, "input_sizes is ", sizes, ", which is too large to allocate");
  }
  require_shape(call.inputs[0], windowed_shape(sizes, call.attributes, "input_sizes"),
                " for input_sizes ", sizes, ", dim ", call.attributes[kWindowDim], ", size ",
                call.attributes[kWindowSize], " and step ", call.attributes[kWindowStep]);
  return sizes;
}

std::unique_ptr<Plan> plan_unfold_grad(const Call& call) {
  const int axis =
      resolve_dim(call.attributes[kWindowDim], greater(call.outputs[0].rank(), 1), "out");
  return windows::plan_gradient(call, axis, call.attributes[kWindowSize],
                                call.attributes[kWindowStep]);
}

constexpr Parameter kUnfoldInputs[] = {{"x"}};
constexpr Parameter kGradInputs[] = {{"grad_out"}};
constexpr Parameter kOut[] = {{"out"}};
constexpr const AttributeKey* kWindow[] = {&kWindowDim, &kWindowSize, &kWindowStep};
constexpr const AttributeKey* kSizesAndWindow[] = {&kInputSizes, &kWindowDim, &kWindowSize,
                                                   &kWindowStep};

}  // namespace

const Operator kUnfold{"unfold", kUnfoldInputs, kOut, kWindow, check_unfold, nullptr};
const Operator kUnfoldGrad{"unfold_grad",     kGradInputs,      kOut,           kSizesAndWindow,
                           check_unfold_grad, plan_unfold_grad, windows::kPaths};

}  // namespace gradkit
