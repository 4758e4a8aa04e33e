// The statuses, handles and element types that every other header uses.
#ifndef GRADKIT_ACL_ACL_BASE_H_
#define GRADKIT_ACL_ACL_BASE_H_

#include <stddef.h>
#include <stdint.h>

#define GRADKIT_ACL_API __attribute__((visibility("default")))

// As in C, an enumeration holds any int, so that a wrong value can be refused.
#ifdef __cplusplus
#define GRADKIT_ACL_ENUM(name) enum name : int
#define GRADKIT_ACL_BOOL bool
#else
#define GRADKIT_ACL_ENUM(name) enum name
#define GRADKIT_ACL_BOOL _Bool
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef int aclError;
#define ACL_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_REPEAT_INITIALIZE 100002
#define ACL_ERROR_RT_CONTEXT_NULL 107002
#define ACL_ERROR_BAD_ALLOC 200000
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001
#define ACL_ERROR_INTERNAL_ERROR 500000
#define ACL_ERROR_RT_STREAM_SYNC_TIMEOUT 507046

// Handles. No value is given out twice, so a stale one is always recognised.
typedef void* aclrtContext;
typedef void* aclrtStream;
typedef void* aclrtEvent;

// The bits of an IEEE half-precision number.
typedef uint16_t aclFloat16;

// clang-format off
typedef GRADKIT_ACL_ENUM(aclDataType) {
  ACL_DT_UNDEFINED = -1,
  ACL_FLOAT = 0,
  ACL_FLOAT16 = 1,
  ACL_INT8 = 2,
  ACL_INT32 = 3,
  ACL_UINT8 = 4,
  ACL_INT16 = 6,
  ACL_UINT16 = 7,
  ACL_UINT32 = 8,
  ACL_INT64 = 9,
  ACL_UINT64 = 10,
  ACL_DOUBLE = 11,
  ACL_BOOL = 12,
  ACL_STRING = 13,
  ACL_COMPLEX64 = 16,
  ACL_COMPLEX128 = 17,
  ACL_BF16 = 27,
  ACL_INT4 = 29,
  ACL_UINT1 = 30,
  ACL_COMPLEX32 = 33,
  ACL_HIFLOAT8 = 34,
  ACL_FLOAT8_E5M2 = 35,
  ACL_FLOAT8_E4M3FN = 36,
  ACL_FLOAT8_E8M0 = 37,
  ACL_FLOAT6_E3M2 = 38,
  ACL_FLOAT6_E2M3 = 39,
  ACL_FLOAT4_E2M1 = 40,
  ACL_FLOAT4_E1M2 = 41
} aclDataType;

typedef GRADKIT_ACL_ENUM(aclFormat) {
  // Plain: each labels a tensor that its shape and strides describe, and means the same as ND.
  ACL_FORMAT_NCHW = 0,
  ACL_FORMAT_NHWC = 1,
  ACL_FORMAT_ND = 2,
  ACL_FORMAT_HWCN = 16,
  ACL_FORMAT_NDHWC = 27,
  ACL_FORMAT_NCDHW = 30,
  ACL_FORMAT_NC = 35,
  ACL_FORMAT_NCL = 47,
  // No operator takes these.
  ACL_FORMAT_UNDEFINED = -1,
  ACL_FORMAT_NC1HWC0 = 3,
  ACL_FORMAT_FRACTAL_Z = 4,
  ACL_FORMAT_NC1HWC0_C04 = 12,
  ACL_FORMAT_FRACTAL_NZ = 29,
  ACL_FORMAT_NDC1HWC0 = 32,
  ACL_FRACTAL_Z_3D = 33
} aclFormat;
// clang-format on

// The message of this thread's latest failure, or null. Its next failure overwrites the text.
GRADKIT_ACL_API const char* aclGetRecentErrMsg(void);

// The name of a chip of the product that GRADKIT_ACL_PRODUCT picks, or null if it picks none.
GRADKIT_ACL_API const char* aclrtGetSocName(void);

// An element's size, rounded up to whole bytes. Zero for a type that has none.
GRADKIT_ACL_API size_t aclDataTypeSize(aclDataType dataType);

// The first is exact. The second rounds to the nearest value, and to the even one from halfway.
GRADKIT_ACL_API float aclFloat16ToFloat(aclFloat16 value);
GRADKIT_ACL_API aclFloat16 aclFloatToFloat16(float value);

#ifdef __cplusplus
}
#endif

#endif  // GRADKIT_ACL_ACL_BASE_H_
