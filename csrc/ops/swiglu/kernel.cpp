#include "ops/swiglu/work.h"
#include "simd/elementwise.h"
#include "simd/exp_log.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Both formulas multiply by the sigmoid first and by the gate last. In that order no product
// overflows, or loses bits that matter to underflow, unless the result does.
struct Forward {
  static constexpr int kInputs = 2, kOutputs = 1;

  template <class V>
  GRADKIT_INLINE static void apply(const V (&in)[kInputs], V (&out)[kOutputs]) {
    const V gate = in[0], up = in[1];
    out[0] = up * sigmoid(gate) * gate;
  }
};

struct Backward {
  static constexpr int kInputs = 3, kOutputs = 2;

  template <class V>
  GRADKIT_INLINE static void apply(const V (&in)[kInputs], V (&out)[kOutputs]) {
    const V grad = in[0], gate = in[1], up = in[2];
    const V s = sigmoid(gate);
    out[0] = grad * up * (s * fma(gate, 1 - s, splat<LaneOf<V>>(1)));
    out[1] = grad * s * gate;
  }
};

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const SwigluWork& work, const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.backward ? map_elements<Backward> : map_elements<Forward>)(work.loop, launch);
}
