// Reading a tensor's metadata and address from a NumPy array or a DLPack capsule, without a copy.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "core/operator.h"

namespace gradkit::python {

namespace nb = nanobind;

// Call once, when the module loads.
void import_numpy();

// From NumPy's spelling. Refuses any other.
DType named_dtype(const Parameter& parameter, const std::string& name);

struct Operand {
  std::byte* data = nullptr;
  bool writable = true;
  bool on_cpu = true;
  // Keeps `data` alive when it came from a capsule.
  nb::object capsule;
};

// Fills in `meta`. An object that is neither an array nor a capsule goes through `export_capsule`.
Operand read_operand(nb::handle object, nb::handle export_capsule, const Parameter& parameter,
                     TensorMeta& meta);

// The same from a description that its producer vouches for. Nothing keeps the data alive.
Operand read_dlpack(const nb::dlpack::dltensor& tensor, const Parameter& parameter,
                    TensorMeta& meta);

nb::object new_numpy_array(const TensorMeta& layout);

// Refuses an operand that the CPU cannot read.
void check_readable(const Operand& operand, const TensorMeta& meta);

// A read-only NumPy array over the floating CPU tensor in `capsule`.
nb::object view_capsule(nb::object capsule, const Parameter& parameter);

// The address of a NumPy array's first element.
uintptr_t address_of(nb::handle array);

// The address and layout of the CPU tensor in `capsule`, whatever its dtype.
nb::tuple describe_capsule(nb::object capsule, const Parameter& parameter);

// Fills in `meta` as a contiguous tensor, from a (shape, dtype name) pair.
void read_spec(nb::handle spec, const Parameter& parameter, TensorMeta& meta);

}  // namespace gradkit::python
