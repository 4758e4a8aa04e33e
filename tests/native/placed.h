// Tensors in memory that ends where they do.
#pragma once

#include "values.h"

namespace gradkit::testing {

// A heap block whose data starts `misalignment` bytes into a cache line and holds `fill`.
class Buffer {
 public:
  Buffer(int64_t bytes, int64_t misalignment, unsigned char fill);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  std::byte* data() const { return data_; }
  bool margins_hold_fill() const;
  bool all_holds_fill() const;
  unsigned char fill() const { return fill_; }

 private:
  bool holds_fill(const std::byte* first, const std::byte* last) const;

  std::byte *block_, *data_, *data_end_, *block_end_;
  unsigned char fill_;
};

struct Layout {
  TensorMeta meta;
  int64_t misalignment = 0;
};

// Dense, padded, stepped, reversed or transposed, and at any byte.
Layout random_layout(Random& random, const char* name, DType dtype, const Dims& shape);

class Placed {
 public:
  Placed(const Layout& layout, unsigned char fill);

  const TensorMeta& meta() const { return meta_; }
  std::byte* data() const { return buffer_.data() - byte_span(meta_).first; }

  void put(const Values& values);
  // Gives the elements, and leaves the fill in their place.
  Values take();
  // After take: whether nothing between or around the elements was written.
  bool is_blank() const { return buffer_.all_holds_fill(); }

 private:
  TensorMeta meta_;
  Buffer buffer_;
};

}  // namespace gradkit::testing
