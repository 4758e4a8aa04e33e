// The walk of cdist's backward: it packs tiles, and adds their sums pairwise into the gradients.
#include "ops/pairs/backward/quads.h"
#include "ops/pairs/backward/terms.h"
#include "ops/pairs/backward/tile.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// One panel of one batch, and where its sums go.
template <class T>
class Unit {
 public:
  Unit(const BackwardWork& work, const Launch& launch, int64_t index)
      : work(work),
        launch(launch),
        batch(work, index / work.panels.pieces()),
        coordinates(work.panels[index % work.panels.pieces()]),
        place_in_wave_(index % work.waves.size) {}

  Layout layout(int side) const {
    return work.in_pair_lanes() && side == kColumns ? Layout::kPointColumns : Layout::kPointRows;
  }

  Matrix<T> tile_at(int side, T* values) const {
    const bool in_rows = layout(side) == Layout::kPointRows;
    return {values, tile_pitch(in_rows ? work.panels.size : work.sides[side].tiles.size)};
  }

  int64_t tile_vectors(int side) const { return work.tile_values[side] / kLanes<T>; }

  // The sums of one tile of `side` over task number `part` of the other side.
  T* partial_sums(int side, int64_t part, int64_t tile) const {
    const int64_t parts = work.sides[1 - side].tasks.pieces(),
                  tiles = work.sides[side].tiles.pieces();
    return buffer_in<T>(launch, work.partial_sums[side]) +
           ((place_in_wave_ * parts + part) * tiles + tile) * work.tile_values[side];
  }

  void write_gradient(int side, int64_t tile, T* values) const {
    const PointSet& set = work.sides[side];
    // x1's gradient is never -0 when it is the rows', so it must not be as the columns'.
    for (int64_t i = 0, count = tile_vectors(side);
         side == kColumns && set.output == 0 && i < count; ++i)
      as_vectors(values)[i] += 0;
    const Matrix<T> sums = tile_at(side, values);
    batch.visit_points(side, kPointGrad, set.tiles[tile], coordinates, layout(side),
                       [&](int64_t offset, const Block& block, int64_t row, int64_t column) {
                         unpack(sums.at(row, column), sums.pitch, block,
                                launch.outputs[set.output] + offset);
                       });
  }

  const BackwardWork& work;
  const Launch& launch;
  const Batch batch;
  const Range coordinates;

 private:
  int64_t place_in_wave_;
};

template <class T>
class BackwardTask : Unit<T> {
  using Unit<T>::work, Unit<T>::launch, Unit<T>::batch, Unit<T>::coordinates;

 public:
  BackwardTask(const BackwardWork& call, const Launch& addresses, const FixedPower& power,
               int64_t unit, const Worker& worker, const TaskTiles& tiles)
      : Unit<T>(call, addresses, unit), worker_(worker), tiles_(tiles) {
    with_term<T>(work.norm, [&]<class Term>(Term) {
      reads_distances_ = Term::kReadsDistance;
      needs_plain_differences_ = Term::kNeedsPlainDifferences;
    });
    const int64_t tile_columns = work.sides[kColumns].tiles.size;
    tile_.norm = work.norm;
    tile_.order = {work.p, power};
    tile_.coordinates = coordinates.count;
    tile_.planes = {buffer(work.planes), !work.in_pair_lanes() && tile_columns < kBlock
                                             ? tile_columns
                                             : tile_pitch(tile_columns)};
    tile_.plane_values = work.sides[kRows].tiles.size * tile_pitch(tile_columns);
    tile_.column_sums =
        this->tile_at(kColumns, is_wanted(kColumns) ? buffer(work.sums[kColumns]) : nullptr);
    tile_.ahead = &ahead_;
  }

  void run() {
    for (TileIndex index = tiles_.first(); tiles_.holds(index) && !worker_.should_stop();
         index = tiles_.after(index)) {
      const Range rows = points_of(index, kRows), columns = points_of(index, kColumns);
      for (int side : kSides) {
        if (brings_new_points(index, side)) load_points(side, points_of(index, side));
      }
      tile_.rows = rows.count;
      tile_.columns = columns.count;
      tile_.grad = pairs(kDistanceGradInput, kDistanceGrad, kDistanceGradPlane, rows, columns);
      tile_.distances = reads_distances_
                            ? pairs(kDistanceInput, kDistance, kDistancePlane, rows, columns)
                            : tile_.grad;
      const bool rows_are_final = place_sums(rows);
      queue_what_follows(index);
      if (rows.count > 0) add_tile(index);
      if (is_wanted(kRows) && !rows_are_final) keep_sums(kRows, index);
      if (is_wanted(kColumns)) keep_sums(kColumns, index);
    }
    if (work.large_gradient) finish_streaming();
  }

 private:
  void add_tile(TileIndex index) const {
    if (work.in_pair_lanes()) return add_in_pair_lanes(tile_);
    if (!work.in_quads()) return add_in_coordinate_lanes(tile_);
    add_in_quads(tile_, {quad_side(kRows, index), quad_side(kColumns, index)});
  }

  QuadSide<T> quad_side(int side, TileIndex index) const {
    if (!is_wanted(side)) return {};
    return {buffer(work.quad_fields[side]),
            stack_of(side, index),
            this->tile_vectors(side),
            earlier_tiles(side, index) * work.sides[1 - side].tiles.size / kRunLength,
            completes(index, side),
            side == kRows ? tile_.row_sums : dense_rows<std::byte>(tile_.column_sums)};
  }

  // How many of the task's tiles have added to `side`'s sums before this one.
  int64_t earlier_tiles(int side, TileIndex index) const {
    return index.of[1 - side] - tiles_.of[1 - side].first;
  }

  Vec<T>* stack_of(int side, TileIndex index) const {
    const int64_t open_tile =
        work.open_tiles(side) > 1 ? index.of[kRows] - tiles_.of[kRows].first : 0;
    return as_vectors(buffer(work.stacks[side])) +
           open_tile * work.stack_levels(side) * this->tile_vectors(side);
  }

  T* buffer(Buffer place) const { return buffer_in<T>(launch, place, worker_.index()); }
  bool is_wanted(int side) const { return work.sides[side].output != kNotWanted; }
  Range points_of(TileIndex index, int side) const {
    const Range points = work.sides[side].tiles[index.of[side]];
    if (side == kColumns || work.dealt_rows == 0) return points;
    const int64_t left = greater<int64_t>(work.dealt_rows - first_dealt_point(index.of[side]), 0);
    return {points.first, lesser(points.count, ceil_div(left, kBlock))};
  }
  bool can_work_in_place() const {
    return !work.in_pair_lanes() && coordinates.count % kLanes<T> == 0;
  }

  bool brings_new_points(TileIndex index, int side) const {
    if (side == kColumns) return tiles_.starts_column(index);
    return tiles_.of[kRows].count > 1 || index.of[kColumns] == tiles_.of[kColumns].first;
  }

  // Whether this tile is the task's last for `side`'s sums.
  bool completes(TileIndex index, int side) const {
    return index.of[1 - side] + 1 == tiles_.of[1 - side].end();
  }

  void load_points(int side, Range points) {
    const Layout layout = this->layout(side);
    DenseRows<const std::byte>& values = tile_.points[side];
    values = {};
    // Columns that many rows pass over are worth packing, to a pitch that suits the cache. Quads
    // make a table of them instead.
    const bool worth_packing =
        side == kColumns && work.sides[kRows].tiles.size >= kFewRows && !work.in_quads();
    if (can_work_in_place() && !worth_packing) {
      values = batch.template points_in_place<T>(launch.inputs[work.sides[side].input], side,
                                                 kPoint, points, coordinates);
    }
    if (side == kColumns) columns_in_place_ = values.data != nullptr;
    if (!values.data) {
      const Matrix<T> packed = this->tile_at(side, buffer(work.points[side]));
      batch.load_points(launch, side, points, coordinates, layout, packed);
      values = dense_rows<const std::byte>(packed);
    }
    if (work.in_quads()) {
      unusual_[side] = any_above(values, points.count, coordinates.count, kLargestInQuad<T>);
      tile_.has_huge_points = unusual_[kRows] || unusual_[kColumns];
      return;
    }
    unusual_[side] =
        needs_plain_differences_ &&
        (layout == Layout::kPointRows ? any_extreme<T>(values, points.count, coordinates.count)
                                      : any_extreme<T>(values, coordinates.count, points.count));
    tile_.has_extremes = unusual_[kRows] || unusual_[kColumns];
  }

  Matrix<T> pair_plane(int plane) const {
    return {tile_.planes.values + plane * tile_.plane_values, tile_.planes.pitch};
  }

  GRADKIT_INLINE DenseRows<const std::byte> pairs(int input, Operand operand, int plane, Range rows,
                                                  Range columns) const {
    const Matrix<T> packed = pair_plane(plane);
    const auto in_place =
        batch.template pairs_in_place<T>(launch.inputs[input], operand, rows, columns);
    const bool fits = packed.pitch >= kBlock || in_place.row_stride == packed.pitch * kItemBytes<T>;
    if (in_place.data && fits) return in_place;
    batch.load_pairs(launch.inputs[input], operand, rows, columns, packed);
    return dense_rows<const std::byte>(packed);
  }

  bool are_whole_lines(DenseRows<std::byte> rows) const {
    return reinterpret_cast<uintptr_t>(rows.data) % kLineBytes == 0 &&
           rows.row_stride % kLineBytes == 0 && coordinates.count * kItemBytes<T> % kLineBytes == 0;
  }

  // Returns whether the rows' sums go straight to the gradient.
  bool place_sums(Range rows) {
    if (is_wanted(kColumns) && !work.in_quads())
      __builtin_memset(tile_.column_sums.values, 0, work.tile_values[kColumns] * sizeof(T));
    tile_.streams_row_sums = false;
    if (!is_wanted(kRows)) return false;
    if (can_work_in_place() && work.sides[kColumns].tiles.pieces() == 1) {
      tile_.row_sums = batch.template points_in_place<T>(launch.outputs[work.sides[kRows].output],
                                                         kRows, kPointGrad, rows, coordinates);
      if (tile_.row_sums.data) {
        tile_.streams_row_sums =
            work.large_gradient && !work.in_quads() && are_whole_lines(tile_.row_sums);
        return true;
      }
    }
    tile_.row_sums = dense_rows<std::byte>(this->tile_at(kRows, buffer(work.sums[kRows])));
    return false;
  }

  void queue_what_follows(TileIndex index) {
    ahead_.clear();
    // A lone row's pairs are one plain stream, which the hardware fetches.
    const bool is_lone_row = work.sides[kRows].tiles.size == 1 && columns_in_place_ &&
                             !work.in_quads() && !is_wanted(kColumns);
    tile_.column_lookahead = is_lone_row ? tile_.columns * tile_.points[kColumns].row_stride : 0;
    if (is_lone_row) return;
    const TileIndex next = tiles_.after(index);
    if (!tiles_.holds(next)) return;
    for (int side : kSides) {
      const PointSet& set = work.sides[side];
      const bool streams = side == kRows && tile_.streams_row_sums;
      if (is_wanted(side) && !streams && completes(next, side) &&
          work.sides[1 - side].tasks.pieces() == 1) {
        batch.prefetch_points(ahead_, launch.outputs[set.output], side, kPointGrad,
                              points_of(next, side), coordinates);
      }
      if (brings_new_points(next, side))
        batch.prefetch_points(ahead_, launch.inputs[set.input], side, kPoint, points_of(next, side),
                              coordinates);
    }
    // Pair lanes read pairs in place at memory speed, and fetch their own next row.
    const auto waits = [&](DenseRows<const std::byte> pairs, int plane) {
      return !work.in_pair_lanes() ||
             pairs.data == dense_rows<const std::byte>(pair_plane(plane)).data;
    };
    const Range rows = points_of(next, kRows), columns = points_of(next, kColumns);
    if (waits(tile_.grad, kDistanceGradPlane))
      batch.prefetch_pairs(ahead_, launch.inputs[kDistanceGradInput], kDistanceGrad, rows, columns);
    if (reads_distances_ && waits(tile_.distances, kDistancePlane))
      batch.prefetch_pairs(ahead_, launch.inputs[kDistanceInput], kDistance, rows, columns);
  }

  // Adds the tile's sums to those of the task's earlier tiles, and passes on a finished total.
  void keep_sums(int side, TileIndex index) const {
    const Pieces& other_tasks = work.sides[1 - side].tasks;
    const int64_t vectors = this->tile_vectors(side);
    T* sums = buffer(work.sums[side]);
    if (!work.in_quads()) {
      add_array_pairwise(as_vectors(sums), vectors, earlier_tiles(side, index),
                         completes(index, side), stack_of(side, index));
    }
    if (!completes(index, side)) return;
    if (other_tasks.pieces() == 1) return this->write_gradient(side, index.of[side], sums);
    const int64_t task = tiles_.of[1 - side].first / other_tasks.size;
    __builtin_memcpy(this->partial_sums(side, task, index.of[side]), sums, vectors * kVectorBytes);
  }

  const Worker& worker_;
  const TaskTiles& tiles_;
  bool reads_distances_ = true;
  bool needs_plain_differences_ = false;
  bool columns_in_place_ = false;
  // Whether a side's present points are extreme, or for quads huge.
  bool unusual_[2] = {};
  BackwardTile<T> tile_{};
  PrefetchQueue ahead_;
};

// Calls body(unit, tile, worker) for each tile of `side` in each unit of `wave`.
template <class T, class Body>
void for_each_gradient_tile(const BackwardWork& work, const Launch& launch, Range wave, int side,
                            const Body& body) {
  const int64_t tiles = work.sides[side].tiles.pieces();
  parallel_for(work.threads, wave.count * tiles, launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 body(Unit<T>(work, launch, wave.first + task / tiles), task % tiles, worker);
               });
}

template <class T>
void run_backward(const BackwardWork& work, const Launch& launch) {
  const int64_t per_unit = work.norm == Norm::kZero ? 0 : tasks_per_unit(work);
  const FixedPower power = power_for(work, true);
  for (int64_t wave_index = 0; wave_index < work.waves.pieces(); ++wave_index) {
    const Range wave = work.waves[wave_index];
    parallel_for(
        work.threads, wave.count * per_unit, launch.interrupt,
        [&](int64_t task, const Worker& worker) {
          const TaskTiles tiles(work, task % per_unit);
          BackwardTask<T>(work, launch, power, wave.first + task / per_unit, worker, tiles).run();
        });
    for (int side : kSides) {
      const int64_t parts = per_unit > 0 ? work.sides[1 - side].tasks.pieces() : 0;
      if (work.sides[side].output == kNotWanted || parts == 1) continue;
      for_each_gradient_tile<T>(
          work, launch, wave, side, [&](const Unit<T>& unit, int64_t tile, const Worker& worker) {
            const int64_t vectors = unit.tile_vectors(side);
            T* sums = parts > 0 ? unit.partial_sums(side, 0, tile)
                                : buffer_in<T>(launch, work.sums[side], worker.index());
            if (parts == 0) __builtin_memset(sums, 0, vectors * kVectorBytes);
            reduce_pairwise(as_vectors(sums), parts, work.sides[side].tiles.pieces() * vectors,
                            vectors);
            unit.write_gradient(side, tile, sums);
          });
    }
  }
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const pairs::BackwardWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.dtype == DType::kFloat64 ? run_backward<double> : run_backward<float>)(work, launch);
}
