// Covering a length with pieces of one width, so that a loop needs no tail.
#pragma once

#include "simd/vector.h"

namespace gradkit::GRADKIT_ISA {

// Calls body(start) for pieces of `width` that cover `count`, which must be at least `width`. The
// last steps back to end with them, and so repeats some of the one before.
template <class Body>
GRADKIT_INLINE void cover(int64_t count, int64_t width, const Body& body) {
  const int64_t last = count - width;
  for (int64_t start = 0;; start = last) {
    do {
      body(start);
      start += width;
    } while (start <= last);
    if (start == count) return;
  }
}

}  // namespace gradkit::GRADKIT_ISA
