#pragma once

#include "core/elementwise.h"

namespace gradkit {

// The forward's operands are (gate, up, out). The backward's are (y_grad, gate, up, gate_grad,
// up_grad).
struct SwigluWork {
  bool backward;
  ElementwiseLoop loop;
};

}  // namespace gradkit
