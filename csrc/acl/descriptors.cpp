#include "acl/descriptors.h"

#include "acl/handles.h"

namespace gradkit::acl {
namespace {

// Far above what any operator takes. A larger size is surely garbage, and is not read.
constexpr uint64_t kMaxIntArraySize = 1 << 16;

// ND with strides in bytes, as NumPy's need not be whole elements. Only gradkit.aclnn passes it.
constexpr auto kByteStridesFormat = aclFormat{0x6e756d70};

auto& tensors = *new HandleTable<const Tensor>(
    ACLNN_ERR_PARAM_INVALID, "a tensor from aclCreateTensor that has not been destroyed");
auto& int_arrays = *new HandleTable<const IntArray>(
    ACLNN_ERR_PARAM_INVALID, "an array from aclCreateIntArray that has not been destroyed");

void require_list(const char* name, const int64_t* values, const char* size_name, uint64_t size,
                  uint64_t limit) {
  if (size > limit) {
    fail(ACLNN_ERR_PARAM_INVALID, size_name, " is ", size, "; expected at most ", limit);
  }
  if (size > 0) require_pointer(ACLNN_ERR_PARAM_NULLPTR, name, values);
}

}  // namespace

std::shared_ptr<const Tensor> find_tensor(const char* name, const aclTensor* handle) {
  return tensors.find(lock_runtime(), name, handle);
}

std::shared_ptr<const IntArray> find_int_array(const char* name, const aclIntArray* handle) {
  return int_arrays.find(lock_runtime(), name, handle);
}

}  // namespace gradkit::acl

using namespace gradkit;
using namespace gradkit::acl;

aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t* stride, int64_t offset, aclFormat format,
                           const int64_t* /*storageDims*/, uint64_t /*storageDimsNum*/,
                           void* tensorData) {
  void* handle = nullptr;
  guarded(__func__, [&] {
    require_list("viewDims", viewDims, "viewDimsNum", viewDimsNum, kMaxRank);
    const auto tensor = std::make_shared<Tensor>(
        Tensor{dataType, format, Dims(viewDims, viewDims + viewDimsNum), {}, offset, tensorData});
    if (stride) tensor->strides.emplace(stride, stride + viewDimsNum);
    if (format == kByteStridesFormat) {
      tensor->format = ACL_FORMAT_ND;
      tensor->strides_are_bytes = true;
    }
    const Lock lock = lock_runtime();
    tensor->origin = origin_of(lock, tensorData);
    handle = tensors.add(lock, tensor);
  });
  return static_cast<aclTensor*>(handle);
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  return guarded(__func__, [&] {
    if (tensor) tensors.remove(lock_runtime(), "tensor", tensor);
  });
}

aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
  void* handle = nullptr;
  guarded(__func__, [&] {
    require_list("value", value, "size", size, kMaxIntArraySize);
    const auto array = std::make_shared<IntArray>(value, value + size);
    handle = int_arrays.add(lock_runtime(), array);
  });
  return static_cast<aclIntArray*>(handle);
}

aclnnStatus aclDestroyIntArray(const aclIntArray* array) {
  return guarded(__func__, [&] {
    if (array) int_arrays.remove(lock_runtime(), "array", array);
  });
}
