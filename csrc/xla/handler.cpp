#include "xla/handler.h"

#include <algorithm>
#include <string>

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

// A custom call's buffers as an operator's tensors.
class BoundCall {
 public:
  BoundCall(const CallFrame& frame, const Operator& op)
      : op_(op),
        request_(read_request(frame, op, call_.attributes)),
        batch_(frame.outputs.items[0]->shape),
        loop_rank_(request_.looped ? request_.batch_rank : 0) {
    int64_t used = 0;
    for (size_t i = 0; i < op.inputs.size() && used < frame.inputs.count; ++i) {
      if (request_.absent >> i & 1) continue;
      const Buffer& buffer = *frame.inputs.items[used++];
      bind(buffer, op.inputs[i], true, call_.inputs[i], input_steps_[i]);
      launch_.inputs[i] = static_cast<const std::byte*>(buffer.data);
    }
    if (used < frame.inputs.count) {
      refuse(Reason::kValue, "got ", frame.inputs.count, " operands; expected at most ", used);
    }
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      const Buffer& buffer = *frame.outputs.items[i];
      const int64_t bytes = bind(buffer, op.outputs[i], false, call_.outputs[i], output_steps_[i]);
      launch_.outputs[i] = static_cast<std::byte*>(buffer.data);
      advise_huge_pages(buffer.data, bytes);
    }
    // A stored program may hold any shapes, and symbolic ones have never been checked.
    check_outputs(op, call_, infer(op, call_));
  }

  void run() {
    call_.threads = thread_count();
    const std::unique_ptr<Plan> plan = make_plan(op_, call_);
    const ScratchBuffer scratch(plan->scratch_bytes());
    launch_.scratch = scratch.data();
    run_from(0, *plan, launch_);
  }

 private:
  // `steps` gets the strides of the looped dimensions. Returns the buffer's size in bytes.
  int64_t bind(const Buffer& buffer, const Parameter& parameter, bool may_broadcast,
               TensorMeta& tensor, Dims& steps) const {
    tensor.name = parameter.name;
    tensor.dtype = dtype_of(buffer, parameter);
    Dims shape(buffer.shape, buffer.shape + buffer.rank), strides = shape;
    int64_t bytes = item_size(tensor.dtype);
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      strides[axis] = bytes;
      bytes *= shape[axis];
      if (axis >= request_.batch_rank || shape[axis] == batch_[axis]) continue;
      if (shape[axis] != 1 || !may_broadcast) {
        refuse(Reason::kShape, tensor.name, " has size ", shape[axis], " in mapped dimension ",
               axis, "; expected ", batch_[axis]);
      }
      shape[axis] = batch_[axis];
      strides[axis] = 0;
    }
    steps.append(strides.begin(), strides.begin() + loop_rank_);
    tensor.shape.append(shape.begin() + loop_rank_, shape.end());
    tensor.strides.append(strides.begin() + loop_rank_, strides.end());
    return bytes;
  }

  void run_from(int axis, const Plan& plan, Launch launch) const {
    if (axis == loop_rank_) return plan.run(launch);
    for (int64_t element = 0; element < batch_[axis]; ++element) {
      run_from(axis + 1, plan, launch);
      for (size_t i = 0; i < op_.inputs.size(); ++i) {
        if (call_.inputs[i].present()) launch.inputs[i] += input_steps_[i][axis];
      }
      for (size_t i = 0; i < op_.outputs.size(); ++i) launch.outputs[i] += output_steps_[i][axis];
    }
  }

  const Operator& op_;
  Call call_;
  const Request request_;
  const int64_t* batch_;
  const int loop_rank_;
  Launch launch_;
  Dims input_steps_[kMaxInputs], output_steps_[kMaxOutputs];
};

// XLA refuses a handler that is newer than itself, or a year older. So this one claims the known
// version that is nearest to XLA's, and leaves the verdict on any other to XLA.
void describe_handler(const Version& runtime, Metadata& metadata) {
  const int minor = std::clamp(runtime.minor, kOldestMinorVersion, kNewestMinorVersion);
  metadata.version = {{sizeof(Version), nullptr}, kMajorVersion, minor};
  metadata.traits = 0;
  metadata.state_type = 0;
}

Error* make_error(const Api& api, ErrorCode code, const char* function, const char* reason) {
  const std::string message = std::string(function) + ": " + reason;
  ErrorRequest request{{sizeof(ErrorRequest), nullptr}, message.c_str(), code};
  return api.create_error(&request);
}

}  // namespace

Error* handle(CallFrame* frame) noexcept {
  Extension* extension = frame->header.extension;
  if (extension && extension->type == ExtensionType::kMetadata) {
    describe_handler(frame->api->version,
                     *reinterpret_cast<MetadataExtension*>(extension)->metadata);
    return nullptr;
  }
  const char* function = "gradkit";
  try {
    const Operator& op = find_operator(frame->attributes);
    function = op.name;
    BoundCall(*frame, op).run();
    return nullptr;
  } catch (const Refusal& refusal) {
    const bool no_memory = refusal.reason() == Reason::kMemory;
    return make_error(*frame->api,
                      no_memory ? ErrorCode::kResourceExhausted : ErrorCode::kInvalidArgument,
                      function, refusal.what());
  } catch (const std::exception& error) {
    return make_error(*frame->api, ErrorCode::kInternal, function, error.what());
  }
}

}  // namespace gradkit::xla
