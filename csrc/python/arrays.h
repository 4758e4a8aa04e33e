// Where a call's operands and results come from.
#pragma once

#include "python/operand.h"

namespace gradkit::python {

class Arrays {
 public:
  virtual ~Arrays() = default;

  // Fills in `meta`.
  virtual Operand read(nb::handle object, const Parameter& parameter, TensorMeta& meta) const = 0;

  // A new array of this contiguous layout. Throws a MemoryError if there is no room.
  virtual nb::object allocate(const TensorMeta& layout) const = 0;
};

// NumPy arrays and capsules, and through two Python functions any other kind. Either function may
// be None, and results are then NumPy's.
class AnyArrays final : public Arrays {
 public:
  AnyArrays(nb::handle allocate, nb::handle export_capsule)
      : allocate_(allocate), export_capsule_(export_capsule) {}

  Operand read(nb::handle object, const Parameter& parameter, TensorMeta& meta) const override;
  nb::object allocate(const TensorMeta& layout) const override;

 private:
  nb::handle allocate_, export_capsule_;
};

// PyTorch's tensors, read and made with no Python code in between: on a small call that code would
// cost more than the kernel. src/gradkit/_native.pyi says what the arguments are.
class TorchTensors final : public Arrays {
 public:
  TorchTensors(nb::type_object tensor_type, nb::object export_capsule, nb::object empty_strided,
               const nb::dict& dtypes);

  Operand read(nb::handle tensor, const Parameter& parameter, TensorMeta& meta) const override;
  nb::object allocate(const TensorMeta& layout) const override;

  // Whether the storage under a tensor that has been read holds all of its elements.
  bool is_backed(nb::handle tensor, const TensorMeta& meta) const;

 private:
  nb::object tensor_type_, export_capsule_, empty_strided_, dtypes_[kDTypeCount];
  nb::object storage_of_, offset_of_;
  nb::str size_name_{"nbytes"};
  // Null in PyTorch 2.9.
  int (*fill_tensor_)(void* object, nb::dlpack::dltensor* tensor) = nullptr;
};

}  // namespace gradkit::python
