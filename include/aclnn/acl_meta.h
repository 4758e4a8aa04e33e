// What the operators take: tensors, other values, and executors.
#ifndef GRADKIT_ACLNN_ACL_META_H_
#define GRADKIT_ACLNN_ACL_META_H_

#include "acl/acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t aclnnStatus;
#define ACLNN_SUCCESS 0
#define ACLNN_ERR_PARAM_NULLPTR 161001
#define ACLNN_ERR_PARAM_INVALID 161002
#define ACLNN_ERR_INNER_TILING_ERROR 561002
#define ACLNN_ERR_INNER_NULLPTR 561103

typedef struct aclTensor aclTensor;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclFloatArray aclFloatArray;
typedef struct aclBoolArray aclBoolArray;
typedef struct aclOpExecutor aclOpExecutor;

// Copies the dims and strides. Strides and offset count elements; null strides mean contiguous.
// An operator's first phase checks the view against its block, so storageDims is not read.
GRADKIT_ACL_API aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum,
                                           aclDataType dataType, const int64_t* stride,
                                           int64_t offset, aclFormat format,
                                           const int64_t* storageDims, uint64_t storageDimsNum,
                                           void* tensorData);
GRADKIT_ACL_API aclnnStatus aclDestroyTensor(const aclTensor* tensor);

// The caller releases each list with delete[], or in C with free.
GRADKIT_ACL_API aclnnStatus aclGetViewShape(const aclTensor* tensor, int64_t** viewDims,
                                            uint64_t* viewDimsNum);
GRADKIT_ACL_API aclnnStatus aclGetViewStrides(const aclTensor* tensor, int64_t** stridesValue,
                                              uint64_t* stridesNum);
GRADKIT_ACL_API aclnnStatus aclGetDataType(const aclTensor* tensor, aclDataType* dataType);

// A list owns its tensors, and destroying it destroys them. An entry may be null.
GRADKIT_ACL_API aclTensorList* aclCreateTensorList(const aclTensor* const* value, uint64_t size);
GRADKIT_ACL_API aclnnStatus aclDestroyTensorList(const aclTensorList* array);

// Each copies its values.
GRADKIT_ACL_API aclScalar* aclCreateScalar(void* value, aclDataType dataType);
GRADKIT_ACL_API aclnnStatus aclDestroyScalar(const aclScalar* scalar);
GRADKIT_ACL_API aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size);
GRADKIT_ACL_API aclnnStatus aclDestroyIntArray(const aclIntArray* array);
GRADKIT_ACL_API aclFloatArray* aclCreateFloatArray(const float* value, uint64_t size);
GRADKIT_ACL_API aclnnStatus aclDestroyFloatArray(const aclFloatArray* array);
GRADKIT_ACL_API aclBoolArray* aclCreateBoolArray(const GRADKIT_ACL_BOOL* value, uint64_t size);
GRADKIT_ACL_API aclnnStatus aclDestroyBoolArray(const aclBoolArray* array);

// An executor outlives the handles given to its first phase. Its second phase releases it, unless
// it was made repeatable or that call failed. Destroying it leaves its queued runs alone.
GRADKIT_ACL_API aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor);
GRADKIT_ACL_API aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor);

// Each gives one of an executor's tensors new data, for the runs that are queued from now on. The
// index counts the operator's tensor inputs, its outputs, or both. `tensor` is the one that was
// planned, or one of the same layout. Overlaps are left for the next run to refuse, so that two
// tensors can change places.
GRADKIT_ACL_API aclnnStatus aclSetInputTensorAddr(aclOpExecutor* executor, size_t index,
                                                  aclTensor* tensor, void* addr);
GRADKIT_ACL_API aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t index,
                                                   aclTensor* tensor, void* addr);
GRADKIT_ACL_API aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index,
                                             aclTensor* tensor, void* addr);
GRADKIT_ACL_API aclnnStatus AclSetInputTensorAddr(aclOpExecutor* executor, size_t index,
                                                  aclTensor* tensor, void* addr);
GRADKIT_ACL_API aclnnStatus AclSetOutputTensorAddr(aclOpExecutor* executor, size_t index,
                                                   aclTensor* tensor, void* addr);
GRADKIT_ACL_API aclnnStatus AclSetTensorAddr(aclOpExecutor* executor, size_t index,
                                             aclTensor* tensor, void* addr);

// Gives a tensor new data, for later first phases and for every executor that was planned on it.
GRADKIT_ACL_API aclnnStatus aclSetRawTensorAddr(aclTensor* tensor, void* addr);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACLNN_ACL_META_H_
