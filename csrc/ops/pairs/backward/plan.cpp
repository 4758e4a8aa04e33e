#include "ops/pairs/backward/plan.h"

#include <algorithm>
#include <utility>

namespace gradkit::pairs {
namespace {

class BackwardPlan final : public PairPlan {
 public:
  BackwardPlan(const Problem& problem, BackwardPath path, int64_t cache_bytes)
      : both_(problem.sides[kColumns].output != kNotWanted),
        rows_(path.rows),
        work_{problem, path.sums_in, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}} {
    auto& [rows, columns] = work_.sides;
    if (rows_ != Rows::kX1) std::swap(rows, columns);
    if (rows_ == Rows::kDealt) deal_rows();
    work_.large_gradient =
        1.0 * rows.points.count() * work_.panels.count * item_size(work_.dtype) > 1.0 * cache_bytes;
    choose_tiles();
    choose_tasks();
    reserve_buffers();
  }

  std::string describe() const override {
    if (work_.norm == Norm::kZero) return "zeros";
    const bool in_coordinate_lanes = work_.sums_in == Sums::kCoordinateLanes;
    return names_of_taken({{"coordinate_lanes", in_coordinate_lanes},
                           {"pair_lanes", work_.in_pair_lanes()},
                           {"quads", work_.in_quads()},
                           {"swapped", rows_ == Rows::kSwapped},
                           {"dealt", rows_ == Rows::kDealt},
                           {"split_sums", is_split(kRows) || is_split(kColumns)},
                           {"streamed", in_coordinate_lanes && work_.large_gradient &&
                                            work_.sides[kColumns].tiles.pieces() == 1},
                           {"tabled", work_.norm == Norm::kTabled}});
  }

 private:
  void deal_rows() {
    Nest& rows = work_.sides[kRows].points;
    const Axis points = rows.remove_innermost();
    const auto append = [&](int64_t size, int64_t step) {
      Axis axis{size, points.strides};
      for (int64_t& stride : axis.strides.of) stride *= size > 1 ? step : 0;
      rows.append(axis);
    };
    work_.dealt_rows = points.size;
    append(ceil_div(points.size, kLaneRunColumns), kLaneRunColumns);
    for (int64_t tiles = kBlock / 2; tiles > 0; tiles /= 2) append(2, first_dealt_point(tiles));
    append(kRunLength, kBlock);
  }

  // Whether the kernel will read the pairs where they lie. Packed ones should stay in the cache.
  bool reads_pairs_in_place() const {
    const Nest& columns = work_.sides[kColumns].points;
    return columns.rank() == 1 &&
           columns.axis(0).strides[kDistance] == item_size(compute_dtype(work_.dtype));
  }

  // Its rows and its columns.
  std::pair<int64_t, int64_t> largest_tile() const {
    if (work_.in_quads()) return {kQuadTilePoints, kQuadTilePoints};
    const auto& [rows, columns] = work_.sides;
    const int64_t width = work_.panels.size;
    const int64_t item = item_size(compute_dtype(work_.dtype));
    // A tile's rows are one run of the columns' sums. Its columns may be any power of two of runs.
    int64_t tile_columns = (reads_pairs_in_place() ? kLaneTileRuns : 1) * kLaneRunColumns;
    if (!work_.in_pair_lanes()) {
      const int64_t budget = rows.points.count() < kFewRows ? kFewRowsTileBytes : kReusedTileBytes;
      const int64_t column_bytes = item * (both_ ? 2 : 1) * width;
      tile_columns =
          std::clamp(power_of_two_from(budget / column_bytes + 1) / 2, kRunLength, kPassLength);
    }
    // A few columns are too little work for a run of rows to repay the setting up of a tile.
    const int64_t tile_rows =
        both_ || work_.in_pair_lanes() || columns.points.count() >= kBlock
            ? kRunLength
            : std::min(power_of_two_from(kFewRowsTileBytes / item / width), kMostBackwardRows);
    return {tile_rows, tile_columns};
  }

  void choose_tiles() {
    auto& [rows, columns] = work_.sides;
    const int64_t coordinates = std::max<int64_t>(work_.panels.count, 1);
    const int64_t panels =
        ceil_div(coordinates, work_.in_quads() ? kQuadPanelCoordinates : kPanelCoordinates);
    const int64_t width = round_up(ceil_div(coordinates, panels), kBlock);
    work_.panels.size = width;
    const auto [tile_rows, tile_columns] = largest_tile();
    cut_into_tiles(rows, std::clamp<int64_t>(rows.points.count(), 1, tile_rows));
    cut_into_tiles(columns, std::clamp<int64_t>(columns.points.count(), 1, tile_columns));
    work_.tile_values[kRows] = rows.tiles.size * tile_pitch(width);
    work_.tile_values[kColumns] = work_.in_pair_lanes()
                                      ? coordinates * tile_pitch(columns.tiles.size)
                                      : columns.tiles.size * tile_pitch(width);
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
      split_near_square(work_, units, wanted);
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
        reserve_per_thread(work_, rows.tiles.size * tile_pitch(columns.tiles.size), kPairPlanes);
    for (int side : kSides) {
      const PointSet &set = work_.sides[side], &other = work_.sides[1 - side];
      const int64_t values = work_.tile_values[side];
      work_.points[side] = reserve_per_thread(work_, values);
      if (set.output == kNotWanted) continue;
      work_.sums[side] = reserve_per_thread(work_, values);
      work_.stacks[side] =
          reserve_per_thread(work_, values, work_.open_tiles(side) * work_.stack_levels(side));
      if (work_.in_quads()) {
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
  Rows rows_;
  BackwardWork work_;
};

}  // namespace

std::unique_ptr<Plan> plan_backward(const Problem& problem, BackwardPath path,
                                    int64_t cache_bytes) {
  return std::make_unique<BackwardPlan>(problem, path, cache_bytes);
}

}  // namespace gradkit::pairs
