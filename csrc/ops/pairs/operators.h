#pragma once

#include "core/operator.h"

namespace gradkit {

inline constexpr Attribute<double> kOrder{"p"};
// The square of the distance at p = 2.
inline constexpr Attribute<bool> kSquared{"squared"};
inline constexpr Attribute<int64_t> kNeighbours{"k"};
inline constexpr Attribute<bool> kExcludeSelf{"exclude_self"};
inline constexpr Attribute<bool> kOfNeighbours{"of_neighbours"};

extern const Operator kCdist;

// The gradient of x1. The distances may be absent where the terms do not read them.
extern const Operator kCdistBackward;

// Both gradients in one pass. That of x1 has kCdistBackward's bits.
extern const Operator kCdistBackwardBoth;

extern const Operator kKnn;

// Besides the result, each point's distance to the other cloud and its nearest point there, x1's
// first.
extern const Operator kChamfer;

// The gradient of `points` from pairs that knn chose. They are its queries and `others` are what it
// searched, or with kOfNeighbours the other way round.
extern const Operator kKnnBackward;

}  // namespace gradkit
