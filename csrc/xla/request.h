// What a custom call's attributes ask for. Exported programs and compile caches store them, so
// their names and meanings never change; docs/jax.md lists them.
#pragma once

#include <string_view>

#include "core/operator.h"
#include "xla/ffi.h"

namespace gradkit::xla {

struct Request {
  // Bit i is set if the operands skip input i. Inputs after the last operand are absent too.
  int64_t absent = 0;
  // The dimensions that `vmap` has put in front of every result. An input may have 1 in their
  // place.
  Dims batch;
  // Whether each element of that batch is a call of its own.
  bool looped = false;
};

// As the call spells it, or "gradkit" if it names none.
std::string_view operator_name(const NamedValues& values);
const Operator& find_operator(const NamedValues& values);

// Also sets the operator's own attributes. One that the program lacks stays false, zero or empty.
Request read_request(const CallFrame& frame, const Operator& op, Attributes& attributes);

}  // namespace gradkit::xla
