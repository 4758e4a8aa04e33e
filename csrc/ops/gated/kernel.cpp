// Makes each direction of a gate a formula for the elementwise driver.
#include "ops/gated/gates.h"
#include "simd/elementwise.h"

namespace gradkit::GRADKIT_ISA::gated {
namespace {

template <class Gate>
struct Forward : Gate {
  static constexpr int kInputs = 2, kOutputs = 1, kPreparedInput = 0;
  static constexpr int kPrepared = Gate::kForwardPrepares;

  template <class V>
  GRADKIT_INLINE void apply(const V (&in)[kInputs + kPrepared], V (&out)[kOutputs]) const {
    out[0] = Gate::forward(in[0], in[1], in + kInputs);
  }
};

template <class Gate>
struct Backward : Gate {
  static constexpr int kInputs = 3, kOutputs = 2, kPreparedInput = 1;
  static constexpr int kPrepared = Gate::kBackwardPrepares;

  template <class V>
  GRADKIT_INLINE void apply(const V (&in)[kInputs + kPrepared], V (&out)[kOutputs]) const {
    const Gradients<V> gradients = Gate::backward(in[0], in[1], in[2], in + kInputs);
    out[0] = gradients.gate;
    out[1] = gradients.up;
  }
};

template <class Gate, class Parameters>
void run_gate(const Work<Parameters>& work, const Launch& launch) {
  const auto run = [&](const auto& formula) {
    map_elements(RowMapper(formula, work.loop.tiling.dtype), work.loop, launch);
  };
  const Gate gate{work.parameters};
  work.direction == Direction::kForward ? run(Forward<Gate>{gate}) : run(Backward<Gate>{gate});
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA::gated

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const gated::Work<gated::SiluParameters>& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA::gated;
  run_gate<Silu>(work, launch);
}

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const gated::Work<gated::GateParameters>& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA::gated;
  run_gate<AnyGate>(work, launch);
}
