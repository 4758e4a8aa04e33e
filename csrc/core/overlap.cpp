#include "core/overlap.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace gradkit {
namespace {

// About a millisecond of search.
constexpr int kSearchSteps = 100'000;

// Decides whether some sum of stride * x, each x a whole number from 0 to its limit, lies in an
// interval. Depth-first from the largest stride, pruned by the reach and the gcd of the rest.
class StrideSums {
 public:
  void add(int64_t stride, int64_t limit) {
    if (stride == 0 || limit == 0) return;
    stride = magnitude(stride);
    auto place = std::find_if(terms_.begin(), terms_.end(),
                              [&](const Term& term) { return term.stride <= stride; });
    if (place != terms_.end() && place->stride == stride) {
      place->limit += limit;
    } else {
      terms_.insert(place, {stride, limit});
    }
  }

  Overlap reaches(int64_t low, int64_t high) {
    terms_.push_back({});
    for (size_t i = terms_.size() - 1; i-- > 0;) {
      terms_[i].reach = terms_[i].stride * terms_[i].limit + terms_[i + 1].reach;
      terms_[i].divisor = std::gcd(terms_[i].stride, terms_[i + 1].divisor);
    }
    return search(0, low, high);
  }

 private:
  struct Term {
    int64_t stride = 0;
    int64_t limit = 0;
    // The largest sum, and the divisor of every sum, of this term and those after it.
    int64_t reach = 0;
    int64_t divisor = 0;
  };

  Overlap search(size_t depth, int64_t low, int64_t high) {
    const Term& term = terms_[depth];
    if (high < 0 || low > term.reach) return Overlap::kNo;
    if (low <= 0) return Overlap::kYes;
    if (high / term.divisor * term.divisor < low) return Overlap::kNo;
    const int64_t shortfall = std::max<int64_t>(low - terms_[depth + 1].reach, 0);
    const int64_t last = std::min(term.limit, high / term.stride);
    for (int64_t x = ceil_div(shortfall, term.stride); x <= last; ++x) {
      if (--steps_left_ < 0) return Overlap::kUndecided;
      const Overlap found = search(depth + 1, low - x * term.stride, high - x * term.stride);
      if (found != Overlap::kNo) return found;
    }
    return Overlap::kNo;
  }

  std::vector<Term> terms_;
  int steps_left_ = kSearchSteps;
};

// The usual case: each axis steps over everything that the axes of smaller stride cover.
bool axes_nest(const TensorMeta& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const int64_t stride = magnitude(tensor.strides[axis]);
    int64_t covered = item_size(tensor.dtype);
    for (int other = 0; other < tensor.rank(); ++other) {
      const int64_t other_stride = magnitude(tensor.strides[other]);
      if (other != axis && other_stride <= stride) {
        covered += other_stride * (tensor.shape[other] - 1);
      }
    }
    if (stride < covered) return false;
  }
  return true;
}

}  // namespace

Overlap self_overlap(const TensorMeta& tensor) {
  if (element_count(tensor.shape) == 0 || axes_nest(tensor)) return Overlap::kNo;
  const int64_t slack = item_size(tensor.dtype) - 1;
  // Two indices first differ at `axis`, by 1 or more, and then by any amount of either sign.
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    StrideSums sums;
    sums.add(tensor.strides[axis], tensor.shape[axis] - 2);
    int64_t target = -magnitude(tensor.strides[axis]);
    for (int later = axis + 1; later < tensor.rank(); ++later) {
      sums.add(tensor.strides[later], 2 * (tensor.shape[later] - 1));
      target += magnitude(tensor.strides[later]) * (tensor.shape[later] - 1);
    }
    const Overlap found = sums.reaches(target - slack, target + slack);
    if (found != Overlap::kNo) return found;
  }
  return Overlap::kNo;
}

Overlap mutual_overlap(const TensorMeta& a, const void* a_data, const TensorMeta& b,
                       const void* b_data) {
  const ByteSpan a_span = byte_span(a), b_span = byte_span(b);
  if (a_span.last == 0 || b_span.last == 0) return Overlap::kNo;
  const __int128 distance = static_cast<__int128>(reinterpret_cast<uintptr_t>(b_data)) -
                            reinterpret_cast<uintptr_t>(a_data);
  if (distance + b_span.last <= a_span.first || distance + b_span.first >= a_span.last) {
    return Overlap::kNo;
  }
  // Walk up from a's first byte and down from b's last, and ask whether the two can meet.
  StrideSums sums;
  for (const TensorMeta* tensor : {&a, &b}) {
    for (int axis = 0; axis < tensor->rank(); ++axis) {
      sums.add(tensor->strides[axis], tensor->shape[axis] - 1);
    }
  }
  const int64_t gap = static_cast<int64_t>(distance) + b_span.last - 1 - a_span.first;
  return sums.reaches(gap - (item_size(a.dtype) + item_size(b.dtype) - 2), gap);
}

}  // namespace gradkit
