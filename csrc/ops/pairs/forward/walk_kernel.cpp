// A pair whose sum leaves the safe range is measured again, scaled by its largest difference.
#include "ops/pairs/forward/walk.h"
#include "ops/pairs/metrics/products.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// The first point of a tile on each side.
struct Corner {
  int64_t of[2];
};

template <class T>
class Walker {
  using Points = DenseRows<const std::byte>;

 public:
  Walker(const Walk<T>& walk, const Batch& batch, Range rows, Range columns, const Worker& worker)
      : work_(walk.work),
        launch_(walk.launch),
        worker_(worker),
        batch_(batch),
        block_{rows, columns},
        expects_none_to_pass_(*buffer_in<bool>(launch_, work_.expectations, worker.index())),
        tile_{work_.norm, Powers<T>(work_.p, walk.power)},
        products_{ProductGuard<T>(work_.panels.count, work_.norm),
                  {matrix(work_.squares[kRows], tile_pitch(work_.sides[kRows].tiles.size)),
                   matrix(work_.squares[kColumns], tile_pitch(work_.sides[kColumns].tiles.size))}} {
    const WalkWork& work = walk.work;
    const int64_t pitch = tile_pitch(work.sides[kColumns].tiles.size);
    tile_.row_points = matrix(work.points[kRows], work.row_pitch);
    tile_.column_points = matrix(work.points[kColumns], pitch);
    tile_.scales = matrix(work.scales, pitch);
    tile_.stack = matrix(work.stack, pitch);
    tile_.level_values = work.sides[kRows].tiles.size * pitch;
    tile_.ahead = &ahead_;
  }

  void run(Sink<T>& sink) {
    const Matrix<T> distances = matrix(work_.distances, tile_.scales.pitch);
    for (corner_ = {{block_[kRows].first, block_[kColumns].first}};
         holds(corner_) && !worker_.should_stop(); corner_ = after(corner_)) {
      const Range rows = points_of(corner_, kRows), columns = points_of(corner_, kColumns);
      tile_.rows = rows.count;
      tile_.columns = columns.count;
      const DenseRows<std::byte> place = sink.place_for(rows, columns);
      tile_.results = place.data ? place : dense_rows<std::byte>(distances);
      tile_.marked_rows = nullptr;
      const Wanted wanted =
          work_.metric == Metric::kStripes ? sink.screen(tile_, rows, columns) : Wanted::kAll;
      if (wanted == Wanted::kNone) continue;
      measure_tile(wanted);
      if (!place.data && !worker_.should_stop()) sink.take(distances, rows, columns);
    }
  }

 private:
  Matrix<T> matrix(Buffer place, int64_t pitch) const {
    return {buffer_in<T>(launch_, place, worker_.index()), pitch};
  }
  Range points_of(Corner corner, int side) const {
    return Range{corner.of[side], work_.sides[side].tiles.size}.within(block_[side]);
  }
  bool holds(Corner corner) const { return corner.of[kColumns] < block_[kColumns].end(); }
  // Tiles are taken a column at a time, which keeps its points packed.
  Corner after(Corner corner) const {
    corner.of[kRows] += work_.sides[kRows].tiles.size;
    if (corner.of[kRows] < block_[kRows].end()) return corner;
    return {{block_[kRows].first, corner.of[kColumns] + work_.sides[kColumns].tiles.size}};
  }
  const std::byte* input_of(int side) const { return launch_.inputs[work_.sides[side].input]; }

  void measure_tile(Wanted wanted) {
    const bool marked = work_.metric == Metric::kDifferences ? measure_by_differences()
                        : work_.metric == Metric::kStripes   ? measure_in_stripes(wanted)
                                                             : measure_by_products();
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

  // Each returns whether they left a mark, for scaling.
  bool measure_by_differences() {
    return for_each_panel([&] {
      load_columns();
      return measure_pairs(tile_);
    });
  }

  bool measure_in_stripes(Wanted wanted) {
    if (wanted == Wanted::kMarked)
      return for_each_panel([&] { return remeasure(Which::kMarked, true); });
    bool singly = false;
    return for_each_panel([&] {
      load_columns();
      if (tile_.panel == 0) singly = tile_.unpacked_columns.data;
      return remeasure(Which::kAll, singly);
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
      if (squared_[side] == corner_.of[side]) continue;
      add_squares(tile_, side, products_.squares[side]);
      if (tile_.last_panel) squared_[side] = corner_.of[side];
    }
  }

  Points columns_in_place() const {
    return batch_.points_in_place<T>(input_of(kColumns), kColumns, kPoint,
                                     points_of(corner_, kColumns), work_.panels[tile_.panel]);
  }

  Points columns_in_rows() {
    const Points in_place = columns_in_place();
    if (in_place.data) return in_place;
    const Matrix<T> packed =
        matrix(work_.columns_in_rows, tile_pitch(lesser(work_.panels.count, work_.panels.size)));
    const Packed wanted{corner_.of[kColumns], tile_.panel};
    if (packed_in_rows_.tile != wanted.tile || packed_in_rows_.panel != wanted.panel) {
      batch_.load_points(launch_, kColumns, points_of(corner_, kColumns), work_.panels[tile_.panel],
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

  bool is_packed(int side, Corner corner, int64_t panel) const {
    return packed_[side].tile == corner.of[side] && packed_[side].panel == panel;
  }

  void pack_points(int side) {
    if (is_packed(side, corner_, tile_.panel)) return;
    packed_[side] = {corner_.of[side], tile_.panel};
    batch_.load_points(launch_, side, points_of(corner_, side), work_.panels[tile_.panel],
                       side == kRows ? Layout::kPointRows : Layout::kPointColumns,
                       side == kRows ? tile_.row_points : tile_.column_points);
  }

  void queue_what_follows() {
    ahead_.clear();
    const Corner next = tile_.last_panel ? after(corner_) : corner_;
    const int64_t panel = tile_.last_panel ? 0 : tile_.panel + 1;
    if (!holds(next)) return;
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

  const WalkWork& work_;
  const Launch& launch_;
  const Worker& worker_;
  const Batch& batch_;
  const Range block_[2];
  // Whether no pair passed the guard of products.h in the thread's last tile. It changes no result.
  bool& expects_none_to_pass_;
  ForwardTile<T> tile_;
  const Products<T> products_;
  // The tiles whose squares are complete.
  int64_t squared_[2] = {-1, -1};
  Corner corner_{};
  Packed packed_[2], packed_in_rows_;
  PrefetchQueue ahead_;
};

}  // namespace

template <class T>
Walk<T>::Walk(const WalkWork& planned, const Launch& addresses)
    : work(planned), launch(addresses), power(power_for(work, false)) {
  for (int thread = 0; thread < work.threads; ++thread)
    *buffer_in<bool>(launch, work.expectations, thread) = false;
}

template <class T>
void Walk<T>::over(const Batch& batch, Range rows, Range columns, Sink<T>& sink,
                   const Worker& worker) const {
  if (!rows.empty()) Walker<T>(*this, batch, rows, columns, worker).run(sink);
}

template struct Walk<float>;
template struct Walk<double>;

}  // namespace gradkit::GRADKIT_ISA
