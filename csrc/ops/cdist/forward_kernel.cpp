// The driver of cdist's forward. A pair whose sum leaves the safe range is measured again, scaled
// by its largest difference.
#include "ops/cdist/forward_tile.h"

namespace gradkit::GRADKIT_ISA {
namespace {

template <class T>
class ForwardTask {
 public:
  ForwardTask(const ForwardWork& work, const Launch& launch, const FixedPower& power,
              const Worker& worker, int64_t batch, const TaskTiles& tiles)
      : work_(work),
        launch_(launch),
        worker_(worker),
        batch_(work, batch),
        tiles_(tiles),
        tile_{work.norm, Powers<T>(work.p, power)} {
    const int64_t pitch = pitch_for(work.sides[kColumns].tiles.size);
    tile_.row_points =
        matrix(work.points[kRows], pitch_for(lesser(work.panels.count, work.panels.size)));
    tile_.column_points = matrix(work.points[kColumns], pitch);
    tile_.scales = matrix(work.scales, pitch);
    tile_.stack = matrix(work.stack, pitch);
    tile_.level_values = work.sides[kRows].tiles.size * pitch;
    tile_.ahead = &ahead_;
  }

  void run() {
    const Matrix<T> distances = matrix(work_.distances, tile_.scales.pitch);
    for (index_ = tiles_.first(); tiles_.holds(index_) && !worker_.should_stop();
         index_ = tiles_.after(index_)) {
      const Range rows = points_of(index_, kRows), columns = points_of(index_, kColumns);
      tile_.rows = rows.count;
      tile_.columns = columns.count;
      const DenseRows in_place =
          batch_.pairs_in_place<T>(launch_.outputs[0], kDistance, rows, columns);
      const bool direct = in_place.data && columns.count % kLanes<T> == 0;
      tile_.results = direct ? in_place : dense_rows<std::byte>(distances);
      measure_tile();
      if (direct) continue;
      batch_.visit_pairs(kDistance, rows, columns,
                         [&](int64_t offset, const Block& block, int64_t row, int64_t column) {
                           unpack(distances.at(row, column), distances.pitch, block,
                                  launch_.outputs[0] + offset);
                         });
    }
  }

 private:
  Matrix<T> matrix(Buffer place, int64_t pitch) const {
    return {buffer_in<T>(launch_, place, worker_.index()), pitch};
  }
  Range points_of(TileIndex index, int side) const {
    return work_.sides[side].tiles[index.of[side]];
  }
  const std::byte* input_of(int side) const { return launch_.inputs[work_.sides[side].input]; }

  void measure_tile() {
    const bool marked = for_each_panel([&] {
      tile_.unpacked_columns = {};
      if (prefers_unpacked_columns(tile_)) {
        tile_.unpacked_columns =
            batch_.points_in_place<T>(input_of(kColumns), kColumns, kPoint,
                                      points_of(index_, kColumns), work_.panels[tile_.panel]);
      }
      if (!tile_.unpacked_columns.data) {
        pack_points(kColumns);
        queue_what_follows();
      }
      return measure_pairs(tile_);
    });
    if (!marked) return;
    const bool needs_scaling = for_each_panel([&] {
      pack_points(kColumns);
      return find_scales(tile_);
    });
    if (!needs_scaling) return;
    for_each_panel([&] {
      pack_points(kColumns);
      measure_scaled_pairs(tile_);
      return false;
    });
  }

  // Returns what `body` did for the last panel. With no coordinates there is one, empty.
  template <class Body>
  bool for_each_panel(const Body& body) {
    for (tile_.panel = 0;; ++tile_.panel) {
      const Range coordinates = work_.panels[tile_.panel];
      tile_.coordinates = coordinates.count;
      tile_.last_panel = coordinates.end() == work_.panels.count;
      pack_points(kRows);
      const bool answer = body();
      if (tile_.last_panel) return answer;
      if (worker_.should_stop()) return false;
    }
  }

  bool is_packed(int side, TileIndex index, int64_t panel) const {
    return packed_[side].tile == index.of[side] && packed_[side].panel == panel;
  }

  void pack_points(int side) {
    if (is_packed(side, index_, tile_.panel)) return;
    packed_[side] = {index_.of[side], tile_.panel};
    batch_.load_points(launch_, side, points_of(index_, side), work_.panels[tile_.panel],
                       side == kRows ? Layout::kPointRows : Layout::kPointColumns,
                       side == kRows ? tile_.row_points : tile_.column_points);
  }

  void queue_what_follows() {
    ahead_.clear();
    const TileIndex next = tile_.last_panel ? tiles_.after(index_) : index_;
    const int64_t panel = tile_.last_panel ? 0 : tile_.panel + 1;
    if (!tiles_.holds(next)) return;
    for (int side : kSides) {
      if (is_packed(side, next, panel)) continue;
      batch_.prefetch_points(ahead_, input_of(side), side, kPoint, points_of(next, side),
                             work_.panels[panel]);
    }
  }

  struct Packed {
    int64_t tile = -1;
    int64_t panel = -1;
  };

  const ForwardWork& work_;
  const Launch& launch_;
  const Worker& worker_;
  const Batch batch_;
  const TaskTiles tiles_;
  ForwardTile<T> tile_;
  TileIndex index_{};
  Packed packed_[2];
  PrefetchQueue ahead_;
};

template <class T>
void run_forward(const ForwardWork& work, const Launch& launch) {
  const int64_t per_batch = tasks_per_unit(work);
  const FixedPower power = power_for(work, false);
  parallel_for(work.threads, work.sides[kRows].batches.count() * per_batch, launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 ForwardTask<T>(work, launch, power, worker, task / per_batch,
                                TaskTiles(work, task % per_batch))
                     .run();
               });
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const cdist::ForwardWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.dtype == DType::kFloat64 ? run_forward<double> : run_forward<float>)(work, launch);
}
