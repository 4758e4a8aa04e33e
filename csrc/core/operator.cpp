#include "core/operator.h"

#include "core/float_mode.h"
#include "core/overlap.h"

namespace gradkit {
namespace {

void check_dtype(const TensorMeta& tensor, Role role, const TensorMeta& first) {
  if (is_floating(tensor.dtype) == (role == Role::kIndex)) {
    refuse(Reason::kDType, tensor.name, " has dtype ", tensor.dtype, "; expected ",
           accepted_dtypes(role));
  }
  if (role == Role::kScale) {
    if (item_size(tensor.dtype) > 2) return;
    refuse(Reason::kDType, tensor.name, " has dtype ", tensor.dtype, "; expected ",
           accepted_dtypes(role));
  }
  if (role == Role::kComputeType) {
    if (tensor.dtype == compute_dtype(first.dtype)) return;
    refuse(Reason::kDType, tensor.name, " has dtype ", tensor.dtype, "; expected ",
           compute_dtype(first.dtype), ", the compute type of ", first.name);
  }
  if (role == Role::kIndex || tensor.dtype == first.dtype) return;
  const bool may_widen = role == Role::kUnrounded && item_size(first.dtype) == 2;
  if (may_widen && tensor.dtype == DType::kFloat32) return;
  refuse(Reason::kDType, tensor.name, " has dtype ", tensor.dtype, "; expected ", first.dtype,
         ", the dtype of ", first.name, may_widen ? ", or float32" : "");
}

void refuse_overlap(Overlap overlap, const TensorMeta& output, const char* other) {
  if (overlap == Overlap::kNo) return;
  refuse(Reason::kOverlap, output.name, overlap == Overlap::kYes ? " overlaps " : " may overlap ",
         other, "; expected each of its elements to have memory of its own");
}

bool same_layout(const TensorMeta& a, const TensorMeta& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

}  // namespace

const char* accepted_dtypes(Role role) {
  if (role == Role::kScale) return "float32 or float64";
  return role == Role::kIndex ? "int32 or int64" : "float32, float16, bfloat16 or float64";
}

DType result_dtype(const Parameter& output, DType values, const Attributes& attributes) {
  if (output.role == Role::kIndex) return DType::kInt64;
  if (output.role == Role::kComputeType) return compute_dtype(values);
  return output.role == Role::kUnrounded && attributes[kUnrounded] ? compute_dtype(values) : values;
}

Results infer(const Operator& op, Call& call) {
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (call.inputs[i].present()) {
      check_dtype(call.inputs[i], op.inputs[i].role, call.inputs[0]);
      check_layout(call.inputs[i]);
    } else if (!op.inputs[i].optional) {
      refuse(Reason::kDType, op.inputs[i].name, " is None; expected an array");
    }
  }
  const Dims own_shape = op.check_shapes(call);
  Results results;
  for (size_t i = 0; const Parameter& output : op.outputs) {
    Result& result = results.of[i++];
    result.dtype = result_dtype(output, call.inputs[0].dtype, call.attributes);
    const Dims& shape =
        output.shaped_like == kOwnShape ? own_shape : call.inputs[output.shaped_like].shape;
    result.shape.append(shape.begin(), shape.end() - output.summed_dims);
  }
  return results;
}

void check_outputs(const Operator& op, Call& call, const Results& results) {
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    TensorMeta& output = call.outputs[i];
    check_dtype(output, op.outputs[i].role, call.inputs[0]);
    require_shape(output, results.of[i].shape, ", the shape of the result");
    check_layout(output);
    refuse_overlap(self_overlap(output), output, "itself");
  }
}

void check_addresses(const Operator& op, const Call& call, const Launch& launch) {
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    const TensorMeta& output = call.outputs[i];
    const auto keep_apart = [&](const TensorMeta& other, const void* data) {
      refuse_overlap(mutual_overlap(output, launch.outputs[i], other, data), output, other.name);
    };
    for (size_t j = 0; j < op.inputs.size(); ++j) {
      const bool replaced = op.inputs[j].role == Role::kReplaceable &&
                            launch.inputs[j] == launch.outputs[i] &&
                            same_layout(call.inputs[j], output);
      if (call.inputs[j].present() && !replaced) keep_apart(call.inputs[j], launch.inputs[j]);
    }
    for (size_t j = 0; j < i; ++j) keep_apart(call.outputs[j], launch.outputs[j]);
  }
}

std::unique_ptr<Plan> make_plan(const Operator& op, const Call& call) {
  if (!op.plan) refuse(Reason::kValue, "this operator is a view and has no kernel");
  active_isa();  // A bad GRADKIT_ISA is refused here rather than halfway through a run.
  const StandardFloatMode mode;
  return op.plan(call);
}

}  // namespace gradkit
