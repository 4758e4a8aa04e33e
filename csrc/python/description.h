// An operator's description as Python reads it, and its attributes as Python gives them.
#pragma once

#include <nanobind/nanobind.h>

#include "core/operator.h"

namespace gradkit::python {

namespace nb = nanobind;

// nanobind wraps this rather than Operator, which is constant and lives as long as the process.
// src/gradkit/_native.pyi says what the members hold.
struct Description {
  explicit Description(const Operator& described);

  const Operator* op;
  nb::tuple inputs, outputs, attributes, optional, indices, host_inputs, shaped_like, summed_dims;
};

// `values` are in the order of the operator's attributes, and of their kinds. Flags at the end may
// be left out, and are then false.
void read_attributes(const Operator& op, const nb::tuple& values, Attributes& attributes);

// (item(0), item(1), ...), with no list in between.
template <class Item>
nb::tuple tuple_of(size_t count, const Item& item) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(count)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (size_t i = 0; i < count; ++i)
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(i), item(i).release().ptr());
  return tuple;
}

nb::tuple to_tuple(const Dims& dims);

}  // namespace gradkit::python
