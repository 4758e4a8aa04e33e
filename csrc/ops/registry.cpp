#include "ops/registry.h"

#include "ops/gated/operators.h"
#include "ops/grouped_bias/operators.h"
#include "ops/pairs/operators.h"
#include "ops/windows/operators.h"

namespace gradkit {

std::span<const Operator* const> all_operators() {
  static const Operator* const kOperators[] = {
      &kCdist,       &kCdistBackward,  &kCdistBackwardBoth,
      &kChamfer,     &kGroupedBiasAdd, &kGroupedBiasAddGrad,
      &kKnn,         &kKnnBackward,    &kSiluMul,
      &kSiluMulGrad, &kSwiglu,         &kSwigluGrad,
      &kUnfold,      &kUnfoldGrad,     &kIm2col,
      &kCol2im,
  };
  return kOperators;
}

}  // namespace gradkit
