#include "acl/tensors.h"

#include <algorithm>
#include <string>

#include "acl/handles.h"
#include "acl/types.h"
#include "acl/values.h"

namespace gradkit::acl {
namespace {

// ND with strides in bytes, as NumPy's need not be whole elements. Only gradkit.aclnn passes it.
constexpr auto kByteStridesFormat = aclFormat{0x6e756d70};

using TensorList = std::vector<const aclTensor*>;

auto& tensors = *new HandleTable<Tensor>(
    ACLNN_ERR_PARAM_INVALID, "a tensor from aclCreateTensor that has not been destroyed");
auto& tensor_lists = *new HandleTable<const TensorList>(
    ACLNN_ERR_PARAM_INVALID, "a list from aclCreateTensorList that has not been destroyed");

void require_live_entries(const Lock& lock, const char* name, const TensorList& list) {
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i]) tensors.find(lock, (name + ('[' + std::to_string(i) + ']')).c_str(), list[i]);
  }
}

std::shared_ptr<const Tensor> queried_tensor(const aclTensor* handle) {
  require_pointer(ACLNN_ERR_PARAM_NULLPTR, "tensor", handle);
  return tensors.find(lock_runtime(), "tensor", handle);
}

// Nothing if they would overflow.
std::optional<Dims> contiguous_strides(const Dims& shape, int64_t item) {
  Dims strides = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = item;
    if (axis > 0 && __builtin_mul_overflow(item, std::max<int64_t>(shape[axis], 1), &item))
      return {};
  }
  return strides;
}

void hand_over(const Dims& dims, int64_t** values, uint64_t* count) {
  *values = new int64_t[dims.size()];
  *count = static_cast<uint64_t>(dims.size());
  std::copy(dims.begin(), dims.end(), *values);
}

}  // namespace

std::shared_ptr<Tensor> find_tensor(const Lock& lock, const char* name, const aclTensor* handle) {
  return tensors.find(lock, name, handle);
}

std::shared_ptr<Tensor> look_up_tensor(const Lock& lock, const aclTensor* handle) {
  return tensors.look_up(lock, handle);
}

void read_layout(const Tensor& tensor, TensorMeta& meta) {
  meta.shape = tensor.shape;
  for (int axis = 0; axis < meta.rank(); ++axis) meta.strides.push_back(0);
  check_layout(meta);
  if (element_count(meta.shape) == 0) return;
  if (!tensor.strides) meta = contiguous_meta(meta.name, meta.dtype, meta.shape);
  const int64_t unit = tensor.strides_are_bytes ? 1 : item_size(meta.dtype);
  for (int axis = 0; tensor.strides && axis < meta.rank(); ++axis) {
    if (meta.shape[axis] > 1 &&
        __builtin_mul_overflow((*tensor.strides)[axis], unit, &meta.strides[axis])) {
      refuse(Reason::kShape, meta.name, " has strides ", *tensor.strides,
             "; expected it to span at most 2^60 bytes");
    }
  }
  check_layout(meta);
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  stream << dtype_label(tensor.dtype) << ' ' << tensor.shape;
  if (tensor.format != ACL_FORMAT_ND) stream << " format " << format_label(tensor.format);
  const size_t item = tensor.strides_are_bytes ? dtype_bytes(tensor.dtype) : 1;
  if (tensor.strides &&
      tensor.strides != contiguous_strides(tensor.shape, static_cast<int64_t>(item))) {
    stream << (tensor.strides_are_bytes ? " byte strides " : " strides ") << *tensor.strides;
  }
  if (tensor.offset != 0) stream << " offset " << tensor.offset;
  return stream;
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
        Tensor{dataType, format, Dims(viewDims, viewDims + viewDimsNum), {}, offset});
    if (stride) tensor->strides.emplace(stride, stride + viewDimsNum);
    if (format == kByteStridesFormat) {
      tensor->format = ACL_FORMAT_ND;
      tensor->strides_are_bytes = true;
    }
    const Lock lock = lock_runtime();
    tensor->placement = {tensorData, origin_of(lock, tensorData)};
    handle = tensors.add(lock, tensor);
  });
  return static_cast<aclTensor*>(handle);
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  return guarded(__func__, [&] {
    if (tensor) tensors.remove(lock_runtime(), "tensor", tensor);
  });
}

aclnnStatus aclSetRawTensorAddr(aclTensor* tensor, void* addr) {
  return guarded(__func__, [&] {
    require_pointer(ACLNN_ERR_INNER_NULLPTR, "tensor", tensor);
    require_pointer(ACLNN_ERR_INNER_NULLPTR, "addr", addr);
    const Lock lock = lock_runtime();
    const auto found = tensors.find(lock, "tensor", tensor);
    found->placement = {addr, origin_of(lock, addr)};
    ++found->moves;
  });
}

aclnnStatus aclGetViewShape(const aclTensor* tensor, int64_t** viewDims, uint64_t* viewDimsNum) {
  return guarded(__func__, [&] {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "viewDims", viewDims);
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "viewDimsNum", viewDimsNum);
    hand_over(queried_tensor(tensor)->shape, viewDims, viewDimsNum);
  });
}

aclnnStatus aclGetViewStrides(const aclTensor* tensor, int64_t** stridesValue,
                              uint64_t* stridesNum) {
  return guarded(__func__, [&] {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "stridesValue", stridesValue);
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "stridesNum", stridesNum);
    const auto found = queried_tensor(tensor);
    const auto strides = found->strides ? found->strides : contiguous_strides(found->shape, 1);
    if (!strides) {
      fail(ACLNN_ERR_PARAM_INVALID, "tensor has shape ", found->shape,
           "; expected one whose strides fit in 64 bits");
    }
    hand_over(*strides, stridesValue, stridesNum);
  });
}

aclnnStatus aclGetDataType(const aclTensor* tensor, aclDataType* dataType) {
  return guarded(__func__, [&] {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "dataType", dataType);
    *dataType = queried_tensor(tensor)->dtype;
  });
}

aclTensorList* aclCreateTensorList(const aclTensor* const* value, uint64_t size) {
  void* handle = nullptr;
  guarded(__func__, [&] {
    require_list("value", value, "size", size, kMaxListSize);
    const auto list = std::make_shared<TensorList>(value, value + size);
    const Lock lock = lock_runtime();
    require_live_entries(lock, "value", *list);
    handle = tensor_lists.add(lock, list);
  });
  return static_cast<aclTensorList*>(handle);
}

aclnnStatus aclDestroyTensorList(const aclTensorList* array) {
  return guarded(__func__, [&] {
    if (!array) return;
    const Lock lock = lock_runtime();
    const auto list = tensor_lists.find(lock, "array", array);
    require_live_entries(lock, "array", *list);
    for (const aclTensor* tensor : *list) {
      // One tensor may be listed twice.
      if (tensors.look_up(lock, tensor)) tensors.remove(lock, "tensor", tensor);
    }
    tensor_lists.remove(lock, "array", array);
  });
}
