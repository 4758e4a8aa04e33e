// Folds a call of unfold_grad into four axes, picks its path, and cuts the outputs into tiles.
#include "ops/unfold/plan.h"

#include <algorithm>
#include <array>

#include "core/summation.h"
#include "ops/unfold/work.h"

namespace gradkit::unfold {
namespace {

// A tile of sums leaves half of a 32 KiB L1 cache to the terms that stream through it.
constexpr int64_t kTileBytes = 16384;
// Smaller tiles are mostly overhead, even where they would give more threads something to do.
constexpr int64_t kLeastTileValues = 64;
// Values in the widest vector.
constexpr int64_t kLineValues = kLineBytes / sizeof(float);
// A stretch of values that is long enough to be worth fetching from memory by itself.
constexpr int64_t kStretchValues = 128;
// Values read and written: waking a thread costs about as much as the first, and the second keeps
// a thread on one stretch of memory long enough for the hardware to prefetch it.
constexpr double kThreadValues = 65536;
constexpr double kTaskValues = 524288;
constexpr int64_t kTasksPerThread = 4;

using AxisOrder = std::array<int, kTileRank>;

// From the axis along which `operand` is closest together.
AxisOrder fastest_first(const Work& work, int operand) {
  AxisOrder order{kPhase, kHop, kInner, kOuter};
  std::ranges::sort(order, {}, [&](int axis) {
    return std::pair(magnitude(work.axes[axis].strides[operand]), -axis);
  });
  return order;
}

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

void describe(Work& work, const Call& call, int axis, int64_t size, int64_t step) {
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
  lengthen_windows(work);
  work.terms = std::min(work.windows, ceil_div(work.size, work.step));
  if (work.size == 1) work.axes[kPhase].strides[kGrad] = item_size(work.dtype);
  const ByteSpan span = byte_span(grad);
  work.first_byte = span.first;
  work.end_byte = span.last;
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

// Hands out a tile's values among its axes.
class TileBudget {
 public:
  TileBudget(Work& work, int64_t values) : work_(work), values_(values) {}

  int64_t used() const {
    int64_t product = 1;
    for (const TileAxis& axis : work_.axes) product *= axis.extent;
    return product;
  }

  // Towards `wanted`. An axis that does not fit is cut at whole vectors where it can be.
  void grow(int index, int64_t wanted = INT64_MAX) {
    TileAxis& axis = work_.axes[index];
    int64_t extent = std::min({wanted, axis.size, values_ / (used() / axis.extent)});
    if (extent < axis.size && extent > kLineValues) extent -= extent % kLineValues;
    axis.extent = std::max(axis.extent, extent);
  }

 private:
  Work& work_;
  int64_t values_;
};

// That path numbers a window's elements in 32-bit lanes.
bool can_run_along_windows(const Work& work, const TensorMeta& grad) {
  return work.axes[kPhase].strides[kGrad] == item_size(work.dtype) && work.size <= INT32_MAX &&
         !has_holes(grad);
}

// Returns the values that a tile spans.
int64_t tile_along_windows(Work& work, int64_t values) {
  TileAxis &inner = work.axes[kInner], &outer = work.axes[kOuter], &positions = work.axes[kPhase];
  positions.size = work.length;
  TileBudget budget(work, values);
  budget.grow(kPhase, std::clamp(work.size, kLineValues, kStretchValues));
  for (int axis : {kInner, kPhase, kOuter}) budget.grow(axis);
  std::ranges::copy(AxisOrder{kInner, kOuter, kHop, kPhase}, work.order);
  outer.pitch = positions.extent;
  // A row that is shorter than a vector spills into the next, which must be written later.
  inner.pitch = outer.extent * outer.pitch + (outer.extent > 1 ? kLineValues : 0);
  return inner.extent * inner.pitch;
}

// Roughly the cycles that each value costs when vectors run along `axis`.
double cost_along(const TileAxis& axis, int64_t item) {
  constexpr double kWholeVectors = 0.25, kGathered = 1.25, kEachRow = 8;
  const auto value_cost = [&](int operand) {
    const int64_t stride = magnitude(axis.strides[operand]);
    return stride == item || stride == 0 ? kWholeVectors : kGathered;
  };
  // `out` can be transposed instead of scattered, and has fewer values.
  return value_cost(kGrad) + value_cost(kOut) / 8 + kEachRow / static_cast<double>(axis.size);
}

// Returns the values that a tile spans.
int64_t tile_any_strides(Work& work, int64_t values) {
  work.axes[kPhase].size = work.step;
  work.axes[kHop].size = ceil_div(work.length, work.step);
  work.axes[kHop].strides[kOut] = work.step * work.axes[kPhase].strides[kOut];
  AxisOrder order = fastest_first(work, kGrad);
  const auto cheapest = std::ranges::min_element(
      order, {}, [&](int axis) { return cost_along(work.axes[axis], item_size(work.dtype)); });
  TileBudget budget(work, values);
  budget.grow(*cheapest, kLineValues);
  for (int axis : order) budget.grow(axis, ceil_div(kStretchValues, budget.used()));
  budget.grow(*cheapest, kStretchValues);
  for (int axis : fastest_first(work, kOut)) budget.grow(axis);
  std::rotate(order.begin(), cheapest, cheapest + 1);
  std::ranges::reverse_copy(order, work.order);
  int64_t pitch = 1;
  for (int axis : order) pitch *= (work.axes[axis].pitch = pitch, work.axes[axis].extent);
  return pitch;
}

// Outputs before position `size` count their runs from window 0 and later ones from the windows'
// ends, so no tile may hold both kinds. Within one step before `size` the two agree.
void align_tiles_to_runs(Work& work) {
  const bool hops = work.path == Path::kAnyStrides;
  TileAxis& axis = work.axes[hops ? kHop : kPhase];
  const int64_t boundary = hops ? work.size / work.step : work.size;
  axis.lead = round_up(boundary, axis.extent) - boundary;
}

class GradientPlan final : public Plan {
 public:
  GradientPlan(const Call& call, int axis, int64_t size, int64_t step) {
    const int64_t outputs = element_count(call.outputs[0].shape);
    if (outputs == 0) return;
    describe(work_, call, axis, size, step);
    choose_batch_axes(work_);
    const double values = static_cast<double>(outputs + element_count(call.inputs[0].shape));
    work_.threads = threads_for(values, kThreadValues, call.threads);
    const int64_t least_tasks = work_.threads > 1 ? work_.threads * kTasksPerThread : 1;

    const int64_t value_bytes = item_size(compute_dtype(work_.dtype));
    const int64_t tile_values =
        std::clamp(outputs / least_tasks, kLeastTileValues, kTileBytes / value_bytes);
    const bool along_windows = can_run_along_windows(work_, call.inputs[0]);
    work_.path = along_windows ? Path::kAlongWindows : Path::kAnyStrides;
    const int64_t spanned =
        (along_windows ? tile_along_windows : tile_any_strides)(work_, tile_values);
    if (work_.terms > kRunLength) align_tiles_to_runs(work_);

    work_.tiles = work_.batch.count();
    for (TileAxis& axis : work_.axes) {
      axis.tiles = ceil_div(axis.lead + axis.size, axis.extent);
      work_.tiles *= axis.tiles;
    }
    const auto tasks = std::max(least_tasks, static_cast<int64_t>(values / kTaskValues));
    work_.task_tiles = std::max<int64_t>(1, work_.tiles / tasks);
    // The last vector may reach past the tile.
    work_.tile_bytes = round_up(spanned * value_bytes, kLineBytes) + kLineBytes;
    work_.thread_bytes = work_.tile_bytes * (1 + pairwise_depth(ceil_div(work_.terms, kRunLength)));
    reserve_scratch({work_.threads, work_.thread_bytes});
  }

 private:
  void execute(const Launch& launch) const override {
    if (work_.tiles > 0) dispatch(work_, launch);
  }

  Work work_;
};

}  // namespace

std::unique_ptr<Plan> plan_gradient(const Call& call, int axis, int64_t size, int64_t step) {
  return std::make_unique<GradientPlan>(call, axis, size, step);
}

}  // namespace gradkit::unfold
