#include "ops/pairs/forward/plan.h"

#include <algorithm>

namespace gradkit::pairs {
namespace {

int64_t panel_width(const WalkWork& work) {
  return std::clamp<int64_t>(work.panels.count, 1, kPassLength);
}

}  // namespace

void WalkPlan::choose_tiles(WalkWork& work) {
  auto& [rows, columns] = work.sides;
  work.panels.size = kPassLength;
  const int64_t width = panel_width(work);
  const int64_t tile_bytes = rows.points.count() < kFewRows ? kFewRowsTileBytes : kReusedTileBytes;
  const int64_t fitting = tile_bytes / item_size(compute_dtype(work.dtype)) / width;
  const int64_t tile_columns =
      std::clamp(std::min(round_up(fitting, 2 * kBlock), round_up(columns.points.count(), kBlock)),
                 kBlock, kMostForwardColumns);
  const int64_t tile_rows =
      work.panels.pieces() > 1
          ? kRepackedTileRows
          : power_of_two_from(kForwardTilePairs / std::max(tile_columns, width));
  cut_into_tiles(rows, std::clamp<int64_t>(rows.points.count(), 1, tile_rows));
  cut_into_tiles(columns, tile_columns);

  // A few very wide points would otherwise be one tile, and leave the other threads idle.
  while (1.0 * rows.batches.count() * rows.tiles.pieces() * columns.tiles.pieces() < work.threads) {
    if (columns.tiles.size > kBlock && columns.tiles.size >= rows.tiles.size) {
      cut_into_tiles(columns, round_up(columns.tiles.size / 2, kBlock));
    } else if (rows.tiles.size > 1) {
      cut_into_tiles(rows, ceil_div(rows.tiles.size, 2));
    } else {
      return;
    }
  }
}

void WalkPlan::reserve_tiles(WalkWork& work) {
  const auto& [rows, columns] = work.sides;
  const int64_t width = panel_width(work), levels = pairwise_depth(work.panels.pieces());
  const int64_t pitch = tile_pitch(columns.tiles.size), pairs = rows.tiles.size * pitch;
  work.row_pitch = work.metric == Metric::kDifferences ? tile_pitch(width) : kProductRowPitch;
  work.points[kRows] = reserve_per_thread(work, rows.tiles.size * work.row_pitch);
  work.points[kColumns] = reserve_per_thread(work, width * pitch);
  work.distances = reserve_per_thread(work, pairs);
  work.scales = reserve_per_thread(work, pairs);
  work.stack = reserve_per_thread(work, pairs, levels);
  work.expectations = reserve_per_thread(work, 1);
  if (work.metric == Metric::kDifferences) return;
  work.columns_in_rows = reserve_per_thread(work, columns.tiles.size * tile_pitch(width));
  if (work.metric == Metric::kStripes) return;
  for (int side : kSides)
    work.squares[side] =
        reserve_per_thread(work, tile_pitch(work.sides[side].tiles.size), 1 + levels);
}

std::string WalkPlan::paths_of(const WalkWork& work) {
  return names_of_taken({{"differences", work.metric == Metric::kDifferences},
                         {"stripes", work.metric == Metric::kStripes},
                         {"products", work.metric == Metric::kProducts},
                         {"unpacked", work.sides[kRows].tiles.size <= kMostUnpackedRows},
                         {"tabled", work.norm == Norm::kTabled}});
}

}  // namespace gradkit::pairs
