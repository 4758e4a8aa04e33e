#pragma once

#include <cstdint>

namespace gradkit {

// Sets round-to-nearest with subnormals on and traps off for this thread, until it is destroyed.
// The compiler does not order arithmetic against a mode change, so keep a call between the two.
class StandardFloatMode {
 public:
  StandardFloatMode();
  ~StandardFloatMode();
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;

 private:
  uint64_t saved_;
};

}  // namespace gradkit
