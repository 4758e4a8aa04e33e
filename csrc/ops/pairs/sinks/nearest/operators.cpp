#include "ops/pairs/operators.h"

#include "ops/pairs/paths.h"
#include "ops/pairs/sinks/nearest/gradient.h"
#include "ops/pairs/sinks/nearest/gradient_plan.h"
#include "ops/pairs/sinks/nearest/plan.h"

namespace gradkit {
namespace {

// Checks all that knn and chamfer share, and gives the batch's shape.
Dims check_clouds(const Call& call) {
  const TensorMeta &x1 = call.inputs[0], &x2 = call.inputs[1];
  const Dims shape = pairs::check_pairs(call, x1, x2);
  const Dims batch(shape.begin(), shape.end() - 2);
  for (int input : {0, 1}) {
    const TensorMeta& lengths = call.inputs[pairs::kLengthsInputs + input];
    if (!lengths.present()) continue;
    require_shape(lengths, batch, ", a count for each batch of ", x1.name, " ", x1.shape, " and ",
                  x2.name, " ", x2.shape);
  }
  return batch;
}

Dims check_knn(const Call& call) {
  const TensorMeta &x1 = call.inputs[0], &x2 = call.inputs[1];
  Dims shape = check_clouds(call);
  const int64_t k = call.attributes[kNeighbours];
  if (k < 1) refuse(Reason::kValue, "k is ", k, "; expected at least 1");
  if (call.attributes[kExcludeSelf] && x1.shape.from_end(2) != x2.shape.from_end(2)) {
    refuse(Reason::kShape, x2.name, " has shape ", x2.shape, "; expected as many points as ",
           x1.name, " of shape ", x1.shape, ", as exclude_self is True");
  }
  shape.push_back(x1.shape.from_end(2));
  shape.push_back(k);
  return shape;
}

Dims check_chamfer(const Call& call) {
  Dims shape = check_clouds(call);
  int64_t points;
  if (__builtin_add_overflow(call.inputs[0].shape.from_end(2), call.inputs[1].shape.from_end(2),
                             &points))
    refuse(Reason::kMemory, "the clouds have too many points to allocate a distance for each");
  shape.push_back(points);
  return shape;
}

Dims check_knn_backward(const Call& call) {
  using namespace pairs;
  const bool of_neighbours = call.attributes[kOfNeighbours];
  const TensorMeta& queries = call.inputs[of_neighbours ? kOthers : kOwn];
  Dims shape = check_pairs(call, queries, call.inputs[of_neighbours ? kOwn : kOthers]);
  shape[shape.size() - 1] = size_at(call.inputs[kChosenIndices], 1);
  for (int input : {kChosenIndices, kChosenDistances, kChosenGrad})
    require_shape(call.inputs[input], shape, ", the slots of each point of ", queries.name, " ",
                  queries.shape);
  return {};
}

constexpr Parameter kClouds[] = {{"x1"},
                                 {"x2"},
                                 {.name = "lengths1", .role = Role::kIndex, .optional = true},
                                 {.name = "lengths2", .role = Role::kIndex, .optional = true}};
constexpr Parameter kKnnOutputs[] = {{"distances", Role::kUnrounded}, {"indices", Role::kIndex}};
constexpr const AttributeKey* kKnnAttributes[] = {&kNeighbours, &kOrder, &kSquared, &kExcludeSelf,
                                                  &kUnrounded};

constexpr Parameter kChamferOutputs[] = {{"distances", Role::kComputeType},
                                         {"indices", Role::kIndex},
                                         {.name = "out", .summed_dims = 1}};
constexpr const AttributeKey* kChamferAttributes[] = {&kOrder, &kSquared};

constexpr Parameter kChosenInputs[] = {{"points"},
                                       {"others"},
                                       {"grad", Role::kUnrounded},
                                       {"distances", Role::kComputeType},
                                       {"indices", Role::kIndex}};
constexpr Parameter kChosenOutputs[] = {
    {.name = "out", .role = Role::kUnrounded, .shaped_like = pairs::kOwn}};
constexpr const AttributeKey* kChosenAttributes[] = {&kOrder, &kSquared, &kOfNeighbours,
                                                     &kUnrounded};

}  // namespace

const Operator kKnn{"knn",
                    kClouds,
                    kKnnOutputs,
                    kKnnAttributes,
                    check_knn,
                    pairs::plan_knn,
                    "differences stripes unpacked tabled screened boxes split_columns heap"};
const Operator kChamfer{"chamfer",
                        kClouds,
                        kChamferOutputs,
                        kChamferAttributes,
                        check_chamfer,
                        pairs::plan_chamfer,
                        "differences stripes unpacked tabled boxes both_ways"};
const Operator kKnnBackward{"knn_backward",         kChosenInputs,      kChosenOutputs,
                            kChosenAttributes,      check_knn_backward, pairs::plan_knn_backward,
                            "by_query by_neighbour"};

}  // namespace gradkit
