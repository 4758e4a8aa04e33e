#include "ops/registry.h"

#include "ops/gated/operators.h"
#include "ops/grouped_bias/operators.h"
#include "ops/pairs/operators.h"
#include "ops/windows/operators.h"

namespace gradkit {

std::span<const Operator* const> all_operators() {
  static const Operator* const kOperators[] = {
      &kCdist,
      &kCdistBackward,
      &kCdistBackwardBoth,
      &kChamfer,
      &kCol2im,
      &kGated,
      &kGatedGrad,
      &kGatedMul,
      &kGatedMulGrad,
      &kGroupedBiasAdd,
      &kGroupedBiasAddGrad,
      &kIm2col,
      &kKernelSum,
      &kKernelSumBackward,
      &kKnn,
      &kKnnBackward,
      &kSiluMul,
      &kSiluMulGrad,
      &kSoftmin,
      &kSoftminBackward,
      &kSwiglu,
      &kSwigluGrad,
      &kUnfold,
      &kUnfoldGrad,
  };
  return kOperators;
}

}  // namespace gradkit
