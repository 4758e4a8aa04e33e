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

Dims check_add(const Call& call) {
  const TensorMeta& x = call.inputs[0];
  require_shape(call.inputs[1], bias_shape(x, call.inputs[2]), ", a row for each group of ",
                x.name);
  return {};
}

Dims check_sum(const Call& call) { return bias_shape(call.inputs[0], call.inputs[1]); }

constexpr Parameter kGroupIdx{.name = "group_idx", .role = Role::kIndex, .optional = true};
constexpr Parameter kAddInputs[] = {{"x", Role::kReplaceable}, {"bias"}, kGroupIdx};
constexpr Parameter kAddOutputs[] = {{.name = "out", .shaped_like = 0}};
constexpr Parameter kSumInputs[] = {{"grad_y"}, kGroupIdx};
constexpr Parameter kSumOutputs[] = {{"out"}};
constexpr const AttributeKey* kGrouping[] = {&kCounts, &kPadded};

}  // namespace

const Operator kGroupedBiasAdd{"grouped_bias_add", kAddInputs,       kAddOutputs,     kGrouping,
                               check_add,          plan_grouped_add, kGroupedAddPaths};
const Operator kGroupedBiasAddGrad{
    "grouped_bias_add_grad", kSumInputs,      kSumOutputs, kGrouping, check_sum,
    plan_grouped_sum,        kGroupedSumPaths};

}  // namespace gradkit
