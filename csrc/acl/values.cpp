#include "acl/values.h"

#include "acl/handles.h"
#include "acl/types.h"

namespace gradkit::acl {
namespace {

struct Scalar {
  aclDataType dtype;
  std::vector<std::byte> bytes;
};

auto& scalars = *new HandleTable<const Scalar>(
    ACLNN_ERR_PARAM_INVALID, "a scalar from aclCreateScalar that has not been destroyed");
auto& float_arrays = *new HandleTable<const std::vector<float>>(
    ACLNN_ERR_PARAM_INVALID, "an array from aclCreateFloatArray that has not been destroyed");
auto& bool_arrays = *new HandleTable<const std::vector<bool>>(
    ACLNN_ERR_PARAM_INVALID, "an array from aclCreateBoolArray that has not been destroyed");
auto& int_arrays = *new HandleTable<const IntArray>(
    ACLNN_ERR_PARAM_INVALID, "an array from aclCreateIntArray that has not been destroyed");

template <class T>
void* create_array(const char* function, HandleTable<const std::vector<T>>& table, const T* value,
                   uint64_t size) {
  void* handle = nullptr;
  guarded(function, [&] {
    require_list("value", value, "size", size, kMaxListSize);
    const auto array = std::make_shared<std::vector<T>>(value, value + size);
    handle = table.add(lock_runtime(), array);
  });
  return handle;
}

template <class Object>
aclnnStatus destroy_value(const char* function, HandleTable<Object>& table, const char* name,
                          const void* handle) {
  return guarded(function, [&] {
    if (handle) table.remove(lock_runtime(), name, handle);
  });
}

}  // namespace

std::shared_ptr<const IntArray> find_int_array(const char* name, const aclIntArray* handle) {
  return int_arrays.find(lock_runtime(), name, handle);
}

std::shared_ptr<const IntArray> look_up_int_array(const aclIntArray* handle) {
  return int_arrays.look_up(lock_runtime(), handle);
}

void require_list(const char* name, const void* values, const char* size_name, uint64_t size,
                  uint64_t limit) {
  if (size > limit) {
    fail(ACLNN_ERR_PARAM_INVALID, size_name, " is ", size, "; expected at most ", limit);
  }
  if (size > 0) require_pointer(ACLNN_ERR_PARAM_NULLPTR, name, values);
}

}  // namespace gradkit::acl

using namespace gradkit::acl;

aclScalar* aclCreateScalar(void* value, aclDataType dataType) {
  void* handle = nullptr;
  guarded(__func__, [&] {
    require_pointer(ACLNN_ERR_PARAM_NULLPTR, "value", value);
    const auto* first = static_cast<const std::byte*>(value);
    const auto scalar =
        std::make_shared<Scalar>(Scalar{dataType, {first, first + require_dtype_bytes(dataType)}});
    handle = scalars.add(lock_runtime(), scalar);
  });
  return static_cast<aclScalar*>(handle);
}

aclnnStatus aclDestroyScalar(const aclScalar* scalar) {
  return destroy_value(__func__, scalars, "scalar", scalar);
}

aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
  return static_cast<aclIntArray*>(create_array(__func__, int_arrays, value, size));
}

aclnnStatus aclDestroyIntArray(const aclIntArray* array) {
  return destroy_value(__func__, int_arrays, "array", array);
}

aclFloatArray* aclCreateFloatArray(const float* value, uint64_t size) {
  return static_cast<aclFloatArray*>(create_array(__func__, float_arrays, value, size));
}

aclnnStatus aclDestroyFloatArray(const aclFloatArray* array) {
  return destroy_value(__func__, float_arrays, "array", array);
}

aclBoolArray* aclCreateBoolArray(const bool* value, uint64_t size) {
  return static_cast<aclBoolArray*>(create_array(__func__, bool_arrays, value, size));
}

aclnnStatus aclDestroyBoolArray(const aclBoolArray* array) {
  return destroy_value(__func__, bool_arrays, "array", array);
}
