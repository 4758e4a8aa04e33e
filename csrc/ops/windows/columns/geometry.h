// How an image and its columns correspond, for im2col and col2im alike.
//
// Along each axis, tap k of window w lies at position w * stride + k * dilation - padding. The
// columns have a row for each channel and tap, and a column for each window, all in C order.
#pragma once

#include "core/dtype.h"
#include "core/pieces.h"

namespace gradkit::windows {

// A call with fewer axes gets leading ones of one position.
inline constexpr int kImageRank = 3;
inline constexpr int kLastAxis = kImageRank - 1;

// The numbers from 0 up whose multiples of `step` are in `span`.
GRADKIT_INLINE Range steps_into(Range span, int64_t step) {
  const int64_t first = greater<int64_t>(span.first, 0), end = greater<int64_t>(span.end(), 0);
  if (step == 1) return Range::between(first, end);
  return Range::between(ceil_div(first, step), ceil_div(end, step));
}

// One axis. A stride or a dilation that is never taken is 1.
struct Slide {
  int64_t positions = 1;
  int64_t taps = 1;
  int64_t windows = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
  int64_t stride = 1;
  // From one position of the image to the next.
  int64_t bytes = 0;

  GRADKIT_INLINE int64_t position(int64_t window, int64_t tap) const {
    return window * stride + tap * dilation - padding;
  }

  // In the image. A step past all of it is never taken, and could overflow.
  GRADKIT_INLINE int64_t window_bytes() const { return lesser(stride, positions) * bytes; }
  GRADKIT_INLINE int64_t tap_bytes() const { return lesser(dilation, positions) * bytes; }

  // For one tap, exactly the windows that put it in `span`. For more, all that may put one there.
  GRADKIT_INLINE Range windows_into(Range span, Range of_taps) const {
    return steps_into(Range::between(span.first - position(0, of_taps.end() - 1),
                                     span.end() - position(0, of_taps.first)),
                      stride);
  }

  // The taps that one of these windows may put in `span`.
  GRADKIT_INLINE Range taps_into(Range span, Range of_windows) const {
    return steps_into(Range::between(span.first - position(of_windows.end() - 1, 0),
                                     span.end() - position(of_windows.first, 0)),
                      dilation)
        .within({0, taps});
  }
};

// Of positions, taps or windows.
struct Box {
  Range along[kImageRank];

  GRADKIT_INLINE const Range& operator[](int axis) const { return along[axis]; }
  GRADKIT_INLINE Range& operator[](int axis) { return along[axis]; }
  GRADKIT_INLINE bool empty() const {
    return along[0].empty() || along[1].empty() || along[2].empty();
  }
  GRADKIT_INLINE int64_t count() const { return along[0].count * along[1].count * along[2].count; }

  // An element's number in C order.
  GRADKIT_INLINE int64_t number(int64_t i, int64_t j, int64_t k) const {
    return ((i - along[0].first) * along[1].count + j - along[1].first) * along[2].count + k -
           along[2].first;
  }

  // From the number of a part's first element to that of its last.
  GRADKIT_INLINE Range numbers(const Box& part) const {
    return Range::between(number(part[0].first, part[1].first, part[2].first),
                          number(part[0].end() - 1, part[1].end() - 1, part[2].end() - 1) + 1);
  }
};

// The shape that a box is cut to. It is more than 1 along an axis only if it is whole along the
// later ones, so the pieces follow one another in C order.
struct Cut {
  int64_t extents[kImageRank] = {1, 1, 1};

  GRADKIT_INLINE int64_t count() const { return extents[0] * extents[1] * extents[2]; }

  GRADKIT_INLINE int64_t pieces_of(const Box& box) const {
    int64_t pieces = 1;
    for (int axis = 0; axis < kImageRank; ++axis)
      pieces *= Pieces{box[axis].count, extents[axis]}.pieces();
    return pieces;
  }

  // Leaves in `index` what counts whole boxes.
  GRADKIT_INLINE Box take_piece(const Box& box, int64_t& index) const {
    Box piece = box;
    for (int axis = kLastAxis; axis >= 0; --axis) {
      const Pieces pieces{box[axis].count, extents[axis]};
      if (pieces.count <= pieces.size) continue;
      piece[axis] = pieces[index % pieces.pieces()].shifted(box[axis].first);
      index /= pieces.pieces();
    }
    return piece;
  }

  GRADKIT_INLINE Box piece(const Box& box, int64_t index) const { return take_piece(box, index); }
};

struct Geometry {
  DType dtype;
  int64_t batches = 1;
  int64_t channels = 1;
  Slide axes[kImageRank];
  // All of each.
  Box positions;
  Box taps;
  Box windows;
  // Strides in bytes.
  struct {
    int64_t batch, channel;
  } image;
  struct {
    int64_t batch, row, column;
  } columns;
};

}  // namespace gradkit::windows
