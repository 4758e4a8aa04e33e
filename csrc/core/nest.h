// A loop nest over several tensors at once, with its strides folded.
#pragma once

#include "core/dims.h"

namespace gradkit {

// SwiGLU's backward has the most: three inputs and two outputs.
inline constexpr int kMaxOperands = 5;

// A number of bytes for each operand.
struct Offsets {
  int64_t of[kMaxOperands] = {};

  GRADKIT_INLINE int64_t operator[](int operand) const { return of[operand]; }
  GRADKIT_INLINE int64_t& operator[](int operand) { return of[operand]; }

  // Spelt out, so that the result stays in registers. A loop's stores would be read back as one
  // vector, which stalls.
  GRADKIT_INLINE Offsets times(int64_t n) const {
    static_assert(kMaxOperands == 5);
    return {{of[0] * n, of[1] * n, of[2] * n, of[3] * n, of[4] * n}};
  }
};

struct Axis {
  int64_t size = 1;
  Offsets strides;
};

// Positions are numbered in row-major order of the axes as they were appended.
class Nest {
 public:
  Nest();

  // Adds an innermost axis. It is dropped if its size is 1, and joins the previous axis if every
  // operand steps through the two as through one.
  void append(const Axis& axis);
  // Reorders the axes so that `operand` moves most slowly in the outermost, and folds again.
  void sort_by(int operand);
  // Takes an axis out.
  Axis remove(int index);
  // Takes the innermost axis out; a nest without axes gives one of size 1.
  Axis remove_innermost();

  GRADKIT_INLINE int rank() const { return rank_; }
  GRADKIT_INLINE int64_t count() const { return count_; }
  GRADKIT_INLINE const Axis& axis(int index) const { return axes_[index]; }

  GRADKIT_INLINE Offsets offsets_at(int64_t position) const {
    if (rank_ != 1) return position == 0 ? Offsets{} : offsets_through_axes(position);
    return axes_[0].strides.times(position);
  }

  // Consecutive positions along the innermost axis.
  struct Stretch {
    Offsets start;
    Axis axis;
  };
  // The longest from `position` that ends by `end`.
  GRADKIT_INLINE Stretch stretch_at(int64_t position, int64_t end) const {
    if (rank_ == 0) return {};
    const Axis& inner = axes_[rank_ - 1];
    const int64_t left = inner.size - (rank_ > 1 ? position % inner.size : position);
    return {offsets_at(position), {lesser(left, end - position), inner.strides}};
  }

 private:
  Offsets offsets_through_axes(int64_t position) const;

  int rank_ = 0;
  int64_t count_ = 1;
  // In a union so that making a nest does not write all 3 KiB.
  union {
    Axis axes_[kMaxRank + 1];
  };
};

}  // namespace gradkit
