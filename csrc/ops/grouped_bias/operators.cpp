#include "ops/grouped_bias/operators.h"

#include "ops/grouped_bias/plans.h"

namespace gradkit {
namespace {

// (G, H) for these rows and groups.
Dims bias_shape(const TensorMeta& rows, const TensorMeta& group_idx) {
  if (!group_idx.present()) {
    if (rows.rank() != 3) {
      refuse(Reason::kShape, rows.name, " has shape ", rows.shape,
             "; expected 3 dimensions (G, C, H) when there is no group index");
    }
    return {rows.shape[0], rows.shape[2]};
  }
  if (rows.rank() != 2) {
    refuse(Reason::kShape, rows.name, " has shape ", rows.shape,
           "; expected 2 dimensions (N, H) when ", group_idx.name, " is given");
  }
  if (group_idx.rank() != 1) {
    refuse(Reason::kShape, group_idx.name, " has shape ", group_idx.shape,
           "; expected 1 dimension");
  }
  return {group_idx.shape[0], rows.shape[1]};
}

ResultShapes add_shapes(const Call& call) {
  const TensorMeta& x = call.inputs[0];
  require_shape(call.inputs[1], bias_shape(x, call.inputs[2]), ", a row for each group of ",
                x.name);
  return {x.shape};
}

ResultShapes grad_shapes(const Call& call) { return {bias_shape(call.inputs[0], call.inputs[1])}; }

constexpr Parameter kAddInputs[] = {
    {"x", Role::kReplaceable}, {"bias"}, {"group_idx", Role::kIndex}};
constexpr Parameter kGradInputs[] = {{"grad_y"}, {"group_idx", Role::kIndex}};
constexpr Parameter kOut[] = {{"out"}};

}  // namespace

const Operator kGroupedBiasAdd{"grouped_bias_add",     kAddInputs, kOut,
                               kGroupedAttributeCount, add_shapes, plan_grouped_add};
const Operator kGroupedBiasAddGrad{"grouped_bias_add_grad", kGradInputs, kOut,
                                   kGroupedAttributeCount,  grad_shapes, plan_grouped_sum};

}  // namespace gradkit
