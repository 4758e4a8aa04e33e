// gradkit's ACL runtime: memory, streams, events and tensors for the aclnn operators, on the host's
// CPU. An independent implementation, not Huawei's. Compiles as C99 and as C++11.
//
// Every call may be made from any thread. One that fails returns a non-zero status or a null
// handle, and leaves a message for aclGetRecentErrMsg.
#ifndef GRADKIT_ACL_ACL_H_
#define GRADKIT_ACL_ACL_H_

#include <stddef.h>
#include <stdint.h>

#define GRADKIT_ACL_API __attribute__((visibility("default")))

// As in C, an enumeration holds any int, so that a wrong value can be refused.
#ifdef __cplusplus
#define GRADKIT_ACL_ENUM(name) enum name : int
extern "C" {
#else
#define GRADKIT_ACL_ENUM(name) enum name
#endif

typedef int aclError;
#define ACL_SUCCESS 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_BAD_ALLOC 200000
#define ACL_ERROR_INTERNAL_ERROR 500000

typedef int32_t aclnnStatus;
#define ACLNN_SUCCESS 0
#define ACLNN_ERR_PARAM_NULLPTR 161001
#define ACLNN_ERR_PARAM_INVALID 161002
#define ACLNN_ERR_INNER_TILING_ERROR 561002

// Handles. No value is given out twice, so a stale one is always recognised.
typedef void* aclrtStream;
typedef void* aclrtEvent;
typedef struct aclTensor aclTensor;
typedef struct aclIntArray aclIntArray;
typedef struct aclOpExecutor aclOpExecutor;

// clang-format off
typedef GRADKIT_ACL_ENUM(aclDataType) {
  ACL_FLOAT = 0,
  ACL_FLOAT16 = 1,
  ACL_INT8 = 2,
  ACL_INT32 = 3,
  ACL_UINT8 = 4,
  ACL_INT64 = 9,
  ACL_DOUBLE = 11,
  ACL_BOOL = 12,
  ACL_BF16 = 27
} aclDataType;

typedef GRADKIT_ACL_ENUM(aclFormat) {
  ACL_FORMAT_NCHW = 0,
  ACL_FORMAT_NHWC = 1,
  ACL_FORMAT_ND = 2,
  ACL_FORMAT_FRACTAL_NZ = 29
} aclFormat;

typedef GRADKIT_ACL_ENUM(aclrtMemcpyKind) {
  ACL_MEMCPY_HOST_TO_HOST = 0,
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3
} aclrtMemcpyKind;

typedef GRADKIT_ACL_ENUM(aclrtMemMallocPolicy) {
  ACL_MEM_MALLOC_HUGE_FIRST = 0,
  ACL_MEM_MALLOC_HUGE_ONLY = 1,
  ACL_MEM_MALLOC_NORMAL_ONLY = 2
} aclrtMemMallocPolicy;

typedef GRADKIT_ACL_ENUM(aclrtEventRecordedStatus) {
  ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
  ACL_EVENT_RECORDED_STATUS_COMPLETE = 1
} aclrtEventRecordedStatus;
// clang-format on

#undef GRADKIT_ACL_ENUM

// The message of this thread's latest failure, or null. Its next failure overwrites the text.
GRADKIT_ACL_API const char* aclGetRecentErrMsg(void);

// There is one device, number 0. aclInit and aclrtSetDevice are counted. The call that undoes the
// last of either waits for all work, destroys the streams and frees the aclrtMalloc blocks.
GRADKIT_ACL_API aclError aclInit(const char* configPath);
GRADKIT_ACL_API aclError aclFinalize(void);
GRADKIT_ACL_API aclError aclrtSetDevice(int32_t deviceId);
GRADKIT_ACL_API aclError aclrtResetDevice(int32_t deviceId);
GRADKIT_ACL_API aclError aclrtGetDeviceCount(uint32_t* count);

// Blocks are 64-byte aligned and not cleared. Freeing one waits for all queued work.
GRADKIT_ACL_API aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy);
GRADKIT_ACL_API aclError aclrtFree(void* devPtr);
GRADKIT_ACL_API aclError aclrtMallocHost(void** ptr, size_t size);
GRADKIT_ACL_API aclError aclrtFreeHost(void* ptr);

// aclrtMemset and aclrtMemcpy do not wait for queued work.
GRADKIT_ACL_API aclError aclrtMemset(void* ptr, size_t maxCount, int32_t value, size_t count);
GRADKIT_ACL_API aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                                     aclrtMemcpyKind kind);
GRADKIT_ACL_API aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                                          aclrtMemcpyKind kind, aclrtStream stream);

// Streams are asynchronous and in order; null is the default one. The status of a task that fails
// is returned once, by the next call that synchronises or destroys its stream.
GRADKIT_ACL_API aclError aclrtCreateStream(aclrtStream* stream);
GRADKIT_ACL_API aclError aclrtDestroyStream(aclrtStream stream);
GRADKIT_ACL_API aclError aclrtSynchronizeStream(aclrtStream stream);
GRADKIT_ACL_API aclError aclrtSynchronizeDevice(void);

// An event stands for the work queued before its latest recording. Until then it is complete.
GRADKIT_ACL_API aclError aclrtCreateEvent(aclrtEvent* event);
GRADKIT_ACL_API aclError aclrtDestroyEvent(aclrtEvent event);
GRADKIT_ACL_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
GRADKIT_ACL_API aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status);
GRADKIT_ACL_API aclError aclrtSynchronizeEvent(aclrtEvent event);
GRADKIT_ACL_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
GRADKIT_ACL_API aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end);

// Copies the dims and strides. Strides and offset count elements; null strides mean contiguous.
// An operator's first phase checks the view against its block, so storageDims is not read.
GRADKIT_ACL_API aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum,
                                           aclDataType dataType, const int64_t* stride,
                                           int64_t offset, aclFormat format,
                                           const int64_t* storageDims, uint64_t storageDimsNum,
                                           void* tensorData);
GRADKIT_ACL_API aclnnStatus aclDestroyTensor(const aclTensor* tensor);
GRADKIT_ACL_API aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size);
GRADKIT_ACL_API aclnnStatus aclDestroyIntArray(const aclIntArray* array);

// An executor outlives the handles given to its first phase. Its second phase releases it, unless
// it was made repeatable or that call failed. Destroying it leaves its queued runs alone.
GRADKIT_ACL_API aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* executor);
GRADKIT_ACL_API aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACL_ACL_H_
