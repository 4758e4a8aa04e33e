#include "ops/windows/tiling.h"

#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "core/summation.h"

namespace gradkit::windows {
namespace {

using AxisOrder = std::array<int, kTileRank>;

// Hands out a tile's values among its axes.
class Budget {
 public:
  Budget(Work& work, int64_t values) : axes_(work.axes), values_(values) {}

  int64_t used() const {
    int64_t product = 1;
    for (const TileAxis& axis : axes_) product *= axis.extent;
    return product;
  }

  // Towards `wanted`. Even parts of whole vectors are worth going over the budget by half.
  void grow(int index, int64_t wanted = INT64_MAX) {
    TileAxis& axis = axes_[index];
    int64_t extent = std::min({wanted, axis.size, values_ / (used() / axis.extent)});
    if (extent > kLineValues && extent < axis.size) {
      const int64_t parts = (axis.size + extent / 2) / extent;
      extent = std::min(axis.size, round_up(ceil_div(axis.size, parts), kLineValues));
    }
    axis.extent = std::max(axis.extent, extent);
  }

 private:
  std::span<TileAxis> axes_;
  int64_t values_;
};

int64_t values_in(const Work& work, int64_t bytes) {
  return bytes / item_size(compute_dtype(work.dtype));
}

// The outputs that have this many bytes of terms. With many terms each that would be too few to
// fill the vectors; and once the terms cannot wait in the cache, longer stretches matter more.
int64_t outputs_for(const Work& work, int64_t term_bytes) {
  const int64_t outputs = term_bytes / item_size(work.dtype) / std::max<int64_t>(work.terms, 1);
  return outputs < kStretchValues / 4 ? 2 * kStretchValues : std::max(outputs, kStretchValues);
}

// Packs the tile's axes together in this order, slowest first, and returns the values it holds.
int64_t lay_out(Work& work, const AxisOrder& order) {
  std::ranges::copy(order, work.order);
  std::ranges::copy(order, work.walk);
  int64_t pitch = 1;
  for (int i = kTileRank - 1; i >= 0; --i) {
    work.axes[order[i]].pitch = pitch;
    pitch *= work.axes[order[i]].extent;
  }
  return pitch;
}

// Rows of positions, one after another.
int64_t tile_rows(Work& work, int64_t most_outputs) {
  TileAxis &inner = work.axes[kInner], &outer = work.axes[kOuter];
  const bool interleaved =
      outer.size > 1 && magnitude(outer.strides[kGrad]) < magnitude(work.axes[kHop].strides[kGrad]);
  int64_t values = values_in(work, kLargeTileBytes);
  if (work.path == Path::kDirectWindows) {
    values = kDirectTerms / work.terms;
  } else if (work.path == Path::kShortWindows && !interleaved) {
    values = std::min(values_in(work, kSmallTileBytes), outputs_for(work, kTermBytes));
  }
  Budget budget(work, std::min(values, most_outputs));
  budget.grow(kPhase, kStretchValues);
  if (interleaved) budget.grow(kOuter, ceil_div(kStretchValues, work.size));
  budget.grow(kInner);
  budget.grow(kPhase,
              work.path == Path::kShortWindows ? values_in(work, kSmallTileBytes / 2) : values);
  budget.grow(kOuter);
  lay_out(work, {kInner, kOuter, kHop, kPhase});
  // A row that is shorter than a vector spills into the next, which must be written later.
  if (outer.extent > 1) inner.pitch += kLineValues;
  return work.path == Path::kDirectWindows ? 0 : inner.extent * inner.pitch;
}

// Short windows along a dim that is not the last: the inner rows lie side by side, as in `out`.
int64_t tile_woven(Work& work, int64_t most_outputs) {
  const int64_t item = item_size(work.dtype);
  const TileAxis& inner = work.axes[kInner];
  Budget budget(work, std::min(most_outputs, values_in(work, kLargeTileBytes / 2)));
  budget.grow(kPhase, kLineValues);
  budget.grow(kInner, kWovenRowBytes / item);
  if (inner.extent == inner.size) {
    for (int axis : {kPhase, kOuter}) budget.grow(axis);
  }
  const int64_t values = lay_out(work, {kOuter, kHop, kPhase, kInner});
  // Tiles go across the inner rows, reading memory in order, unless shared windows would be
  // evicted.
  if (inner.size * work.size > kReuseBytes / item / (work.terms + 1)) {
    std::ranges::copy(AxisOrder{kOuter, kInner, kHop, kPhase}, work.walk);
  }
  // A vector spills into as many positions as it has lanes to spare.
  return values + kLineValues * inner.extent;
}

// From the axis along which `operand` is closest together.
AxisOrder fastest_first(const Work& work, int operand) {
  AxisOrder order{kPhase, kHop, kOuter, kInner};
  std::ranges::sort(order, {}, [&](int axis) {
    const TileAxis& along = work.axes[axis];
    return std::tuple(along.size == 1, magnitude(along.strides[operand]), -axis);
  });
  return order;
}

bool is_gathered(const Work& work, int axis, int operand) {
  const int64_t stride = magnitude(work.axes[axis].strides[operand]);
  return stride != 0 && stride != item_size(work.dtype);
}

// Roughly the cycles that each term costs when vectors run along `axis`.
double cost_along(const Work& work, int index) {
  constexpr double kLoaded = 0.25, kGathered = 1.25, kScalar = 2, kEachRow = 8;
  const TileAxis& axis = work.axes[index];
  int64_t count = axis.size;
  if (index == kHop) count = work.windows;
  if (index == kPhase) count = std::clamp<int64_t>(work.size, 1, work.step);
  const auto value_cost = [&](int operand) {
    if (count < kVectorValues) return kScalar;
    return is_gathered(work, index, operand) ? kGathered : kLoaded;
  };
  // `out` matters less, because it can be transposed instead of scattered.
  return value_cost(kGrad) + value_cost(kOut) / 8 + kEachRow / static_cast<double>(count);
}

int64_t tile_any_strides(Work& work, int64_t most_outputs) {
  work.axes[kPhase].size = work.step;
  work.axes[kHop].size = ceil_div(work.length, work.step);
  work.axes[kHop].strides[kOut] = work.step * work.axes[kPhase].strides[kOut];
  AxisOrder order = fastest_first(work, kGrad);
  const auto lanes =
      std::ranges::min_element(order, {}, [&](int axis) { return cost_along(work, axis); });
  int64_t values = values_in(work, kLargeTileBytes);
  if (is_gathered(work, *lanes, kGrad)) {
    values = std::min(values, outputs_for(work, kGatheredBytes));
  }
  Budget budget(work, std::min(most_outputs, values));
  budget.grow(*lanes, kLineValues);
  for (int axis : order) {
    budget.grow(axis, ceil_div(kStretchValues * work.axes[axis].extent, budget.used()));
  }
  budget.grow(*lanes, kStretchValues);
  for (int axis : fastest_first(work, kOut)) budget.grow(axis);
  std::rotate(order.begin(), lanes, lanes + 1);
  std::ranges::reverse(order);
  return lay_out(work, order);
}

// Outputs before position `size` count their runs from window 0 and later ones from the windows'
// ends, so no tile may hold both kinds. Within one step before `size` the two agree.
void align_to_runs(Work& work) {
  const bool has_hops = work.path == Path::kAnyStrides;
  TileAxis& axis = work.axes[has_hops ? kHop : kPhase];
  const int64_t boundary = has_hops ? work.size / work.step : work.size;
  axis.lead = round_up(boundary, axis.extent) - boundary;
}

}  // namespace

int64_t cut_into_tiles(Work& work, int64_t most_outputs) {
  work.axes[kPhase].size = work.length;
  const auto shape_tile = work.path == Path::kAnyStrides     ? tile_any_strides
                          : work.path == Path::kWovenWindows ? tile_woven
                                                             : tile_rows;
  const int64_t sums = shape_tile(work, most_outputs);
  if (work.terms > kRunLength) align_to_runs(work);
  work.tiles = work.batch.count();
  for (TileAxis& axis : work.axes) {
    axis.tiles = ceil_div(axis.lead + axis.size, axis.extent);
    work.tiles *= axis.tiles;
  }
  return sums;
}

}  // namespace gradkit::windows
