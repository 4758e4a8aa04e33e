#include "ops/unfold/operators.h"

#include "ops/unfold/plan.h"

namespace gradkit {
namespace {

enum { kDim, kSize, kStep, kInputSizes };

// As in PyTorch, a 0-d input counts as one element along dim 0, and its windows are 1-d.
Dims windowed_shape(const Dims& input, const Dims& integers, const char* input_name) {
  const int64_t size = integers[kSize], step = integers[kStep];
  if (input.size() >= kMaxRank) {
    refuse(Reason::kShape, input_name, " has ", input.size(), " dimensions; expected at most ",
           kMaxRank - 1);
  }
  const int axis = resolve_dim(integers[kDim], greater(input.size(), 1), input_name);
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

ResultShapes unfold_shapes(const Call& call) {
  return {windowed_shape(call.inputs[0].shape, call.integers, call.inputs[0].name)};
}

ResultShapes unfold_grad_shapes(const Call& call) {
  const Dims sizes(call.integers.begin() + kInputSizes, call.integers.end());
  for (int64_t size : sizes) {
    if (size < 0) refuse(Reason::kShape, "input_sizes is ", sizes, "; expected no negative size");
    if (size > kMaxSpanBytes)
      refuse(Reason::kMemory, "input_sizes is ", sizes, ", which is too large to allocate");
  }
  require_shape(call.inputs[0], windowed_shape(sizes, call.integers, "input_sizes"),
                " for input_sizes ", sizes, ", dim ", call.integers[kDim], ", size ",
                call.integers[kSize], " and step ", call.integers[kStep]);
  return {sizes};
}

std::unique_ptr<Plan> plan_unfold_grad(const Call& call) {
  const int axis = resolve_dim(call.integers[kDim], greater(call.outputs[0].rank(), 1), "out");
  return unfold::plan_gradient(call, axis, call.integers[kSize], call.integers[kStep]);
}

constexpr Parameter kUnfoldInputs[] = {{"x"}};
constexpr Parameter kGradInputs[] = {{"grad_out"}};
constexpr Parameter kOut[] = {{"out"}};

}  // namespace

const Operator kUnfold{"unfold", kUnfoldInputs, kOut, kInputSizes, unfold_shapes, nullptr};
const Operator kUnfoldGrad{"unfold_grad", kGradInputs,        kOut,
                           kInputSizes,   unfold_grad_shapes, plan_unfold_grad};

}  // namespace gradkit
