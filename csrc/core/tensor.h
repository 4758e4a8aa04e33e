#pragma once

#include "core/dims.h"
#include "core/dtype.h"

namespace gradkit {

// Everything about a tensor but its address.
struct TensorMeta {
  // The argument's name at the entrance, for messages. Null for an absent optional input.
  const char* name = nullptr;
  DType dtype = DType::kFloat32;
  Dims shape;
  // In bytes, of any sign, and not always a multiple of the item size.
  Dims strides;

  GRADKIT_INLINE bool present() const { return name != nullptr; }
  GRADKIT_INLINE int rank() const { return shape.size(); }
};

// No tensor spans more bytes, so a sum of a few offsets cannot overflow.
inline constexpr int64_t kMaxSpanBytes = int64_t{1} << 60;

// For a shape that has passed check_layout or contiguous_meta.
int64_t element_count(const Dims& shape);

// A C-contiguous tensor. Refuses with kMemory one that is too large to exist.
TensorMeta contiguous_meta(const char* name, DType dtype, const Dims& shape);

// Refuses negative sizes, and an element count or a span that would overflow. Sets to zero the
// strides that are never followed, which may hold anything.
void check_layout(TensorMeta& tensor);

// The bytes that a tensor touches are within [first, last) from its address. Empty: both zero.
struct ByteSpan {
  int64_t first;
  int64_t last;
};
ByteSpan byte_span(const TensorMeta& tensor);

// Turns a possibly negative `dim` into an axis of a tensor of `rank` dimensions, or refuses.
int resolve_dim(int64_t dim, int rank, const char* tensor_name);

}  // namespace gradkit
