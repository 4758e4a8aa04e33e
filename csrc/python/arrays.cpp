#include "python/arrays.h"

#include "python/description.h"
#include "python/gil.h"

namespace gradkit::python {
namespace {

// The head of DLPack's DLPackExchangeAPI, in major version 1.
struct ExchangeTable {
  uint32_t major;
  uint32_t minor;
  void* older_table;
  void* owning_functions[3];
  int (*fill_tensor)(void* object, nb::dlpack::dltensor* tensor);
};

const ExchangeTable* exchange_table_of(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  const auto* table = static_cast<ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return table->major == 1 ? table : nullptr;
}

}  // namespace

Operand AnyArrays::read(nb::handle object, const Parameter& parameter, TensorMeta& meta) const {
  return read_operand(object, export_capsule_, parameter, meta);
}

nb::object AnyArrays::allocate(const TensorMeta& layout) const {
  if (allocate_.is_none()) return new_numpy_array(layout);
  return call_python(allocate_, {to_tuple(layout.shape), nb::str(dtype_name(layout.dtype))});
}

TorchTensors::TorchTensors(nb::type_object tensor_type, nb::object export_capsule,
                           nb::object empty_strided, const nb::dict& dtypes)
    : tensor_type_(tensor_type),
      export_capsule_(export_capsule),
      empty_strided_(empty_strided),
      storage_of_(tensor_type.attr("untyped_storage")),
      offset_of_(tensor_type.attr("storage_offset")) {
  for (int code = 0; code < kDTypeCount; ++code) dtypes_[code] = dtypes[dtype_name(DType(code))];
  if (const ExchangeTable* table = exchange_table_of(tensor_type))
    fill_tensor_ = table->fill_tensor;
}

Operand TorchTensors::read(nb::handle tensor, const Parameter& parameter, TensorMeta& meta) const {
  if (!PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())))
    refuse(Reason::kDType, parameter.name, " is not a tensor; expected a PyTorch tensor");
  nb::dlpack::dltensor description;
  if (fill_tensor_) {
    if (fill_tensor_(tensor.ptr(), &description) == 0)
      return read_dlpack(description, parameter, meta);
    // The capsule's exporter raises the error that other calls get for this tensor.
    PyErr_Clear();
  }
  return read_operand(tensor, export_capsule_, parameter, meta);
}

nb::object TorchTensors::allocate(const TensorMeta& layout) const {
  // PyTorch takes a size of zero as one here.
  Dims strides = layout.shape;
  int64_t stride = 1;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= greater<int64_t>(layout.shape[axis], 1);
  }
  try {
    const nb::handle dtype = dtypes_[static_cast<int>(layout.dtype)];
    return call_python(empty_strided_, {to_tuple(layout.shape), to_tuple(strides), dtype});
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
  }
  PyErr_NoMemory();
  throw nb::python_error();
}

bool TorchTensors::is_backed(nb::handle tensor, const TensorMeta& meta) const {
  const int64_t span = byte_span(meta).last;
  if (span == 0) return true;
  const nb::object size_of = call_python(storage_of_, {tensor}).attr(size_name_);
  const auto held = nb::cast<int64_t>(call_python(size_of, {}));
  const auto offset = nb::cast<int64_t>(call_python(offset_of_, {tensor}));
  return held >= span && (held - span) / item_size(meta.dtype) >= offset;
}

}  // namespace gradkit::python
