#include "acl/types.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "acl/status.h"

namespace gradkit::acl {
namespace {

#define GRADKIT_NAMED(enumerator) enumerator, #enumerator

constexpr struct {
  aclDataType code;
  const char* name;
  size_t bytes;
} kDataTypes[] = {
    {GRADKIT_NAMED(ACL_DT_UNDEFINED), 0},  {GRADKIT_NAMED(ACL_FLOAT), 4},
    {GRADKIT_NAMED(ACL_FLOAT16), 2},       {GRADKIT_NAMED(ACL_INT8), 1},
    {GRADKIT_NAMED(ACL_INT32), 4},         {GRADKIT_NAMED(ACL_UINT8), 1},
    {GRADKIT_NAMED(ACL_INT16), 2},         {GRADKIT_NAMED(ACL_UINT16), 2},
    {GRADKIT_NAMED(ACL_UINT32), 4},        {GRADKIT_NAMED(ACL_INT64), 8},
    {GRADKIT_NAMED(ACL_UINT64), 8},        {GRADKIT_NAMED(ACL_DOUBLE), 8},
    {GRADKIT_NAMED(ACL_BOOL), 1},          {GRADKIT_NAMED(ACL_STRING), 0},
    {GRADKIT_NAMED(ACL_COMPLEX64), 8},     {GRADKIT_NAMED(ACL_COMPLEX128), 16},
    {GRADKIT_NAMED(ACL_BF16), 2},          {GRADKIT_NAMED(ACL_INT4), 1},
    {GRADKIT_NAMED(ACL_UINT1), 1},         {GRADKIT_NAMED(ACL_COMPLEX32), 4},
    {GRADKIT_NAMED(ACL_HIFLOAT8), 1},      {GRADKIT_NAMED(ACL_FLOAT8_E5M2), 1},
    {GRADKIT_NAMED(ACL_FLOAT8_E4M3FN), 1}, {GRADKIT_NAMED(ACL_FLOAT8_E8M0), 1},
    {GRADKIT_NAMED(ACL_FLOAT6_E3M2), 1},   {GRADKIT_NAMED(ACL_FLOAT6_E2M3), 1},
    {GRADKIT_NAMED(ACL_FLOAT4_E2M1), 1},   {GRADKIT_NAMED(ACL_FLOAT4_E1M2), 1},
};

constexpr struct {
  aclFormat code;
  const char* name;
  bool plain;
} kFormats[] = {
    {GRADKIT_NAMED(ACL_FORMAT_ND), true},          {GRADKIT_NAMED(ACL_FORMAT_NC), true},
    {GRADKIT_NAMED(ACL_FORMAT_NCL), true},         {GRADKIT_NAMED(ACL_FORMAT_NCHW), true},
    {GRADKIT_NAMED(ACL_FORMAT_NHWC), true},        {GRADKIT_NAMED(ACL_FORMAT_HWCN), true},
    {GRADKIT_NAMED(ACL_FORMAT_NCDHW), true},       {GRADKIT_NAMED(ACL_FORMAT_NDHWC), true},
    {GRADKIT_NAMED(ACL_FORMAT_UNDEFINED), false},  {GRADKIT_NAMED(ACL_FORMAT_NC1HWC0), false},
    {GRADKIT_NAMED(ACL_FORMAT_FRACTAL_Z), false},  {GRADKIT_NAMED(ACL_FORMAT_NC1HWC0_C04), false},
    {GRADKIT_NAMED(ACL_FORMAT_FRACTAL_NZ), false}, {GRADKIT_NAMED(ACL_FORMAT_NDC1HWC0), false},
    {GRADKIT_NAMED(ACL_FRACTAL_Z_3D), false},
};

#undef GRADKIT_NAMED

template <class Row, size_t count>
const Row* row_of(const Row (&table)[count], int code) {
  for (const Row& row : table) {
    if (row.code == code) return &row;
  }
  return nullptr;
}

// In integers, so that the caller's rounding mode has no say.
uint32_t shift_to_nearest_even(uint32_t value, int shift) {
  return (value + (1u << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

}  // namespace

std::string dtype_label(aclDataType dtype) {
  const auto* row = row_of(kDataTypes, dtype);
  return row ? row->name : std::to_string(dtype);
}

std::string format_label(aclFormat format) {
  const auto* row = row_of(kFormats, format);
  return row ? row->name : std::to_string(format);
}

size_t dtype_bytes(aclDataType dtype) {
  const auto* row = row_of(kDataTypes, dtype);
  return row ? row->bytes : 0;
}

size_t require_dtype_bytes(aclDataType dtype) {
  if (const size_t bytes = dtype_bytes(dtype)) return bytes;
  fail(ACL_ERROR_INVALID_PARAM, "dataType is ", dtype_label(dtype),
       "; expected an aclDataType that has a size");
}

bool is_plain(aclFormat format) {
  const auto* row = row_of(kFormats, format);
  return row && row->plain;
}

}  // namespace gradkit::acl

using namespace gradkit::acl;

size_t aclDataTypeSize(aclDataType dataType) {
  size_t bytes = 0;
  guarded(__func__, [&] { bytes = require_dtype_bytes(dataType); });
  return bytes;
}

float aclFloat16ToFloat(aclFloat16 value) {
  const int exponent = value >> 10 & 0x1f, fraction = value & 0x3ff;
  const int significand = exponent == 0 ? fraction : 0x400 + fraction;
  const float size = exponent == 0x1f
                         ? (fraction ? NAN : INFINITY)
                         : std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 25);
  return value >> 15 ? -size : size;
}

aclFloat16 aclFloatToFloat16(float value) {
  constexpr uint32_t kInfinity = 0x7c00, kQuietNan = 0x7e00;
  // The exponent of 2^-14, the least normal half.
  constexpr int kLeastNormal = 113;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
  const int exponent = static_cast<int>(size >> 23);
  uint32_t half = 0;
  if (std::isnan(value)) {
    half = kQuietNan;
  } else if (exponent >= kLeastNormal) {
    half = std::min(shift_to_nearest_even(size - ((kLeastNormal - 1) << 23), 13), kInfinity);
  } else if (exponent >= kLeastNormal - 11) {
    half = shift_to_nearest_even(0x800000 | (size & 0x7fffff), 13 + kLeastNormal - exponent);
  }
  return static_cast<aclFloat16>(sign | half);
}
