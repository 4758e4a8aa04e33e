// The backward pass of a mixture-of-experts layer, y = swiglu(h + bias[expert]), on two streams.
// One computes the gradient of h. The other waits for it, and sums each expert's rows.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "acl/acl.h"
#include "aclnnop/aclnn_grouped_bias_add_grad.h"
#include "aclnnop/aclnn_swi_glu_grad.h"

namespace {

void check(int status) {
  if (status == ACL_SUCCESS) return;
  std::fprintf(stderr, "status %d: %s\n", status, aclGetRecentErrMsg());
  std::exit(1);
}

// Device memory that is freed with its owner. Freeing waits for queued work.
struct Block {
  explicit Block(size_t size) : size(size) {
    if (size > 0) check(aclrtMalloc(&data, size, ACL_MEM_MALLOC_HUGE_FIRST));
  }
  Block(const Block&) = delete;
  ~Block() {
    if (data) aclrtFree(data);
  }

  void* data = nullptr;
  size_t size;
};

// A contiguous tensor in a block of its own.
struct Tensor {
  template <class T>
  Tensor(const std::vector<int64_t>& shape, aclDataType dtype, const std::vector<T>& values)
      : block(values.size() * sizeof(T)),
        handle(aclCreateTensor(shape.data(), shape.size(), dtype, nullptr, 0, ACL_FORMAT_ND,
                               shape.data(), shape.size(), block.data)) {
    check(
        aclrtMemcpy(block.data, block.size, values.data(), block.size, ACL_MEMCPY_HOST_TO_DEVICE));
  }
  ~Tensor() { aclDestroyTensor(handle); }

  Block block;
  aclTensor* handle;
};

const int64_t kTokens = 10, kExperts = 3, kWidth = 16;

bool backward(aclrtStream first, aclrtStream second, aclrtEvent ready) {
  const std::vector<int32_t> tokens_of_expert = {6, 0, 4};
  std::vector<float> sums(kExperts * 2 * kWidth);
  Tensor y_grad({kTokens, kWidth}, ACL_FLOAT, std::vector<float>(kTokens * kWidth, 1));
  Tensor h({kTokens, 2 * kWidth}, ACL_FLOAT, std::vector<float>(kTokens * 2 * kWidth, 2));
  Tensor h_grad({kTokens, 2 * kWidth}, ACL_FLOAT, std::vector<float>(kTokens * 2 * kWidth));
  Tensor counts({kExperts}, ACL_INT32, tokens_of_expert);
  Tensor bias_grad({kExperts, 2 * kWidth}, ACL_FLOAT, sums);

  // The first phase checks the arguments, and says how much workspace the second needs.
  uint64_t size;
  aclOpExecutor* executor;
  check(aclnnSwiGluGradGetWorkspaceSize(y_grad.handle, h.handle, -1, h_grad.handle, &size,
                                        &executor));
  Block swiglu_workspace(size);
  check(aclnnSwiGluGrad(swiglu_workspace.data, size, executor, first));
  check(aclrtRecordEvent(ready, first));

  check(aclnnGroupedBiasAddGradV2GetWorkspaceSize(h_grad.handle, counts.handle, /*groupIdxType=*/1,
                                                  bias_grad.handle, &size, &executor));
  Block sum_workspace(size);
  check(aclrtStreamWaitEvent(second, ready));
  check(aclnnGroupedBiasAddGradV2(sum_workspace.data, size, executor, second));
  check(aclrtSynchronizeStream(second));
  check(aclrtMemcpy(sums.data(), bias_grad.block.size, bias_grad.block.data, bias_grad.block.size,
                    ACL_MEMCPY_DEVICE_TO_HOST));

  // Every token has A = B = 2, so it adds B * silu'(A) to each gate entry of its expert's bias.
  const double s = 1 / (1 + std::exp(-2.0)), per_token = 2 * (s + 2 * s * (1 - s));
  bool right = true;
  for (int expert = 0; expert < kExperts; ++expert) {
    const float sum = sums[expert * 2 * kWidth];
    std::printf("expert %d: %d tokens, bias gradient %.4f\n", expert, tokens_of_expert[expert],
                sum);
    right = right && std::fabs(sum - tokens_of_expert[expert] * per_token) < 1e-4;
  }

  // A mistake gets the device's status, and a message that explains it.
  const aclnnStatus status =
      aclnnSwiGluGradGetWorkspaceSize(y_grad.handle, h.handle, 2, h_grad.handle, &size, &executor);
  std::printf("status %d: %s\n", status, aclGetRecentErrMsg());
  return right && status == ACLNN_ERR_PARAM_INVALID;
}

}  // namespace

int main() {
  aclrtStream first, second;
  aclrtEvent ready;
  check(aclInit(nullptr));
  check(aclrtSetDevice(0));
  check(aclrtCreateStream(&first));
  check(aclrtCreateStream(&second));
  check(aclrtCreateEvent(&ready));

  const bool right = backward(first, second, ready);

  check(aclrtDestroyEvent(ready));
  check(aclrtDestroyStream(first));
  check(aclrtDestroyStream(second));
  check(aclrtResetDevice(0));
  check(aclFinalize());
  return right ? 0 : 1;
}
