// Copying between a strided block of a tensor and a dense tile in the compute type.
#pragma once

#include "core/dtype.h"
#include "simd/vector.h"

namespace gradkit::GRADKIT_ISA {

// Strides are in bytes, of any sign.
struct Block {
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

// `tile` holds values of the block's compute type, in rows `pitch` values apart. Both functions
// touch the block's elements and their places in the tile, and nothing else.
void pack(const std::byte* source, const Block& block, void* tile, int64_t pitch);
void unpack(const void* tile, int64_t pitch, const Block& block, std::byte* destination);

}  // namespace gradkit::GRADKIT_ISA
