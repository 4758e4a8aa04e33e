#include "core/nest.h"

#include <algorithm>

namespace gradkit {
namespace {

bool continues(const Axis& outer, const Axis& inner) {
  for (int operand = 0; operand < kMaxOperands; ++operand) {
    if (outer.strides[operand] != inner.strides[operand] * inner.size) return false;
  }
  return true;
}

}  // namespace

Nest::Nest() {}

void Nest::append(const Axis& axis) {
  if (axis.size == 1) return;
  count_ *= axis.size;
  if (rank_ > 0 && continues(axes_[rank_ - 1], axis)) {
    axes_[rank_ - 1] = {axes_[rank_ - 1].size * axis.size, axis.strides};
  } else {
    axes_[rank_++] = axis;
  }
}

void Nest::sort_by(int operand) {
  const auto slower = [operand](const Axis& a, const Axis& b) {
    return magnitude(a.strides[operand]) > magnitude(b.strides[operand]);
  };
  // An insertion sort is stable without allocating.
  for (Axis* next = axes_; next != axes_ + rank_; ++next) {
    std::rotate(std::upper_bound(axes_, next, *next, slower), next, next + 1);
  }
  const int rank = rank_;
  rank_ = 0;
  count_ = 1;
  for (int index = 0; index < rank; ++index) append(Axis(axes_[index]));
}

Axis Nest::remove(int index) {
  const Axis removed = axes_[index];
  std::copy(axes_ + index + 1, axes_ + rank_, axes_ + index);
  --rank_;
  count_ = 1;
  for (int kept = 0; kept < rank_; ++kept) count_ *= axes_[kept].size;
  return removed;
}

Axis Nest::remove_innermost() { return rank_ > 0 ? remove(rank_ - 1) : Axis{}; }

Offsets Nest::offsets_through_axes(int64_t position) const {
  Offsets offsets;
  for (int index = rank_ - 1; index >= 0 && position > 0; --index) {
    const Axis& axis = axes_[index];
    const int64_t step = index > 0 ? position % axis.size : position;
    position = index > 0 ? position / axis.size : 0;
    for (int operand = 0; operand < kMaxOperands; ++operand) {
      offsets[operand] += step * axis.strides[operand];
    }
  }
  return offsets;
}

}  // namespace gradkit
