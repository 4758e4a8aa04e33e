#include "ops/gated/work.h"
#include "simd/elementwise.h"
#include "simd/exp_log.h"

namespace gradkit::GRADKIT_ISA {
namespace {

struct SigmoidFirst {
  template <class V>
  GRADKIT_INLINE static V prepare(V gate) {
    return sigmoid(gate);
  }
};

// Both formulas multiply by the sigmoid first and by the gate last. In that order no product
// overflows, or loses bits that matter to underflow, unless the result does.
struct Forward : SigmoidFirst {
  static constexpr int kInputs = 2, kOutputs = 1, kPreparedInput = 0;

  template <class V>
  GRADKIT_INLINE static void apply(const V (&in)[kInputs + 1], V (&out)[kOutputs]) {
    const V gate = in[0], up = in[1], s = in[2];
    out[0] = up * s * gate;
  }
};

struct Backward : SigmoidFirst {
  static constexpr int kInputs = 3, kOutputs = 2, kPreparedInput = 1;

  template <class V>
  GRADKIT_INLINE static void apply(const V (&in)[kInputs + 1], V (&out)[kOutputs]) {
    const V grad = in[0], gate = in[1], up = in[2], s = in[3];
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
