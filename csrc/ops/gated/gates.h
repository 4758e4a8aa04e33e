// The gates. Each is an object that carries its parameters, with three functions of vectors:
// prepare(gate) is the slow part, whose result forward and backward get as their last argument.
// simd/map_rows.h says what they must keep to.
#pragma once

#include "ops/gated/work.h"
#include "simd/exp_log.h"

namespace gradkit::GRADKIT_ISA::gated {

using namespace gradkit::gated;

template <class V>
struct Gradients {
  V gate;
  V up;
};

// Both formulas multiply by the sigmoid first and by the gate last. In that order no product
// overflows, or loses bits that matter to underflow, unless the result does.
struct Silu : SiluParameters {
  template <class V>
  GRADKIT_INLINE V prepare(V gate) const {
    return sigmoid(gate);
  }

  template <class V>
  GRADKIT_INLINE V forward(V gate, V up, V s) const {
    return up * s * gate;
  }

  template <class V>
  GRADKIT_INLINE Gradients<V> backward(V grad, V gate, V up, V s) const {
    return {grad * up * (s * fma(gate, 1 - s, splat<LaneOf<V>>(1))), grad * s * gate};
  }
};

}  // namespace gradkit::GRADKIT_ISA::gated
