#include "python/operand.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <optional>

#include "python/gil.h"

namespace gradkit::python {
namespace {

// Importing ml_dtypes takes longer than all the rest, so it waits until bfloat16 may be in play.
int bfloat16_type_number() {
  static int number = NPY_NOTYPE;
  if (number == NPY_NOTYPE) {
    const nb::object bfloat16 = nb::module_::import_("ml_dtypes").attr("bfloat16");
    number = nb::cast<int>(nb::module_::import_("numpy").attr("dtype")(bfloat16).attr("num"));
  }
  return number;
}

int type_number(DType dtype) {
  constexpr int kNumbers[kDTypeCount] = {NPY_FLOAT,  NPY_HALF,  NPY_NOTYPE,
                                         NPY_DOUBLE, NPY_INT32, NPY_INT64};
  return dtype == DType::kBFloat16 ? bfloat16_type_number() : kNumbers[static_cast<int>(dtype)];
}

// The head of DLPack's DLManagedTensorVersioned. The older DLManagedTensor starts with its tensor.
struct VersionedTensor {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(void*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};
constexpr uint64_t kReadOnlyFlag = 1, kCopiedFlag = 2;

[[noreturn]] void refuse_dtype(const Parameter& parameter, const std::string& dtype) {
  refuse(Reason::kDType, parameter.name, " has dtype ", dtype, "; expected ",
         accepted_dtypes(parameter.role));
}

[[noreturn]] void refuse_device(const char* name) {
  refuse(Reason::kDType, name, " is on another device; expected CPU memory");
}

void check_rank(const Parameter& parameter, int64_t rank) {
  if (rank >= 0 && rank <= kMaxRank) return;
  refuse(Reason::kShape, parameter.name, " has ", rank, " dimensions; expected at most ", kMaxRank);
}

std::optional<DType> numpy_dtype(PyArrayObject* array) {
  if (!PyArray_ISNOTSWAPPED(array)) return {};
  const int number = PyArray_TYPE(array);
  if (number == NPY_FLOAT) return DType::kFloat32;
  if (number == NPY_DOUBLE) return DType::kFloat64;
  if (number == NPY_HALF) return DType::kFloat16;
  if (PyTypeNum_ISUSERDEF(number) && number == bfloat16_type_number()) return DType::kBFloat16;
  if (PyTypeNum_ISSIGNED(number) && PyArray_ITEMSIZE(array) == 4) return DType::kInt32;
  if (PyTypeNum_ISSIGNED(number) && PyArray_ITEMSIZE(array) == 8) return DType::kInt64;
  return {};
}

std::string dlpack_dtype_name(nb::dlpack::dtype dtype) {
  constexpr const char* kKinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  constexpr uint8_t kBool = 6;
  // The later codes are floats of 8 bits or fewer, so far.
  const char* later_kind = dtype.bits <= 8 ? "float" : "unknown";
  std::string name = dtype.code < std::size(kKinds) ? kKinds[dtype.code] : later_kind;
  if (dtype.code != kBool) name += std::to_string(dtype.bits);
  if (dtype.lanes != 1) name.append("x").append(std::to_string(dtype.lanes));
  return name;
}

DType dlpack_dtype(const Parameter& parameter, nb::dlpack::dtype dtype) {
  constexpr uint8_t kInt = 0, kFloat = 2, kBFloat = 4;
  constexpr uint8_t kCodes[kDTypeCount] = {kFloat, kFloat, kBFloat, kFloat, kInt, kInt};
  for (int code = 0; code < kDTypeCount; ++code) {
    if (dtype.code == kCodes[code] && dtype.bits == 8 * item_size(DType(code)) && dtype.lanes == 1)
      return DType(code);
  }
  refuse_dtype(parameter, dlpack_dtype_name(dtype));
}

Operand read_array(PyArrayObject* array, const Parameter& parameter, TensorMeta& meta) {
  const std::optional<DType> dtype = numpy_dtype(array);
  if (!dtype) {
    refuse_dtype(parameter,
                 nb::str(nb::handle(reinterpret_cast<PyObject*>(PyArray_DESCR(array)))).c_str());
  }
  check_rank(parameter, PyArray_NDIM(array));
  meta.dtype = *dtype;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    meta.shape.push_back(PyArray_DIM(array, axis));
    meta.strides.push_back(PyArray_STRIDE(array, axis));
  }
  return {static_cast<std::byte*>(PyArray_DATA(array)), PyArray_ISWRITEABLE(array) != 0, true, {}};
}

Operand locate(const nb::dlpack::dltensor& tensor, const Parameter& parameter) {
  check_rank(parameter, tensor.ndim);
  if ((tensor.ndim > 0 && !tensor.shape) || tensor.byte_offset > uint64_t{kMaxSpanBytes}) {
    refuse(Reason::kDType, parameter.name,
           " exported a malformed tensor; expected a shape, and an offset of at most 2^60 bytes");
  }
  auto* data = static_cast<std::byte*>(tensor.data);
  const bool on_cpu = tensor.device.device_type == nb::device::cpu::value;
  return {data ? data + tensor.byte_offset : nullptr, true, on_cpu, {}};
}

// For a tensor that has been located.
void read_layout(const nb::dlpack::dltensor& tensor, const Parameter& parameter, TensorMeta& meta) {
  meta.dtype = dlpack_dtype(parameter, tensor.dtype);
  meta.shape.append(tensor.shape, tensor.shape + tensor.ndim);
  if (!tensor.strides) {
    meta.strides = contiguous_meta(meta.name, meta.dtype, meta.shape).strides;
    return;
  }
  // Clamped to a stride that check_layout refuses if it is ever followed.
  const int64_t size = item_size(meta.dtype), limit = 2 * kMaxSpanBytes / size;
  for (int axis = 0; axis < tensor.ndim; ++axis)
    meta.strides.push_back(greater(-limit, lesser(tensor.strides[axis], limit)) * size);
}

// The capsule is borrowed and not consumed, so its own destructor releases the tensor.
std::pair<const nb::dlpack::dltensor*, Operand> open_capsule(nb::object capsule,
                                                             const Parameter& parameter) {
  const nb::dlpack::dltensor* tensor = nullptr;
  uint64_t flags = 0;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor")) {
    tensor = static_cast<nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
    const auto* versioned =
        static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (versioned->major == 1) {
      tensor = &versioned->tensor;
      flags = versioned->flags;
    }
  }
  if (!tensor) {
    refuse(Reason::kDType, parameter.name,
           " exported no tensor; expected an unused capsule of DLPack 0 or 1");
  }
  Operand operand = locate(*tensor, parameter);
  operand.writable = !(flags & (kReadOnlyFlag | kCopiedFlag));
  operand.capsule = std::move(capsule);
  return {tensor, std::move(operand)};
}

Operand read_capsule(nb::object capsule, const Parameter& parameter, TensorMeta& meta) {
  auto [tensor, operand] = open_capsule(std::move(capsule), parameter);
  read_layout(*tensor, parameter, meta);
  return std::move(operand);
}

}  // namespace

DType named_dtype(const Parameter& parameter, const std::string& name) {
  for (int code = 0; code < kDTypeCount; ++code) {
    if (name == dtype_name(DType(code))) return DType(code);
  }
  refuse_dtype(parameter, name);
}

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

Operand read_dlpack(const nb::dlpack::dltensor& tensor, const Parameter& parameter,
                    TensorMeta& meta) {
  meta.name = parameter.name;
  Operand operand = locate(tensor, parameter);
  read_layout(tensor, parameter, meta);
  return operand;
}

nb::object new_numpy_array(const TensorMeta& layout) {
  nb::object array = nb::steal(
      PyArray_SimpleNew(layout.rank(), reinterpret_cast<const npy_intp*>(layout.shape.begin()),
                        type_number(layout.dtype)));
  if (!array) throw nb::python_error();
  return array;
}

Operand read_operand(nb::handle object, nb::handle export_capsule, const Parameter& parameter,
                     TensorMeta& meta) {
  meta.name = parameter.name;
  if (PyArray_Check(object.ptr())) {
    return read_array(reinterpret_cast<PyArrayObject*>(object.ptr()), parameter, meta);
  }
  const bool exported = export_capsule.is_none() || PyCapsule_CheckExact(object.ptr());
  return read_capsule(exported ? nb::borrow(object) : call_python(export_capsule, {object}),
                      parameter, meta);
}

nb::object view_capsule(nb::object capsule, const Parameter& parameter) {
  TensorMeta meta;
  meta.name = parameter.name;
  const Operand operand = read_capsule(capsule, parameter, meta);
  if (!is_floating(meta.dtype)) refuse_dtype(parameter, dtype_name(meta.dtype));
  check_layout(meta);
  check_readable(operand, meta);
  nb::object array = nb::steal(
      PyArray_New(&PyArray_Type, meta.rank(), reinterpret_cast<const npy_intp*>(meta.shape.begin()),
                  type_number(meta.dtype), reinterpret_cast<const npy_intp*>(meta.strides.begin()),
                  operand.data, 0, 0, nullptr));
  if (!array || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                      capsule.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return array;
}

uintptr_t address_of(nb::handle array) {
  if (!PyArray_Check(array.ptr())) throw nb::type_error("address_of: expected a NumPy array");
  return reinterpret_cast<uintptr_t>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())));
}

nb::tuple describe_capsule(nb::object capsule, const Parameter& parameter) {
  const auto [tensor, operand] = open_capsule(std::move(capsule), parameter);
  if (!operand.on_cpu) refuse_device(parameter.name);
  nb::list shape, strides;
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    shape.append(tensor->shape[axis]);
    if (tensor->strides) strides.append(tensor->strides[axis]);
  }
  return nb::make_tuple(reinterpret_cast<uintptr_t>(operand.data),
                        dlpack_dtype_name(tensor->dtype).c_str(),
                        tensor->dtype.bits * tensor->dtype.lanes / 8, shape,
                        tensor->strides ? nb::object(strides) : nb::none(), operand.writable);
}

void check_readable(const Operand& operand, const TensorMeta& meta) {
  if (!operand.on_cpu) refuse_device(meta.name);
  if (!operand.data && std::count(meta.shape.begin(), meta.shape.end(), 0) == 0) {
    refuse(Reason::kDType, meta.name, " has no memory behind it; expected a real array");
  }
}

void read_spec(nb::handle spec, const Parameter& parameter, TensorMeta& meta) {
  const nb::object sizes = spec[0];
  check_rank(parameter, static_cast<int64_t>(nb::len(sizes)));
  Dims shape;
  for (size_t axis = 0; axis < nb::len(sizes); ++axis)
    shape.push_back(nb::cast<int64_t>(sizes[axis]));
  meta = contiguous_meta(parameter.name, named_dtype(parameter, nb::str(spec[1]).c_str()), shape);
}

}  // namespace gradkit::python
