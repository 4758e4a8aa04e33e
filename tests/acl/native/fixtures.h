// Device memory, a small call, and a way to hold a stream still.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "acl/acl.h"
#include "aclnnop/aclnn_grouped_bias_add_grad.h"
#include "harness.h"

using Sizes = std::vector<int64_t>;
using Floats = std::vector<float>;

inline constexpr int kBadParam = ACL_ERROR_INVALID_PARAM;
inline constexpr int kNull = ACLNN_ERR_PARAM_NULLPTR;
inline constexpr int kInvalid = ACLNN_ERR_PARAM_INVALID;

void nap(int milliseconds);

void* allocate(size_t bytes);
aclrtStream new_stream();
aclrtEvent new_event();
bool is_complete(aclrtEvent event);

template <class T>
void store(void* block, const std::vector<T>& values) {
  const size_t bytes = values.size() * sizeof(T);
  OK(aclrtMemcpy(block, bytes, values.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));
}

template <class T>
void* upload(const std::vector<T>& values) {
  void* block = allocate(values.size() * sizeof(T));
  store(block, values);
  return block;
}

Floats download(const void* block, size_t count);

// Empty `strides` mean contiguous.
aclTensor* view(void* data, const Sizes& shape, const Sizes& strides = {}, int64_t offset = 0,
                aclDataType dtype = ACL_FLOAT, aclFormat format = ACL_FORMAT_ND);

// Sums the rows (1, 2), (3, 4) and (5, 6) in two groups. The call needs a workspace.
struct RowSums {
  static inline const Floats kUntouched{-1, -1, -1, -1};
  static inline const Floats kExpected{1, 2, 8, 10};

  RowSums() { plan(); }
  // Makes a new executor, and destroys the tensors that it was made from.
  void plan();
  aclnnStatus run(aclrtStream stream) const {
    return aclnnGroupedBiasAddGrad(workspace, size, executor, stream);
  }
  Floats result() const { return download(out, 4); }
  void free_blocks() const;

  void* rows = upload(Floats{1, 2, 3, 4, 5, 6});
  void* ends = upload(Sizes{1, 3});
  void* out = upload(kUntouched);
  void* workspace = nullptr;
  uint64_t size = 0;
  aclOpExecutor* executor = nullptr;
};

// Stalls a stream inside a task until it is opened, so that order is tested without timing. The
// task copies from an unreadable page, and the fault's handler waits. One may be closed at a time.
class Gate {
 public:
  // Returns once the stream is stalled. The task writes one byte to `target`, if that is given.
  explicit Gate(aclrtStream stream, void* target = nullptr);
  void open();
  // Checks that `call`, made on another thread, returns only after the gate opens.
  void check_blocks(const std::function<void()>& call);
};
