// How the core says no. Each entrance catches a Refusal and maps its reason to its own error.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "core/dims.h"
#include "core/dtype.h"

namespace gradkit {

enum class Reason {
  kDType,    // an unsupported or mismatched element type
  kShape,    // ranks or sizes that do not fit together
  kValue,    // an attribute, or the contents of an index tensor
  kOverlap,  // an output that shares memory with itself or with another operand
  kMemory,   // a result or scratch too large to exist
  kSetting,  // an environment variable
};

// The message names the argument, what came and what was expected. The entrance adds the function.
// Visible, as another library catches it.
class [[gnu::visibility("default")]] Refusal : public std::runtime_error {
 public:
  Refusal(Reason reason, const std::string& message)
      : std::runtime_error(message), reason_(reason) {}
  Reason reason() const { return reason_; }

 private:
  Reason reason_;
};

// Prints a shape as Python prints a tuple.
std::ostream& operator<<(std::ostream& stream, const Dims& dims);
std::ostream& operator<<(std::ostream& stream, DType dtype);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(Reason reason, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Refusal(reason, message.str());
}

}  // namespace gradkit
