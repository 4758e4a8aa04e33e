#include "ops/windows/folding.h"

#include <algorithm>

namespace gradkit::windows {
namespace {

bool has_holes(const TensorMeta& tensor) {
  int64_t filled = item_size(tensor.dtype);
  for (bool grew = true; std::exchange(grew, false);) {
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      if (magnitude(tensor.strides[dim]) != filled) continue;
      filled *= tensor.shape[dim];
      grew = true;
    }
  }
  const ByteSpan span = byte_span(tensor);
  return filled != span.last - span.first;
}

// Whether `count` steps of `inner` bytes make one of `outer`.
bool spans(int64_t outer, int64_t count, int64_t inner) { return outer == __int128{count} * inner; }

// Makes the windows as long as the layout allows, without changing any output's terms.
void lengthen_windows(Work& work) {
  Offsets& element = work.axes[kPhase].strides;
  int64_t& window_stride = work.axes[kHop].strides[kGrad];
  for (bool changed = true; std::exchange(changed, false);) {
    // Windows that abut in both tensors are one window.
    if (work.windows > 1 && work.size == work.step &&
        (work.size == 1 || spans(window_stride, work.size, element[kGrad]))) {
      if (work.size == 1) element[kGrad] = window_stride;
      work.size *= std::exchange(work.windows, 1);
      window_stride = 0;
    }
    if (work.windows == 1) work.step = work.length;
    for (int index = 0; index < work.batch.rank() && !changed; ++index) {
      const Axis axis = work.batch.axis(index);
      // Elements that are each a run along another dimension in both tensors are so many elements.
      if ((work.size <= 1 || spans(element[kGrad], axis.size, axis.strides[kGrad])) &&
          (work.length == 1 || spans(element[kOut], axis.size, axis.strides[kOut]))) {
        for (int64_t* count : {&work.length, &work.size, &work.step}) *count *= axis.size;
        element = axis.strides;
        changed = true;
      } else if (work.windows == 1 && spans(axis.strides[kOut], work.length, element[kOut])) {
        // Rows of one window each, end to end in `out`, are the windows of one row.
        work.windows = axis.size;
        work.length *= axis.size;
        window_stride = axis.strides[kGrad];
        changed = true;
      }
      if (changed) work.batch.remove(index);
    }
  }
}

void read_call(Work& work, const Call& call, int axis, int64_t size, int64_t step) {
  const TensorMeta &grad = call.inputs[0], &out = call.outputs[0];
  work.dtype = out.dtype;
  work.length = work.windows = 1;
  work.size = size;
  work.axes[kPhase].strides[kGrad] = grad.strides.from_end(1);
  for (int dim = 0; dim < out.rank(); ++dim) {
    if (dim != axis) {
      work.batch.append({out.shape[dim], {grad.strides[dim], out.strides[dim]}});
      continue;
    }
    work.length = out.shape[dim];
    if (size > 0) work.windows = grad.shape[dim];
    work.axes[kHop].strides[kGrad] = grad.strides[dim];
    work.axes[kPhase].strides[kOut] = out.strides[dim];
  }
  work.step = std::min(step, work.length);
  work.batch.sort_by(kOut);
}

// With these two, a tile has the dimension that is closest together in each tensor.
void choose_batch_axes(Work& work) {
  const auto take_innermost = [&](int axis) {
    const Axis taken = work.batch.remove_innermost();
    work.axes[axis].size = taken.size;
    work.axes[axis].strides = taken.strides;
  };
  const int rank = work.batch.rank();
  if (rank > 0 && magnitude(work.batch.axis(rank - 1).strides[kOut]) <
                      magnitude(work.axes[kPhase].strides[kOut])) {
    take_innermost(kInner);
  }
  work.batch.sort_by(kGrad);
  take_innermost(kOuter);
}

}  // namespace

void fold_call(Work& work, const Call& call, int axis, int64_t size, int64_t step) {
  read_call(work, call, axis, size, step);
  lengthen_windows(work);
  work.terms = std::min(work.windows, ceil_div(work.size, work.step));
  if (work.size == 1) work.axes[kPhase].strides[kGrad] = item_size(work.dtype);
  choose_batch_axes(work);
  if (has_holes(call.inputs[0])) return;
  const ByteSpan span = byte_span(call.inputs[0]);
  work.first_readable = span.first;
  work.end_readable = span.last;
}

}  // namespace gradkit::windows
