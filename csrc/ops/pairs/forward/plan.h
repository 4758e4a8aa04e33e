#pragma once

#include "ops/pairs/forward/work.h"
#include "ops/pairs/plan.h"

namespace gradkit::pairs {

// What the plans of all sinks share. Each cuts its own tasks, between these two steps.
class WalkPlan : public PairPlan {
 protected:
  static void choose_tiles(WalkWork& work);
  void reserve_tiles(WalkWork& work);

  // The walk's own part of describe().
  static std::string paths_of(const WalkWork& work);
};

}  // namespace gradkit::pairs
