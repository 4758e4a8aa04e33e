// The gates. Each is an object that carries its parameters, with three functions of vectors.
// prepare(gate) starts the slow part and refine, if there is one, ends it; forward and backward get
// its results as their last argument. simd/map_rows.h says what they must keep to.
//
// Every formula multiplies by the weight first and by the gate last. In that order no product
// overflows, or loses bits that matter to underflow, unless the result does.
#pragma once

#include "ops/gated/activations.h"
#include "ops/gated/work.h"

namespace gradkit::GRADKIT_ISA::gated {

using namespace gradkit::gated;

template <class V>
struct Gradients {
  V gate;
  V up;
};

struct Silu : SiluParameters {
  static constexpr int kForwardPrepares = 1, kBackwardPrepares = 1;

  template <class V>
  GRADKIT_INLINE V prepare(V gate) const {
    return sigmoid(gate);
  }

  template <class V>
  GRADKIT_INLINE V forward(V gate, V up, const V* s) const {
    return up * *s * gate;
  }

  template <class V>
  GRADKIT_INLINE Gradients<V> backward(V grad, V gate, V up, const V* s) const {
    return {grad * up * (*s * fma(gate, 1 - *s, splat<LaneOf<V>>(1))), grad * *s * gate};
  }
};

// Any activation, with a limit and an offset. The activation is chosen once a span, and sees only
// the compute type, so a new one adds four short loops to the build.
struct AnyGate : GateParameters {
  // The weight, and then the slope.
  static constexpr int kForwardPrepares = 1, kBackwardPrepares = 2;

  template <class V>
  GRADKIT_INLINE V prepare(V gate) const {
    return min(splat(LaneOf<V>(limit)), gate);
  }

  template <int results, class V, int length>
  [[gnu::noinline]] void refine(V (&span)[results][length], int64_t vectors) const {
    const auto run = [&](const auto formula) GRADKIT_INLINE_LAMBDA {
      for (int64_t i = 0; i < vectors; ++i) {
        const Activated<V> activated = formula.at(span[0][i]);
        span[0][i] = activated.weight;
        if constexpr (results == 2) span[1][i] = activated.slope;
      }
    };
    switch (activation) {
      case Activation::kSilu:
        return run(ScaledSilu{alpha});
      case Activation::kGeluTanh:
        return run(GeluTanh{});
      case Activation::kGelu:
        return run(Gelu{});
    }
  }

  template <class V>
  GRADKIT_INLINE V forward(V gate, V up, const V* prepared) const {
    return shifted(up) * prepared[0] * prepare(gate);
  }

  // A value at the limit passes its gradient. Only a limit makes up's gradient depend on up.
  template <class V>
  GRADKIT_INLINE Gradients<V> backward(V grad, V gate, V up, const V* prepared) const {
    const auto bound = LaneOf<V>(limit);
    const V size = bound < __builtin_inf() ? abs(up) : V{};
    return {gate > bound ? V{} : grad * shifted(up) * prepared[1],
            size <= bound ? grad * prepared[0] * prepare(gate) : keep_if(size != size, size)};
  }

  template <class V>
  GRADKIT_INLINE V shifted(V up) const {
    using T = LaneOf<V>;
    return clamp(up, -T(limit), T(limit)) + T(offset);
  }
};

}  // namespace gradkit::GRADKIT_ISA::gated
