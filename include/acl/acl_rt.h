// The device, and its contexts, memory, streams and events.
#ifndef GRADKIT_ACL_ACL_RT_H_
#define GRADKIT_ACL_ACL_RT_H_

#include "acl/acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

// clang-format off
typedef GRADKIT_ACL_ENUM(aclrtRunMode) {
  ACL_DEVICE = 0,
  ACL_HOST = 1
} aclrtRunMode;

typedef GRADKIT_ACL_ENUM(aclrtMemcpyKind) {
  ACL_MEMCPY_HOST_TO_HOST = 0,
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
  // In whichever direction the addresses say.
  ACL_MEMCPY_DEFAULT = 4,
  // Reads the source before the call returns, even if the copy is queued.
  ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE = 5,
  ACL_MEMCPY_INNER_DEVICE_TO_DEVICE = 6,
  ACL_MEMCPY_INTER_DEVICE_TO_DEVICE = 7
} aclrtMemcpyKind;

typedef GRADKIT_ACL_ENUM(aclrtMemMallocPolicy) {
  ACL_MEM_MALLOC_HUGE_FIRST = 0,
  ACL_MEM_MALLOC_HUGE_ONLY = 1,
  ACL_MEM_MALLOC_NORMAL_ONLY = 2,
  ACL_MEM_MALLOC_HUGE_FIRST_P2P = 3,
  ACL_MEM_MALLOC_HUGE_ONLY_P2P = 4,
  ACL_MEM_MALLOC_NORMAL_ONLY_P2P = 5,
  ACL_MEM_MALLOC_HUGE1G_ONLY = 6,
  ACL_MEM_MALLOC_HUGE1G_ONLY_P2P = 7,
  // Flags, to combine with one of the above.
  ACL_MEM_TYPE_LOW_BAND_WIDTH = 0x100,
  ACL_MEM_TYPE_HIGH_BAND_WIDTH = 0x1000
} aclrtMemMallocPolicy;

typedef GRADKIT_ACL_ENUM(aclrtMemAttr) {
  ACL_DDR_MEM = 0,
  ACL_HBM_MEM = 1,
  ACL_DDR_MEM_HUGE = 2,
  ACL_DDR_MEM_NORMAL = 3,
  ACL_HBM_MEM_HUGE = 4,
  ACL_HBM_MEM_NORMAL = 5,
  ACL_DDR_MEM_P2P_HUGE = 6,
  ACL_DDR_MEM_P2P_NORMAL = 7,
  ACL_HBM_MEM_P2P_HUGE = 8,
  ACL_HBM_MEM_P2P_NORMAL = 9,
  ACL_HBM_MEM_HUGE1G = 10,
  ACL_HBM_MEM_P2P_HUGE1G = 11
} aclrtMemAttr;

typedef GRADKIT_ACL_ENUM(aclrtStreamStatus) {
  ACL_STREAM_STATUS_COMPLETE = 0,
  ACL_STREAM_STATUS_NOT_READY = 1,
  ACL_STREAM_STATUS_RESERVED = 0xFFFF
} aclrtStreamStatus;

typedef GRADKIT_ACL_ENUM(aclrtEventRecordedStatus) {
  ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
  ACL_EVENT_RECORDED_STATUS_COMPLETE = 1
} aclrtEventRecordedStatus;
// clang-format on

#define ACL_STREAM_FAST_LAUNCH 0x1u
#define ACL_STREAM_FAST_SYNC 0x2u

#define ACL_EVENT_SYNC 0x1u
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS 0x2u
#define ACL_EVENT_TIME_LINE 0x8u

// There is one device, number 0. aclrtSetDevice is counted, and makes the default context this
// thread's. The reset that undoes the last one waits for all work, destroys the contexts and
// streams, and frees the aclrtMalloc blocks.
GRADKIT_ACL_API aclError aclrtSetDevice(int32_t deviceId);
GRADKIT_ACL_API aclError aclrtResetDevice(int32_t deviceId);
GRADKIT_ACL_API aclError aclrtGetDevice(int32_t* deviceId);
GRADKIT_ACL_API aclError aclrtGetDeviceCount(uint32_t* count);
GRADKIT_ACL_API aclError aclrtGetRunMode(aclrtRunMode* runMode);

// A context has a default stream, and owns the streams created while it is a thread's current one.
// Creating one makes it current. Destroying one waits for its streams and destroys them.
GRADKIT_ACL_API aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId);
GRADKIT_ACL_API aclError aclrtDestroyContext(aclrtContext context);
GRADKIT_ACL_API aclError aclrtSetCurrentContext(aclrtContext context);
GRADKIT_ACL_API aclError aclrtGetCurrentContext(aclrtContext* context);

// Blocks are 64-byte aligned and not cleared. Freeing one waits for all queued work.
GRADKIT_ACL_API aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy);
// Rounds the size up to a multiple of 32.
GRADKIT_ACL_API aclError aclrtMallocAlign32(void** devPtr, size_t size,
                                            aclrtMemMallocPolicy policy);
GRADKIT_ACL_API aclError aclrtFree(void* devPtr);
GRADKIT_ACL_API aclError aclrtMallocHost(void** ptr, size_t size);
GRADKIT_ACL_API aclError aclrtFreeHost(void* ptr);
// For every attr, the total is the machine's memory, and all but the device's blocks is free.
GRADKIT_ACL_API aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total);

// aclrtMemset and aclrtMemcpy do not wait for queued work.
GRADKIT_ACL_API aclError aclrtMemset(void* ptr, size_t maxCount, int32_t value, size_t count);
GRADKIT_ACL_API aclError aclrtMemsetAsync(void* ptr, size_t maxCount, int32_t value, size_t count,
                                          aclrtStream stream);
GRADKIT_ACL_API aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                                     aclrtMemcpyKind kind);
GRADKIT_ACL_API aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                                          aclrtMemcpyKind kind, aclrtStream stream);

// Streams are asynchronous and in order; null is the current context's default one. The status of
// a task that fails is returned once, by the next call that synchronises or destroys its stream.
GRADKIT_ACL_API aclError aclrtCreateStream(aclrtStream* stream);
// The priority, 0 to 7, has no effect. ACL_STREAM_FAST_LAUNCH starts the stream's thread at once.
GRADKIT_ACL_API aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t priority,
                                                     uint32_t flag);
GRADKIT_ACL_API aclError aclrtDestroyStream(aclrtStream stream);
GRADKIT_ACL_API aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status);
GRADKIT_ACL_API aclError aclrtSynchronizeStream(aclrtStream stream);
// In milliseconds, or -1 for no limit. After ACL_ERROR_RT_STREAM_SYNC_TIMEOUT the work goes on.
GRADKIT_ACL_API aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout);
GRADKIT_ACL_API aclError aclrtSynchronizeDevice(void);

// An event stands for the work queued before its latest recording. Until then it is complete.
GRADKIT_ACL_API aclError aclrtCreateEvent(aclrtEvent* event);
// If GRADKIT_ACL_STRICT is 1, the event needs ACL_EVENT_SYNC to be reset or to hold a stream back,
// and ACL_EVENT_TIME_LINE to be timed.
GRADKIT_ACL_API aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag);
GRADKIT_ACL_API aclError aclrtDestroyEvent(aclrtEvent event);
GRADKIT_ACL_API aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
// The event forgets its recording when the stream gets this far. Earlier waits for it still hold.
GRADKIT_ACL_API aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);
GRADKIT_ACL_API aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status);
GRADKIT_ACL_API aclError aclrtSynchronizeEvent(aclrtEvent event);
GRADKIT_ACL_API aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
GRADKIT_ACL_API aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACL_ACL_RT_H_
