#include <algorithm>

#include "core/summation.h"
#include "ops/cdist/plan.h"

namespace gradkit::cdist {
namespace {

// A row of a tile is a page of float32 results.
constexpr int64_t kMaxTileColumns = 1024;
constexpr int64_t kTilePairs = 8192;
// With several panels the columns are packed again for each tile, which this many rows repay.
constexpr int64_t kRepackedTileRows = 128;

class ForwardPlan final : public PairPlan {
 public:
  explicit ForwardPlan(const Problem& problem) : work_{problem, {}, {}, {}, {}, {}, {}, {}, {}} {
    auto& [rows, columns] = work_.sides;
    if (is_better_transposed()) std::swap(rows, columns);
    work_.panels.size = kPassLength;

    const int64_t width = std::clamp<int64_t>(work_.panels.count, 1, kPassLength);
    const int64_t tile_bytes =
        rows.points.count() < kFewRows ? kStreamedTileBytes : kReusedTileBytes;
    const int64_t fitting = tile_bytes / item_size(compute_dtype(work_.dtype)) / width;
    const int64_t tile_columns = std::clamp(
        std::min(round_up(fitting, 2 * kBlock), round_up(columns.points.count(), kBlock)), kBlock,
        kMaxTileColumns);
    const int64_t tile_rows = work_.panels.pieces() > 1
                                  ? kRepackedTileRows
                                  : power_of_two_from(kTilePairs / std::max(tile_columns, width));
    cut_into_tiles(rows, std::clamp<int64_t>(rows.points.count(), 1, tile_rows));
    cut_into_tiles(columns, tile_columns);
    shrink_tiles_for_threads();
    // Tasks that share no columns pack none twice.
    for (Side side : {kColumns, kRows}) {
      split_tasks(work_, side, rows.batches.count(),
                  work_.threads > 1 ? kTasksPerThread * work_.threads : 1);
    }

    const int64_t pitch = pitch_for(columns.tiles.size), pairs = rows.tiles.size * pitch;
    work_.row_pitch = tries_products(work_) ? kProductRowPitch : pitch_for(width);
    work_.points[kRows] = reserve_per_thread(work_, rows.tiles.size * work_.row_pitch);
    work_.points[kColumns] = reserve_per_thread(work_, width * pitch);
    work_.distances = reserve_per_thread(work_, pairs);
    work_.scales = reserve_per_thread(work_, pairs);
    work_.stack = reserve_per_thread(work_, pairs, pairwise_depth(work_.panels.pieces()));
    work_.expectations = reserve_per_thread(work_, 1);
    if (!tries_products(work_)) return;
    work_.columns_in_rows = reserve_per_thread(work_, columns.tiles.size * pitch_for(width));
    for (int side : kSides) {
      work_.squares[side] = reserve_per_thread(work_, pitch_for(work_.sides[side].tiles.size),
                                               1 + pairwise_depth(work_.panels.pieces()));
    }
  }

 private:
  // Lanes run along the columns, so those should be many, and adjacent in the result. A distance
  // has the same bits either way round.
  bool is_better_transposed() const {
    const Nest &rows = work_.sides[kRows].points, &columns = work_.sides[kColumns].points;
    if (std::min(rows.count(), columns.count()) < kBlock) return rows.count() > columns.count();
    const auto step = [](const Nest& points) {
      return magnitude(points.axis(points.rank() - 1).strides[kDistance]);
    };
    return step(rows) < step(columns);
  }

  // A few very wide points would otherwise be one tile, and leave the other threads idle.
  void shrink_tiles_for_threads() {
    auto& [rows, columns] = work_.sides;
    while (1.0 * rows.batches.count() * rows.tiles.pieces() * columns.tiles.pieces() <
           work_.threads) {
      if (columns.tiles.size > kBlock && columns.tiles.size >= rows.tiles.size) {
        cut_into_tiles(columns, round_up(columns.tiles.size / 2, kBlock));
      } else if (rows.tiles.size > 1) {
        cut_into_tiles(rows, ceil_div(rows.tiles.size, 2));
      } else {
        return;
      }
    }
  }

  void execute(const Launch& launch) const override { dispatch(work_, launch); }

  ForwardWork work_;
};

}  // namespace

std::unique_ptr<Plan> plan_forward(const Call& call) {
  const Problem problem = describe(call, 0, call.outputs[0], nullptr);
  if (suits_batched(problem, false)) return plan_batched(problem, false);
  return std::make_unique<ForwardPlan>(problem);
}

}  // namespace gradkit::cdist
