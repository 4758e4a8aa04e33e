#include "xla/planned_call.h"

#include "xla/request.h"

namespace gradkit::xla {
namespace {

DType dtype_of(const Buffer& buffer, const Parameter& parameter) {
  switch (buffer.type) {
    case ElementType::kFloat32:
      return DType::kFloat32;
    case ElementType::kFloat16:
      return DType::kFloat16;
    case ElementType::kBFloat16:
      return DType::kBFloat16;
    case ElementType::kFloat64:
      return DType::kFloat64;
    case ElementType::kInt32:
      return DType::kInt32;
    case ElementType::kInt64:
      return DType::kInt64;
    default:
      refuse(Reason::kDType, parameter.name, " has an unsupported dtype; expected ",
             accepted_dtypes(parameter.role));
  }
}

// Fills in `tensor`, with any mapped dimension of size 1 repeated over the batch.
PlannedCall::Operand read_buffer(const Buffer& buffer, std::span<const Parameter> parameters,
                                 size_t index, const Request& request, TensorMeta& tensor) {
  tensor.name = parameters[index].name;
  tensor.dtype = dtype_of(buffer, parameters[index]);
  Dims shape(buffer.shape, buffer.shape + buffer.rank), strides = shape;
  int64_t bytes = item_size(tensor.dtype);
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = bytes;
    bytes *= shape[axis];
    if (axis >= request.batch.size() || shape[axis] == request.batch[axis]) continue;
    if (shape[axis] != 1) {
      refuse(Reason::kShape, tensor.name, " has size ", shape[axis], " in mapped dimension ", axis,
             "; expected 1 or ", request.batch[axis]);
    }
    shape[axis] = request.batch[axis];
    strides[axis] = 0;
  }
  const int looped = request.looped ? request.batch.size() : 0;
  tensor.shape.append(shape.begin() + looped, shape.end());
  tensor.strides.append(strides.begin() + looped, strides.end());
  return {index, bytes, {strides.begin(), strides.begin() + looped}};
}

}  // namespace

PlannedCall::PlannedCall(const CallFrame& frame, const Operator& op, int threads) {
  Call call;
  call.threads = threads;
  const Request request = read_request(frame, op, call.attributes);
  if (request.looped) loop_.assign(request.batch.begin(), request.batch.end());
  for (size_t i = 0; i < op.inputs.size() && std::ssize(inputs_) < frame.inputs.count; ++i) {
    if (request.absent >> i & 1) continue;
    const Buffer& buffer = *frame.inputs.items[inputs_.size()];
    inputs_.push_back(read_buffer(buffer, op.inputs, i, request, call.inputs[i]));
  }
  if (std::ssize(inputs_) < frame.inputs.count) {
    refuse(Reason::kValue, "got ", frame.inputs.count, " operands; expected at most ",
           inputs_.size());
  }
  for (size_t i = 0; i < op.outputs.size(); ++i)
    outputs_.push_back(
        read_buffer(*frame.outputs.items[i], op.outputs, i, request, call.outputs[i]));
  // A stored program may hold any shapes, and symbolic ones have never been checked.
  check_outputs(op, call, infer(op, call));
  plan_ = make_plan(op, call);
}

void PlannedCall::run(const CallFrame& frame) const {
  const ScratchBuffer scratch(plan_->scratch_bytes());
  Launch launch = blank_;
  launch.scratch = scratch.data();
  for (size_t i = 0; i < inputs_.size(); ++i)
    launch.inputs[inputs_[i].parameter] = static_cast<std::byte*>(frame.inputs.items[i]->data);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    launch.outputs[i] = static_cast<std::byte*>(frame.outputs.items[i]->data);
    advise_huge_pages(launch.outputs[i], outputs_[i].bytes);
  }
  loop_.empty() ? plan_->run(launch) : run_from(0, launch);
}

void PlannedCall::run_from(size_t axis, Launch launch) const {
  for (int64_t element = 0; element < loop_[axis]; ++element) {
    axis + 1 == loop_.size() ? plan_->run(launch) : run_from(axis + 1, launch);
    for (const Operand& input : inputs_) launch.inputs[input.parameter] += input.steps[axis];
    for (const Operand& output : outputs_) launch.outputs[output.parameter] += output.steps[axis];
  }
}

}  // namespace gradkit::xla
