#pragma once

#include "core/operator.h"

namespace gradkit {

inline constexpr Attribute<double> kOrder{"p"};
// The square of the distance at p = 2.
inline constexpr Attribute<bool> kSquared{"squared"};
inline constexpr Attribute<int64_t> kNeighbours{"k"};
inline constexpr Attribute<bool> kExcludeSelf{"exclude_self"};
inline constexpr Attribute<bool> kOfNeighbours{"of_neighbours"};
// The gradients that a soft sum's backward finds. It sets the others to zero.
inline constexpr Attribute<bool> kOfX1{"of_x1"}, kOfX2{"of_x2"}, kOfWeights{"of_weights"},
    kOfEps{"of_eps"};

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

// Their eps may have batch dimensions, like the other inputs. Besides the result, softmin gives the
// two parts of it that its backward takes.
extern const Operator kSoftmin;
extern const Operator kKernelSum;

// Every input has all of the batch, so the front ends sum the gradients of those that were
// broadcast.
extern const Operator kSoftminBackward;
extern const Operator kKernelSumBackward;

}  // namespace gradkit
