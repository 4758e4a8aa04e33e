// What the paths for contiguous windows share. They make a vector of consecutive outputs from
// one load in each window that reaches it, less the lanes that lie outside that window. So no
// window needs a shuffle, and every sum stays in a register.
#pragma once

#include "core/summation.h"
#include "ops/windows/tile.h"

namespace gradkit::GRADKIT_ISA::windows {

// A run of terms as a problem of its own: windows, elements and positions count from its first.
struct Windows {
  Windows(const Work& work, const Tile& tile, const Terms& run)
      : count(run.windows.count),
        size(run.elements.count),
        step(work.step),
        terms(work.terms <= kRunLength ? work.terms : lesser(count, ceil_div(size, step))),
        stride(work.axes[kHop].strides[kGrad]),
        term_stride(stride - step * item_size(work.dtype)),
        origin(tile.grad + run.windows.first * stride + run.elements.first * item_size(work.dtype)),
        positions(tile.ranges[kPhase].shifted(-run.windows.first * step - run.elements.first)) {}

  // The earliest window that has not ended by `position`. It may be past the last.
  int64_t first_at(int64_t position) const {
    return position < size ? 0 : (position - size) / step + 1;
  }

  int64_t count;
  int64_t size;
  int64_t step;
  // The most that an output has.
  int64_t terms;
  // Bytes from one window to the next, and from one term of an output to its next.
  int64_t stride;
  int64_t term_stride;
  // As Tile::grad.
  int64_t origin;
  Range positions;
};

}  // namespace gradkit::GRADKIT_ISA::windows
