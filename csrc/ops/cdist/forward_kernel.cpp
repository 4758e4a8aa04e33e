// The driver of cdist's forward. Wide points at p = 2 go through products.h. A pair whose sum
// leaves the safe range is measured again, scaled by its largest difference.
#include "ops/cdist/products.h"

namespace gradkit::GRADKIT_ISA {
namespace {

template <class T>
class ForwardTask {
  using Points = DenseRows<const std::byte>;

 public:
  ForwardTask(const ForwardWork& work, const Launch& launch, const FixedPower& power,
              const Worker& worker, int64_t batch, const TaskTiles& tiles,
              bool& expects_none_to_pass)
      : work_(work),
        launch_(launch),
        worker_(worker),
        batch_(work, batch),
        tiles_(tiles),
        expects_none_to_pass_(expects_none_to_pass),
        tile_{work.norm, Powers<T>(work.p, power)},
        products_{ProductGuard<T>(work.panels.count),
                  {matrix(work.squares[kRows], pitch_for(work.sides[kRows].tiles.size)),
                   matrix(work.squares[kColumns], pitch_for(work.sides[kColumns].tiles.size))}} {
    const int64_t pitch = pitch_for(work.sides[kColumns].tiles.size);
    tile_.row_points = matrix(work.points[kRows], work.row_pitch);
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
    if (!(tries_products(work_) ? measure_by_products() : measure_by_differences())) return;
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

  // Both return whether they left a mark, for scaling.
  bool measure_by_differences() {
    return for_each_panel([&] {
      load_columns();
      return measure_pairs(tile_);
    });
  }

  bool measure_by_products() {
    // Data far from the origin fails the guard in tile after tile. The differences can show that
    // no pair would pass, and then they are all that is needed.
    if (expects_none_to_pass_) {
      bool singly = false;
      const bool marked = for_each_panel([&] {
        load_columns();
        square_points();
        if (tile_.panel == 0) singly = tile_.unpacked_columns.data;
        return remeasure(Which::kAll, singly);
      });
      if (!marked && !any_may_pass(tile_, products_)) return false;
    }
    const Passed passed = for_each_panel([&] {
      load_columns();
      square_points();
      return multiply_pairs(tile_, products_);
    });
    expects_none_to_pass_ = passed == Passed::kNone;
    if (passed == Passed::kAll || worker_.should_stop()) return false;
    const bool singly = tile_.unpacked_columns.data || are_marks_scattered(tile_);
    return for_each_panel([&] { return remeasure(Which::kMarked, singly); });
  }

  // The two ways lay out the stack differently, so all of a tile's panels must take the same one.
  bool remeasure(Which which, bool singly) {
    if (singly) return remeasure_singly(tile_, which, columns_in_rows());
    pack_points(kColumns);
    return remeasure_vectors(tile_, which);
  }

  void load_columns() {
    tile_.unpacked_columns = prefers_unpacked_columns(tile_) ? columns_in_place() : Points{};
    if (tile_.unpacked_columns.data) return;
    pack_points(kColumns);
    queue_what_follows();
  }

  void square_points() {
    for (int side : kSides) {
      if (squared_[side] == index_.of[side]) continue;
      add_squares(tile_, side, products_.squares[side]);
      if (tile_.last_panel) squared_[side] = index_.of[side];
    }
  }

  Points columns_in_place() const {
    return batch_.points_in_place<T>(input_of(kColumns), kColumns, kPoint,
                                     points_of(index_, kColumns), work_.panels[tile_.panel]);
  }

  Points columns_in_rows() {
    const Points in_place = columns_in_place();
    if (in_place.data) return in_place;
    const Matrix<T> packed =
        matrix(work_.columns_in_rows, pitch_for(lesser(work_.panels.count, work_.panels.size)));
    const Packed wanted{index_.of[kColumns], tile_.panel};
    if (packed_in_rows_.tile != wanted.tile || packed_in_rows_.panel != wanted.panel) {
      batch_.load_points(launch_, kColumns, points_of(index_, kColumns), work_.panels[tile_.panel],
                         Layout::kPointRows, packed);
    }
    packed_in_rows_ = wanted;
    return dense_rows<const std::byte>(packed);
  }

  // Returns what `body` did for the last panel. With no coordinates there is one, empty.
  template <class Body>
  auto for_each_panel(const Body& body) -> decltype(body()) {
    for (tile_.panel = 0;; ++tile_.panel) {
      const Range coordinates = work_.panels[tile_.panel];
      tile_.coordinates = coordinates.count;
      tile_.last_panel = coordinates.end() == work_.panels.count;
      pack_points(kRows);
      const auto answer = body();
      if (tile_.last_panel) return answer;
      if (worker_.should_stop()) return {};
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
  // Whether no pair passed the guard of products.h in the thread's last tile. It changes no result.
  bool& expects_none_to_pass_;
  ForwardTile<T> tile_;
  const Products<T> products_;
  // The tiles whose squares are complete.
  int64_t squared_[2] = {-1, -1};
  TileIndex index_{};
  Packed packed_[2], packed_in_rows_;
  PrefetchQueue ahead_;
};

template <class T>
void run_forward(const ForwardWork& work, const Launch& launch) {
  const int64_t per_batch = tasks_per_unit(work);
  const FixedPower power = power_for(work, false);
  const auto expectation = [&](int thread) -> bool& {
    return *buffer_in<bool>(launch, work.expectations, thread);
  };
  for (int thread = 0; thread < work.threads; ++thread) expectation(thread) = false;
  parallel_for(work.threads, work.sides[kRows].batches.count() * per_batch, launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 ForwardTask<T>(work, launch, power, worker, task / per_batch,
                                TaskTiles(work, task % per_batch), expectation(worker.index()))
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
