// Where each group's rows are, for the kernels.
#pragma once

#include "ops/grouped_bias/work.h"

namespace gradkit::GRADKIT_ISA {

class Groups {
 public:
  Groups(const Grouping& grouping, const Launch& launch)
      : ends_(grouping.indexed ? reinterpret_cast<const int64_t*>(launch.scratch) : nullptr),
        count_(grouping.groups),
        group_rows_(grouping.group_rows) {}

  int64_t count() const { return count_; }
  int64_t end(int64_t group) const { return ends_ ? ends_[group] : (group + 1) * group_rows_; }
  int64_t start(int64_t group) const { return group > 0 ? end(group - 1) : 0; }
  // Any rows from here on are padding.
  int64_t last_end() const { return start(count_); }

  // The first group that `reached` holds for, or count(). It must hold for all later ones.
  template <class Predicate>
  int64_t first(const Predicate& reached) const {
    int64_t low = 0, high = count_;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (reached(middle)) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  // The bytes from a tensor's address to a row of `group`.
  int64_t offset(const RowStrides& strides, int64_t group, int64_t row) const {
    if (strides.flat) return row * strides.row;
    return group * strides.group + (row - group * group_rows_) * strides.row;
  }

 private:
  const int64_t* ends_;
  int64_t count_;
  int64_t group_rows_;
};

}  // namespace gradkit::GRADKIT_ISA
