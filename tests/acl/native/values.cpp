// Scalars, arrays and lists, and asking a tensor about itself.
#include "fixtures.h"

namespace {

Sizes queried(aclnnStatus (*query)(const aclTensor*, int64_t**, uint64_t*),
              const aclTensor* tensor) {
  int64_t* values = nullptr;
  uint64_t count = 99;
  OK(query(tensor, &values, &count));
  const Sizes copy(values, values + count);
  delete[] values;
  return copy;
}

template <class Handle, class T>
void check_array(Handle* (*create)(const T*, uint64_t), aclnnStatus (*destroy)(const Handle*)) {
  const T values[2] = {};
  REFUSED(create(nullptr, 1) != nullptr, false, "value is null");
  REFUSED(create(values, UINT64_MAX) != nullptr, false, "size is 18446744073709551615");
  for (Handle* array : {create(values, 2), create(nullptr, 0)}) {
    CHECK(array);
    REFUSED(aclDestroyTensor(reinterpret_cast<aclTensor*>(array)), kInvalid, "not live");
    OK(destroy(array));
    REFUSED(destroy(array), kInvalid, "array is 0x", "not live");
  }
  OK(destroy(nullptr));
}

}  // namespace

CASE(values, a_tensor_describes_itself) {
  aclTensor *strided = view(nullptr, {2, 3}, {1, -2}, 5, ACL_INT16),
            *dense = view(nullptr, {2, 3, 4});
  aclDataType dtype = ACL_DT_UNDEFINED;
  OK(aclGetDataType(strided, &dtype));
  CHECK(dtype == ACL_INT16);
  CHECK(queried(aclGetViewShape, strided) == Sizes({2, 3}));
  CHECK(queried(aclGetViewStrides, strided) == Sizes({1, -2}));
  CHECK(queried(aclGetViewStrides, dense) == Sizes({12, 4, 1}));

  int64_t* values;
  uint64_t count;
  REFUSED(aclGetViewStrides(view(nullptr, {2, INT64_MAX, 4}), &values, &count), kInvalid,
          "64 bits");
  OK(aclDestroyTensor(strided));
  for (auto query : {aclGetViewShape, aclGetViewStrides}) {
    CHECK(queried(query, view(nullptr, {})).empty());
    REFUSED(query(nullptr, &values, &count), kNull, "tensor is null");
    REFUSED(query(dense, nullptr, &count), kNull, "is null");
    REFUSED(query(dense, &values, nullptr), kNull, "Num is null");
    REFUSED(query(strided, &values, &count), kInvalid, "not live");
  }
  REFUSED(aclGetDataType(dense, nullptr), kNull, "dataType is null");
  REFUSED(aclGetDataType(strided, &dtype), kInvalid, "not live");
}

CASE(values, arrays) {
  check_array(aclCreateIntArray, aclDestroyIntArray);
  check_array(aclCreateFloatArray, aclDestroyFloatArray);
  check_array(aclCreateBoolArray, aclDestroyBoolArray);
  check_array(aclCreateTensorList, aclDestroyTensorList);
}

CASE(values, scalars) {
  std::vector<int8_t> one_byte{7};
  aclScalar* scalar = aclCreateScalar(one_byte.data(), ACL_INT8);
  CHECK(scalar);
  OK(aclDestroyScalar(scalar));
  REFUSED(aclDestroyScalar(scalar), kInvalid, "scalar is 0x");
  REFUSED(aclCreateScalar(nullptr, ACL_FLOAT) != nullptr, false, "value is null");
  REFUSED(aclCreateScalar(one_byte.data(), ACL_STRING) != nullptr, false, "dataType is ACL_STRING");
  REFUSED(aclCreateScalar(one_byte.data(), aclDataType{5}) != nullptr, false, "dataType is 5");
}

CASE(values, a_list_owns_its_tensors) {
  aclTensor *twice = view(nullptr, {1}), *tensors[] = {twice, nullptr, view(nullptr, {2}), twice};
  OK(aclDestroyTensorList(aclCreateTensorList(tensors, 4)));
  for (int i : {0, 2}) REFUSED(aclDestroyTensor(tensors[i]), kInvalid, "not live");
  REFUSED(aclCreateTensorList(tensors + 1, 2) != nullptr, false, "value[1] is 0x");

  aclTensor* pair[] = {view(nullptr, {1}), view(nullptr, {2})};
  aclTensorList* list = aclCreateTensorList(pair, 2);
  OK(aclDestroyTensor(pair[1]));
  REFUSED(aclDestroyTensorList(list), kInvalid, "array[1] is 0x", "not live");
  OK(aclDestroyTensor(pair[0]));
}
