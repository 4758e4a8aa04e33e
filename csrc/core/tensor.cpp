#include "core/tensor.h"

#include <algorithm>

#include "core/refusal.h"

namespace gradkit {
namespace {

bool is_empty(const Dims& shape) { return std::find(shape.begin(), shape.end(), 0) != shape.end(); }

// Sizes of zero count as one, so that every partial product of an accepted shape is in range too.
bool product_is_within(const Dims& shape, int64_t limit) {
  int64_t product = 1;
  for (int64_t size : shape) {
    if (__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product)) return false;
  }
  return product <= limit;
}

}  // namespace

int64_t element_count(const Dims& shape) {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

TensorMeta contiguous_meta(const char* name, DType dtype, const Dims& shape) {
  if (!product_is_within(shape, kMaxSpanBytes / item_size(dtype))) {
    refuse(Reason::kMemory, name, " would have shape ", shape, " and dtype ", dtype,
           ", which is too large to allocate");
  }
  TensorMeta tensor{name, dtype, shape, shape};
  int64_t stride = item_size(dtype);
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    tensor.strides[axis] = stride;
    stride *= shape[axis];
  }
  return tensor;
}

void check_layout(TensorMeta& tensor) {
  const Dims& shape = tensor.shape;
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) {
    refuse(Reason::kShape, tensor.name, " has shape ", shape, "; expected no negative size");
  }
  if (!product_is_within(shape, 2 * kMaxSpanBytes)) {
    refuse(Reason::kShape, tensor.name, " has shape ", shape, "; expected at most 2^61 elements");
  }
  const bool empty = is_empty(shape);
  __int128 span = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (empty || shape[axis] == 1) tensor.strides[axis] = 0;
    span += magnitude<__int128>(tensor.strides[axis]) * (shape[axis] - 1);
    if (span > kMaxSpanBytes) {
      refuse(Reason::kShape, tensor.name, " has shape ", shape, " and byte strides ",
             tensor.strides, "; expected it to span at most 2^60 bytes");
    }
  }
}

ByteSpan byte_span(const TensorMeta& tensor) {
  if (is_empty(tensor.shape)) return {0, 0};
  ByteSpan span{0, item_size(tensor.dtype)};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = tensor.strides[axis] * (tensor.shape[axis] - 1);
    (reach < 0 ? span.first : span.last) += reach;
  }
  return span;
}

int resolve_dim(int64_t dim, int rank, const char* tensor_name) {
  if (dim < -rank || dim >= rank) {
    refuse(Reason::kValue, "dim is ", dim, "; expected a value from ", -rank, " to ", rank - 1,
           " for the dimensions of ", tensor_name);
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

}  // namespace gradkit
