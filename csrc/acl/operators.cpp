// The seven operators: their product rows, and the limits that a device adds to the core's rules.
#include "ops/pairs/operators.h"

#include <cmath>
#include <cstring>

#include "acl/executor.h"
#include "acl/first_phase.h"
#include "acl/values.h"
#include "aclnnop/aclnn_cdist.h"
#include "aclnnop/aclnn_cdist_backward.h"
#include "aclnnop/aclnn_grouped_bias_add_grad.h"
#include "aclnnop/aclnn_swi_glu.h"
#include "aclnnop/aclnn_swi_glu_grad.h"
#include "aclnnop/aclnn_unfold_grad.h"
#include "ops/gated/operators.h"
#include "ops/grouped_bias/operators.h"
#include "ops/windows/operators.h"

namespace gradkit::acl {
namespace {

constexpr Products kA3AndA2 = kA3 | kA2;
constexpr DeviceOperator kDeviceGrouped{kGroupedBiasAddGrad, kA3AndA2, kA3AndA2};
constexpr DeviceOperator kDeviceSwiglu{kSwiglu, k950 | kA3AndA2 | kInference, k950 | kA3AndA2};
constexpr DeviceOperator kDeviceSwigluGrad{kSwigluGrad, kDeviceSwiglu.products,
                                           kDeviceSwiglu.bfloat16_products};
constexpr DeviceOperator kDeviceUnfoldGrad{kUnfoldGrad, kA3AndA2, kA3AndA2,
                                           ACLNN_ERR_INNER_TILING_ERROR};
constexpr DeviceOperator kDeviceCdist{kCdist, kA3AndA2, kA3AndA2};
constexpr DeviceOperator kDeviceCdistBackward{kCdistBackward, kA3AndA2, kA3AndA2};

constexpr int kMaxDeviceRank = 8;
constexpr int64_t kMaxGroups = 2048;
constexpr int64_t kSwiGluAlignmentBytes = 64;

void require_rank(const TensorMeta& tensor, int least, int most) {
  if (tensor.rank() >= least && tensor.rank() <= most) return;
  refuse(Reason::kShape, tensor.name, " has shape ", tensor.shape, ", of rank ", tensor.rank(),
         "; expected ", least, " to ", most, " dimensions");
}

void configure_grouped(Call& call, int64_t group_idx_type) {
  if (group_idx_type != 0 && group_idx_type != 1) {
    refuse(Reason::kValue, "groupIdxType is ", group_idx_type, "; expected 0 (ends) or 1 (counts)");
  }
  const TensorMeta& index = call.inputs[1];
  if (index.present() && element_count(index.shape) > kMaxGroups) {
    refuse(Reason::kShape, index.name, " has ", element_count(index.shape),
           " entries; expected at most ", kMaxGroups);
  }
  call.attributes.set(kCounts, group_idx_type == 1);
}

// The core checks the rest of the values' rules.
std::function<void(const Launch&)> int32_limit_check(const Call& call) {
  const TensorMeta& index = call.inputs[1];
  if (!index.present() || index.dtype != DType::kInt64) return {};
  return
      [name = index.name, count = index.shape[0], stride = index.strides[0]](const Launch& launch) {
        for (int64_t i = 0; i < count; ++i) {
          int64_t value;
          std::memcpy(&value, launch.inputs[1] + i * stride, sizeof value);
          if (value > INT32_MAX) {
            refuse(Reason::kValue, name, "[", i, "] is ", value, "; expected at most ", INT32_MAX,
                   ", the largest INT32");
          }
        }
      };
}

aclnnStatus plan_grouped(const char* function, const aclTensor* grad_y, const aclTensor* group_idx,
                         std::initializer_list<OtherArgument> others, int64_t group_idx_type,
                         const aclTensor* out, uint64_t* workspace_size, aclOpExecutor** executor) {
  return run_first_phase(
      {.function = function,
       .op = kDeviceGrouped,
       .tensors = {{"gradY", grad_y}, {"groupIdxOptional", group_idx}, {"out", out}},
       .others = others,
       .configure = [&](Call& call) { configure_grouped(call, group_idx_type); },
       .value_check = int32_limit_check},
      workspace_size, executor);
}

void configure_swiglu(Call& call, const TensorMeta& x, int64_t dim) {
  require_rank(x, 1, kMaxDeviceRank);
  if (element_count(x.shape) == 0) {
    refuse(Reason::kShape, x.name, " has shape ", x.shape, "; expected a tensor that is not empty");
  }
  const int64_t item_bytes = item_size(x.dtype);
  if (strict_mode() && x.shape.from_end(1) % (kSwiGluAlignmentBytes / item_bytes) != 0) {
    refuse(Reason::kShape, x.name, " has shape ", x.shape, " and elements of ", item_bytes,
           " bytes; expected a last dimension that is a multiple of ", kSwiGluAlignmentBytes,
           " bytes long, as GRADKIT_ACL_STRICT is 1");
  }
  call.attributes.set(kSplitDim, dim);
}

void require_contiguous_if_strict(const TensorMeta& tensor) {
  if (!strict_mode()) return;
  TensorMeta contiguous = contiguous_meta(tensor.name, tensor.dtype, tensor.shape);
  check_layout(contiguous);
  if (tensor.strides == contiguous.strides) return;
  refuse(Reason::kShape, tensor.name, " has shape ", tensor.shape, " and byte strides ",
         tensor.strides, "; expected a contiguous tensor, as GRADKIT_ACL_STRICT is 1");
}

void configure_unfold(Call& call, const IntArray& sizes, int64_t dim, int64_t size, int64_t step) {
  const int64_t rank = std::ssize(sizes);
  if (rank < 1 || rank >= kMaxDeviceRank) {
    refuse(Reason::kShape, "inputSizes has ", rank, " entries; expected 1 to ", kMaxDeviceRank - 1);
  }
  if (dim < 0 || dim < rank - 2 || dim >= rank) {
    refuse(Reason::kValue, "dim is ", dim, "; expected ", rank - 1,
           rank > 1 ? " or " + std::to_string(rank - 2) : "",
           ": the last or second-to-last dimension of inputSizes, counted from 0");
  }
  const bool last = dim == rank - 1, wide = call.inputs[0].dtype == DType::kFloat32;
  const int64_t limit = last ? (wide ? 49088 : 32720) : (wide ? 88 : 72);
  for (const auto& [name, value] : {std::pair{"size", size}, std::pair{"step", step}}) {
    if (value >= 1 && value <= limit) continue;
    refuse(Reason::kValue, name, " is ", value, "; expected a value from 1 to ", limit,
           " along the ", last ? "last" : "second-to-last", " dimension in ", call.inputs[0].dtype);
  }
  // The core's message would offer a size of 0.
  if (sizes[dim] >= 0 && size > sizes[dim]) {
    refuse(Reason::kValue, "size is ", size, "; expected at most ", sizes[dim],
           ", the length of inputSizes along dim");
  }
  call.attributes.set(kInputSizes, {sizes.data(), sizes.data() + rank});
  call.attributes.set(kWindowDim, dim);
  call.attributes.set(kWindowSize, size);
  call.attributes.set(kWindowStep, step);
}

// The forward broadcasts inputs of different ranks, but the backward does not.
void require_one_rank(const Call& call) {
  const TensorMeta& first = call.inputs[0];
  require_rank(first, 2, kMaxDeviceRank - 1);
  for (const TensorMeta& input : call.inputs) {
    if (!input.present() || input.rank() == first.rank()) continue;
    refuse(Reason::kShape, input.name, " has shape ", input.shape, "; expected ", first.rank(),
           " dimensions, like ", first.name, " of shape ", first.shape);
  }
}

void configure_cdist(Call& call, float p) {
  for (const TensorMeta& input : call.inputs) {
    if (input.present()) require_rank(input, 2, kMaxDeviceRank - 1);
  }
  if (!(p >= 0 || p == -1)) {
    refuse(Reason::kValue, "p is ", p, "; expected a value from 0 to infinity, or -1 for infinity");
  }
  call.attributes.set(kOrder, p == -1 ? INFINITY : p);
}

// The device does not broadcast x1.
void require_rows_of_grad(const TensorMeta& x1, const TensorMeta& grad) {
  Dims expected = grad.shape;
  expected[grad.rank() - 1] = x1.shape.from_end(1);
  require_shape(x1, expected, ": all but its last dimension as in ", grad.name, " of shape ",
                grad.shape);
}

}  // namespace
}  // namespace gradkit::acl

using namespace gradkit;
using namespace gradkit::acl;

aclnnStatus aclnnGroupedBiasAddGradGetWorkspaceSize(const aclTensor* gradY,
                                                    const aclTensor* groupIdxOptional,
                                                    aclTensor* out, uint64_t* workspaceSize,
                                                    aclOpExecutor** executor) {
  return plan_grouped("aclnnGroupedBiasAddGrad", gradY, groupIdxOptional, {}, 0, out, workspaceSize,
                      executor);
}

aclnnStatus aclnnGroupedBiasAddGradV2GetWorkspaceSize(const aclTensor* gradY,
                                                      const aclTensor* groupIdxOptional,
                                                      int64_t groupIdxType, aclTensor* out,
                                                      uint64_t* workspaceSize,
                                                      aclOpExecutor** executor) {
  return plan_grouped("aclnnGroupedBiasAddGradV2", gradY, groupIdxOptional,
                      {{"groupIdxType", groupIdxType}}, groupIdxType, out, workspaceSize, executor);
}

aclnnStatus aclnnSwiGluGetWorkspaceSize(const aclTensor* x, int64_t dim, const aclTensor* out,
                                        uint64_t* workspaceSize, aclOpExecutor** executor) {
  return run_first_phase(
      {.function = "aclnnSwiGlu",
       .op = kDeviceSwiglu,
       .tensors = {{"x", x}, {"out", out}},
       .others = {{"dim", dim}},
       .configure = [&](Call& call) { configure_swiglu(call, call.inputs[0], dim); }},
      workspaceSize, executor);
}

aclnnStatus aclnnSwiGluGradGetWorkspaceSize(const aclTensor* yGrad, const aclTensor* x, int64_t dim,
                                            const aclTensor* out, uint64_t* workspaceSize,
                                            aclOpExecutor** executor) {
  const auto configure = [&](Call& call) {
    configure_swiglu(call, call.inputs[1], dim);
    require_contiguous_if_strict(call.inputs[0]);
  };
  return run_first_phase({.function = "aclnnSwiGluGrad",
                          .op = kDeviceSwigluGrad,
                          .tensors = {{"yGrad", yGrad}, {"x", x}, {"out", out}},
                          .others = {{"dim", dim}},
                          .configure = configure},
                         workspaceSize, executor);
}

aclnnStatus aclnnUnfoldGradGetWorkspaceSize(const aclTensor* gradOut, const aclIntArray* inputSizes,
                                            int64_t dim, int64_t size, int64_t step,
                                            const aclTensor* gradIn, uint64_t* workspaceSize,
                                            aclOpExecutor** executor) {
  std::shared_ptr<const IntArray> sizes;
  const auto find_sizes = [&] {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "inputSizes", inputSizes);
    sizes = find_int_array("inputSizes", inputSizes);
  };
  return run_first_phase(
      {.function = "aclnnUnfoldGrad",
       .op = kDeviceUnfoldGrad,
       .tensors = {{"gradOut", gradOut}, {"gradIn", gradIn}},
       .others = {{"inputSizes", inputSizes}, {"dim", dim}, {"size", size}, {"step", step}},
       .check_pointers = find_sizes,
       .configure = [&](Call& call) { configure_unfold(call, *sizes, dim, size, step); }},
      workspaceSize, executor);
}

aclnnStatus aclnnCdistGetWorkspaceSize(const aclTensor* x1, const aclTensor* x2, float p,
                                       int64_t computeMode, const aclTensor* out,
                                       uint64_t* workspaceSize, aclOpExecutor** executor) {
  return run_first_phase({.function = "aclnnCdist",
                          .op = kDeviceCdist,
                          .tensors = {{"x1", x1}, {"x2", x2}, {"out", out}},
                          .others = {{"p", p}, {"computeMode", computeMode}},
                          .configure = [&](Call& call) { configure_cdist(call, p); }},
                         workspaceSize, executor);
}

aclnnStatus aclnnCdistBackwardGetWorkspaceSize(const aclTensor* grad, const aclTensor* x1,
                                               const aclTensor* x2, const aclTensor* cdist, float p,
                                               aclTensor* out, uint64_t* workspaceSize,
                                               aclOpExecutor** executor) {
  const auto configure = [&](Call& call) {
    require_one_rank(call);
    configure_cdist(call, p);
    require_rows_of_grad(call.inputs[1], call.inputs[0]);
  };
  return run_first_phase(
      {.function = "aclnnCdistBackward",
       .op = kDeviceCdistBackward,
       .tensors = {{"grad", grad}, {"x1", x1}, {"x2", x2}, {"cdist", cdist}, {"out", out}},
       .others = {{"p", p}},
       .configure = configure},
      workspaceSize, executor);
}

#define GRADKIT_SECOND_PHASE(name)                                                   \
  aclnnStatus name(void* workspace, uint64_t workspaceSize, aclOpExecutor* executor, \
                   aclrtStream stream) {                                             \
    return second_phase(#name, workspace, workspaceSize, executor, stream);          \
  }

GRADKIT_SECOND_PHASE(aclnnGroupedBiasAddGrad)
GRADKIT_SECOND_PHASE(aclnnGroupedBiasAddGradV2)
GRADKIT_SECOND_PHASE(aclnnSwiGlu)
GRADKIT_SECOND_PHASE(aclnnSwiGluGrad)
GRADKIT_SECOND_PHASE(aclnnUnfoldGrad)
GRADKIT_SECOND_PHASE(aclnnCdist)
GRADKIT_SECOND_PHASE(aclnnCdistBackward)
