#include <algorithm>
#include <cmath>
#include <utility>

#include "core/summation.h"
#include "ops/cdist/plan.h"

namespace gradkit::cdist {
namespace {

// Weighing the pairs again for each panel then adds about 4%.
constexpr int64_t kPanelCoordinates = 128;
// Quads take longer to weigh and less time to add.
constexpr int64_t kQuadPanelCoordinates = 256;
// Bounds one level of the stack that holds a task's row sums between tiles of columns. With both
// gradients, each task of rows costs a copy of the columns' gradient, so tasks are larger.
constexpr int64_t kTaskRowValues = 32 << 10;
constexpr int64_t kTaskRowValuesForBoth = 256 << 10;
constexpr int64_t kTasksPerThreadForBoth = 4;
// With fewer, a dealt tile is too small to repay its setting up, and packing is cheap.
constexpr int64_t kLeastDealtPoints = 128;

// With fewer, quads gain a little with AVX-512 and lose with AVX2.
constexpr int64_t kLeastQuadCoordinates = 64;

class BackwardPlan final : public PairPlan {
 public:
  BackwardPlan(const Problem& problem, int64_t cache_bytes)
      : both_(problem.sides[kColumns].output != kNotWanted),
        work_{problem, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}} {
    auto& [rows, columns] = work_.sides;
    work_.narrow = work_.panels.count <= kNarrowCoordinates && !has_few_points(work_);
    // A row's bits follow from this, so the number of rows has no say.
    work_.in_quads = work_.norm == Norm::kTwo && work_.panels.count >= kLeastQuadCoordinates &&
                     columns.points.count() >= kRunLength;
    // Less than a run of x2's points would leave lanes idle, so x1's points take the lanes.
    if (work_.narrow && columns.points.count() < kRunLength) {
      std::swap(rows, columns);
    } else if (work_.narrow && !both_ && has_transposed_pairs()) {
      std::swap(rows, columns);
      deal_rows();
    }
    work_.large_gradient =
        1.0 * rows.points.count() * work_.panels.count * item_size(work_.dtype) > 1.0 * cache_bytes;
    choose_tiles();
    choose_tasks();
    reserve_buffers();
  }

 private:
  // Whether the pairs lie closer along x1's points, and are enough to be worth reading that way.
  bool has_transposed_pairs() const {
    const Nest &rows = work_.sides[kRows].points, &columns = work_.sides[kColumns].points;
    if (rows.rank() != 1 || columns.rank() != 1) return false;
    const auto lead = [&](Operand operand) {
      return magnitude(columns.axis(0).strides[operand]) - magnitude(rows.axis(0).strides[operand]);
    };
    return std::min(rows.count(), columns.count()) >= kLeastDealtPoints && lead(kGrad) >= 0 &&
           lead(kDistance) > 0;
  }

  void deal_rows() {
    Nest& rows = work_.sides[kRows].points;
    const Axis points = rows.remove_innermost();
    const auto append = [&](int64_t size, int64_t step) {
      Axis axis{size, points.strides};
      for (int64_t& stride : axis.strides.of) stride *= size > 1 ? step : 0;
      rows.append(axis);
    };
    work_.dealt_rows = points.size;
    append(ceil_div(points.size, kNarrowRunColumns), kNarrowRunColumns);
    for (int64_t tiles = kBlock / 2; tiles > 0; tiles /= 2) append(2, first_dealt_point(tiles));
    append(kRunLength, kBlock);
  }

  // Whether the kernel will read the pairs where they lie. Packed ones should stay in the cache.
  bool streams_pairs() const {
    const Nest& columns = work_.sides[kColumns].points;
    return columns.rank() == 1 &&
           columns.axis(0).strides[kDistance] == item_size(compute_dtype(work_.dtype));
  }

  // Its rows and its columns.
  std::pair<int64_t, int64_t> largest_tile() const {
    if (work_.in_quads) return {kQuadTilePoints, kQuadTilePoints};
    const auto& [rows, columns] = work_.sides;
    const int64_t width = work_.panels.size;
    const int64_t item = item_size(compute_dtype(work_.dtype));
    // A tile's rows are one run of the columns' sums. Its columns may be any power of two of runs.
    int64_t tile_columns = (streams_pairs() ? kNarrowTileRuns : 1) * kNarrowRunColumns;
    if (!work_.narrow) {
      const int64_t budget = rows.points.count() < kFewRows ? kStreamedTileBytes : kReusedTileBytes;
      const int64_t column_bytes = item * (both_ ? 2 : 1) * width;
      tile_columns =
          std::clamp(power_of_two_from(budget / column_bytes + 1) / 2, kRunLength, kPassLength);
    }
    // A few columns are too little work for a run of rows to repay the setting up of a tile.
    const int64_t tile_rows =
        both_ || work_.narrow || columns.points.count() >= kBlock
            ? kRunLength
            : std::min(power_of_two_from(kStreamedTileBytes / item / width), kMaxTileRows);
    return {tile_rows, tile_columns};
  }

  void choose_tiles() {
    auto& [rows, columns] = work_.sides;
    const int64_t coordinates = std::max<int64_t>(work_.panels.count, 1);
    const int64_t panels =
        ceil_div(coordinates, work_.in_quads ? kQuadPanelCoordinates : kPanelCoordinates);
    const int64_t width = round_up(ceil_div(coordinates, panels), kBlock);
    work_.panels.size = width;
    const auto [tile_rows, tile_columns] = largest_tile();
    cut_into_tiles(rows, std::clamp<int64_t>(rows.points.count(), 1, tile_rows));
    cut_into_tiles(columns, std::clamp<int64_t>(columns.points.count(), 1, tile_columns));
    work_.tile_values[kRows] = rows.tiles.size * pitch_for(width);
    work_.tile_values[kColumns] = work_.narrow ? coordinates * pitch_for(columns.tiles.size)
                                               : columns.tiles.size * pitch_for(width);
  }

  void choose_tasks() {
    auto& [rows, columns] = work_.sides;
    const int64_t units = rows.batches.count() * work_.panels.pieces();
    const int64_t per_thread = both_ ? kTasksPerThreadForBoth : kTasksPerThread;
    const int64_t wanted = work_.threads > 1 ? per_thread * work_.threads : 1;
    if (rows.output != kNotWanted && columns.tiles.pieces() > 1) {
      const int64_t limit = both_ ? kTaskRowValuesForBoth : kTaskRowValues;
      while (rows.tasks.size > 1 && rows.tasks.size * rows.tiles.size * work_.panels.size > limit)
        rows.tasks.size /= 2;
    }
    if (both_) {
      // Splitting one side copies the other's gradient, so keep the tasks near square.
      const auto points = [](const PointSet& side) {
        return side.tasks.size > 1 ? side.tasks.size * side.tiles.size : 0;
      };
      for (int64_t tasks = 2; tasks < 2 * wanted; tasks *= 2) {
        split_tasks(work_, points(rows) >= points(columns) ? kRows : kColumns, units, tasks);
      }
    } else {
      // Splitting the side whose gradient is wanted needs no partial sums, so it goes further.
      const Side first = rows.output != kNotWanted ? kRows : kColumns;
      split_tasks(work_, first, units, wanted);
      split_tasks(work_, Side(1 - first), units, ceil_div(wanted, 2));
    }
    work_.waves = {units, std::max<int64_t>(units, 1)};
    if (is_split(kRows) || is_split(kColumns)) {
      const int64_t tasks = std::max<int64_t>(rows.tasks.pieces() * columns.tasks.pieces(), 1);
      work_.waves.size = std::min(work_.waves.size, ceil_div(wanted, tasks));
    }
  }

  bool is_split(int side) const {
    return work_.sides[side].output != kNotWanted && work_.sides[1 - side].tasks.pieces() > 1;
  }

  void reserve_buffers() {
    const auto& [rows, columns] = work_.sides;
    work_.planes =
        reserve_per_thread(work_, rows.tiles.size * pitch_for(columns.tiles.size), kPairPlanes);
    for (int side : kSides) {
      const PointSet &set = work_.sides[side], &other = work_.sides[1 - side];
      const int64_t values = work_.tile_values[side];
      work_.points[side] = reserve_per_thread(work_, values);
      if (set.output == kNotWanted) continue;
      work_.sums[side] = reserve_per_thread(work_, values);
      work_.stacks[side] =
          reserve_per_thread(work_, values, work_.open_tiles(side) * work_.stack_levels(side));
      if (work_.in_quads) {
        work_.quad_fields[side] =
            reserve_per_thread(work_, quad_field_values(side, set.tiles.size, other.tiles.size));
      }
      if (is_split(side) && work_.waves.count > 0) {
        work_.partial_sums[side].offset =
            reserve_scratch({work_.waves.size, other.tasks.pieces(), set.tiles.pieces(), values,
                             item_size(compute_dtype(work_.dtype))});
      }
    }
  }

  void execute(const Launch& launch) const override { dispatch(work_, launch); }

  bool both_;
  BackwardWork work_;
};

std::unique_ptr<Plan> plan_for_given_distances(const Call& call) {
  const Problem problem =
      describe(call, kX1Input, call.inputs[kDistanceInput], &call.inputs[kGradInput]);
  if (problem.norm != Norm::kZero && suits_batched(problem, true))
    return plan_batched(problem, true);
  return std::make_unique<BackwardPlan>(problem, call.cache_bytes);
}

// At p = infinity a term needs the pair's exact maximum, which a 16-bit distance has lost. This
// plan finds the maxima again, as float32 distances in the scratch.
class RecomputingPlan final : public Plan {
 public:
  explicit RecomputingPlan(Call call) {
    TensorMeta& distances = call.inputs[kDistanceInput];
    distances = contiguous_meta("the float32 distances", DType::kFloat32, distances.shape);
    check_layout(distances);
    forward_ = plan_forward({{call.inputs[kX1Input], call.inputs[kX2Input]},
                             {distances},
                             call.attributes,
                             call.threads});
    backward_ = plan_for_given_distances(call);
    reserve_scratch({std::max(forward_->scratch_bytes(), backward_->scratch_bytes())});
    distances_offset_ = reserve_scratch({byte_span(distances).last});
  }

 private:
  void execute(const Launch& launch) const override {
    std::byte* distances = launch.scratch + distances_offset_;
    forward_->run({{launch.inputs[kX1Input], launch.inputs[kX2Input]},
                   {distances},
                   launch.scratch,
                   launch.interrupt});
    Launch backward = launch;
    backward.inputs[kDistanceInput] = distances;
    backward_->run(backward);
  }

  std::unique_ptr<Plan> forward_, backward_;
  int64_t distances_offset_;
};

// The drivers lay out their tiles by the distances, even where the terms ignore them.
class GradAsDistancesPlan final : public Plan {
 public:
  explicit GradAsDistancesPlan(Call call) {
    call.inputs[kDistanceInput] = call.inputs[kGradInput];
    backward_ = plan_for_given_distances(call);
    reserve_scratch({backward_->scratch_bytes()});
  }

 private:
  void execute(const Launch& launch) const override {
    Launch backward = launch;
    backward.inputs[kDistanceInput] = launch.inputs[kGradInput];
    backward_->run(backward);
  }

  std::unique_ptr<Plan> backward_;
};

}  // namespace

std::unique_ptr<Plan> plan_backward(const Call& call) {
  if (!call.inputs[kDistanceInput].present()) return std::make_unique<GradAsDistancesPlan>(call);
  const bool rounded_maxima = item_size(call.inputs[kDistanceInput].dtype) == 2 &&
                              std::isinf(static_cast<float>(call.attributes[kOrder]));
  if (rounded_maxima) return std::make_unique<RecomputingPlan>(call);
  return plan_for_given_distances(call);
}

}  // namespace gradkit::cdist
