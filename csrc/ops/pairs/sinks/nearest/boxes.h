// Searching a large cloud of few coordinates through a tree of boxes. The cloud is halved along its
// longest side until kLeafPoints are left, and a node has the boxes of kBlock leaves or nodes.
//
// Rounding is monotonic, so the norm of a query's gap to a box is at most the distance that the
// same arithmetic gives for any point inside. A box is skipped only if that is beyond the k-th
// candidate, and a point's distance has the walk's bits.
#pragma once

#include "ops/pairs/sinks/nearest/lists.h"

namespace gradkit::GRADKIT_ISA {

// Between points up to this size, no sum overflows.
template <class T>
inline constexpr T kLargestInBox = T(sizeof(T) == 4 ? 0x1p60 : 0x1p500);

// Missing coordinates are zero, which adds nothing. Missing points are NaN.
template <class T>
struct Leaf {
  T coordinates[kBoxCoordinates][kLeafPoints];
  typename Keys<T>::Key indices[kLeafPoints];
};

// A missing child's box runs from infinity down to minus infinity.
template <class T>
struct Node {
  T low[kBoxCoordinates][kBlock], high[kBoxCoordinates][kBlock];
};

// One cloud's tree in the scratch.
template <class T>
struct BoxTree {
  BoxTree(const NearestWork& work, const Launch& launch, int64_t batch) {
    const PointSet& cloud = work.sides[kColumns];
    std::byte* start = launch.scratch + work.boxes.offset + batch * work.boxes.cloud_bytes;
    points = work.lengths.of(launch, cloud.input, batch, cloud.points.count());
    leaves = reinterpret_cast<Leaf<T>*>(start);
    is_usable = reinterpret_cast<bool*>(start + work.boxes.flag_offset);
    auto* next = reinterpret_cast<Node<T>*>(start + work.boxes.nodes_offset);
    for (int64_t children = ceil_div(points, kLeafPoints); height == 0 || children > 1; ++height) {
      levels[height] = next;
      next += children = ceil_div(children, kBlock);
    }
  }

  int64_t points;
  Leaf<T>* leaves;
  // The first level holds the leaves' boxes, and the last is one node.
  Node<T>* levels[kMostBoxLevels];
  int height = 0;
  // False if a point is not finite or beyond kLargestInBox. The walk then searches this cloud.
  bool* is_usable;
};

// For every batch, around the columns' points.
template <class T>
void build_box_trees(const NearestWork& work, const Launch& launch);

// Fills the lists of a batch's `rows`, and says for each row whether it did. The others' are left
// empty, for the walk. Null stands for none: the boxes did not pay.
template <class T>
const bool* search_boxes(const NearestWork& work, const Launch& launch, int64_t batch, Range rows,
                         const NearestLists<T>& lists, const Worker& worker);

// Copies points to rows of kBoxCoordinates + 1 values.
template <class T>
void load_box_points(const NearestWork& work, const Launch& launch, const Batch& batch, int side,
                     Range points, T* rows) {
  constexpr int64_t kPitch = kBoxCoordinates + 1;
  __builtin_memset(rows, 0, points.count * kPitch * sizeof(T));
  const std::byte* data = launch.inputs[work.sides[side].input];
  batch.visit_points(side, kPoint, points, {0, work.panels.count}, Layout::kPointRows,
                     [&](int64_t offset, const Block& block, int64_t row, int64_t) {
                       pack(data + offset, block, rows + row * kPitch, kPitch);
                     });
}

template <class T>
GRADKIT_INLINE bool fits_in_box(const T* point) {
  bool fits = true;
  for (int m = 0; m < kBoxCoordinates; ++m) fits &= magnitude(point[m]) <= kLargestInBox<T>;
  return fits;
}

}  // namespace gradkit::GRADKIT_ISA
