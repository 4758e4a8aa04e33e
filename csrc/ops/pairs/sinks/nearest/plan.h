// knn and chamfer: each point keeps its nearest neighbours.
#pragma once

#include "ops/pairs/forward/plan.h"
#include "ops/pairs/sinks/nearest/work.h"

namespace gradkit::pairs {

// One search of a call. Chamfer has one that goes both ways, or one for each way.
struct SearchPath {
  // The input whose points are the queries, along the rows.
  int queries;
  Metric metric;
  bool both_ways = false, screens = false, uses_boxes = false;
};

// With x1 along the rows, and the results' layout for the sides that have any. Batch dimensions in
// which x2 is broadcast join x1's points only where no rule tells the batches apart.
NearestWork fold_search(const Call& call);

std::unique_ptr<Plan> plan_searches(const Call& call, const NearestWork& folded,
                                    std::initializer_list<SearchPath> searches);

}  // namespace gradkit::pairs
