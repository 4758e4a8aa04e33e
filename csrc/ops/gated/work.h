// What a gate's plan hands to its kernel.
#pragma once

#include "core/elementwise.h"

namespace gradkit::gated {

// What a plan reads from a call for each gate. gates.h adds the formulas.
struct SiluParameters {};

// Stored programs hold these numbers.
enum class Activation { kSilu = 0, kGeluTanh = 1, kGelu = 2 };

// Kernels round the numbers to the compute type.
struct GateParameters {
  Activation activation;
  double alpha;
  // Infinite where there is none.
  double limit;
  double offset;

  bool operator==(const GateParameters&) const = default;
};

enum class Direction {
  kForward,   // the operands are (gate, up, out)
  kBackward,  // they are (y_grad, gate, up, gate_grad, up_grad)
};

template <class Parameters>
struct Work {
  Parameters parameters;
  Direction direction;
  ElementwiseLoop loop;
};

}  // namespace gradkit::gated
