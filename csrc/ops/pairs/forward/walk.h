// The one walk over tiles of distances. It packs the points, has a metric measure the pairs, and
// hands each tile to a sink.
#pragma once

#include "ops/pairs/forward/work.h"
#include "ops/pairs/sinks/sink.h"

namespace gradkit::GRADKIT_ISA {

// One for each run of a plan, shared by its threads.
template <class T>
struct Walk {
  Walk(const WalkWork& planned, const Launch& addresses);

  // Covers any block of a batch's pairs. A row meets its columns in ascending order, and a column
  // its rows. It returns early if the worker should stop.
  void over(const Batch& batch, Range rows, Range columns, Sink<T>& sink,
            const Worker& worker) const;

  const WalkWork& work;
  const Launch& launch;
  const FixedPower power;
};

}  // namespace gradkit::GRADKIT_ISA
