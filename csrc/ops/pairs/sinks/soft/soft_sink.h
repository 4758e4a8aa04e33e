// What the sinks of softmin, kernel_sum and their gradients share: their operands, and the adding
// of their tiles' sums. Tiles are added pairwise, and a task takes a power of two of them, so the
// threads change no bit.
#pragma once

#include "ops/pairs/forward/walk.h"
#include "ops/pairs/sinks/soft/exponentials.h"

namespace gradkit::GRADKIT_ISA {

// One batch, on one thread.
template <class T>
class SoftSink : public Sink<T> {
 public:
  SoftSink(const SoftWork& work, const Launch& launch, int64_t batch, const Worker& worker)
      : soft_(work),
        launch_(launch),
        batch_(work, batch),
        batch_index_(batch),
        worker_(worker),
        pitch_(tile_pitch(work.sides[kColumns].tiles.size)),
        eps_(eps_of(work.inputs[kEpsInput], launch.inputs[kEpsInput], batch)),
        exponentials_(eps_),
        weights_{buffer(work.weights), pitch_} {}

  // Walks over task number `task` of the batch.
  void run(const Walk<T>& walk, int64_t task) {
    part_[kRows] = task % parts(soft_, kRows);
    part_[kColumns] = task / parts(soft_, kRows);
    Range points[2];
    for (int side : kSides) {
      const PointSet& set = soft_.sides[side];
      tiles_[side] = set.tasks[part_[side]];
      points[side] = Pieces{set.tiles.count, set.tasks.size * set.tiles.size}[part_[side]];
    }
    walk.over(batch_, points[kRows], points[kColumns], *this, worker_);
    for (int side : kSides) {
      if (soft_.sums[side].tile_values > 0 && !tiles_[1 - side].empty()) continue;
      // These have no sums, or sums of nothing. One task writes them.
      for (int64_t tile = tiles_[side].first; part_[1 - side] == 0 && tile < tiles_[side].end();
           ++tile) {
        clear(side);
        write_results(side, tile);
      }
    }
  }

  // Adds up what several tasks found for one tile.
  void merge(int side, int64_t tile) {
    const int64_t count = parts(soft_, 1 - side);
    for (int64_t part = 0; part < count; ++part) {
      __builtin_memcpy(sums(side), partial_sums(side, part, tile), bytes_of(side));
      push(side, part, part + 1 == count, buffer(soft_.sums[side].stacks));
    }
    write_results(side, tile);
  }

  // The tasks that cut up `side`. An empty cloud still has one, for the other side's results.
  static int64_t parts(const SoftWork& work, int side) {
    return greater<int64_t>(work.sides[side].tasks.pieces(), 1);
  }

 protected:
  // Sets sums(side) to the sums of nothing.
  virtual void clear(int side) { __builtin_memset(sums(side), 0, bytes_of(side)); }

  // Takes `earlier` into sums(side).
  virtual void combine(int side, const T* earlier) {
    Vec<T>* later = as_vectors(sums(side));
    for (int64_t i = 0, count = soft_.sums[side].tile_values / kLanes<T>; i < count; ++i)
      later[i] = read<Vec<T>>(earlier + i * kLanes<T>) + later[i];
  }

  // From a tile's complete sums(side), which it may overwrite.
  virtual void write_results(int side, int64_t tile) = 0;

  T* buffer(Buffer place) const { return buffer_in<T>(launch_, place, worker_.index()); }
  T* sums(int side) const { return buffer(soft_.sums[side].tile); }

  // Hands on sums(side), which hold those of the tile that `rows` and `columns` make.
  void keep_sums(int side, Range rows, Range columns) {
    const TileSums& plan = soft_.sums[side];
    const int64_t tile[] = {rows.first / kSoftTileRows,
                            columns.first / soft_.sides[kColumns].tiles.size};
    const Range others = tiles_[1 - side];
    const bool last = tile[1 - side] + 1 == others.end();
    const int64_t open_tile = side == kRows ? tile[kRows] - tiles_[kRows].first : 0;
    push(side, tile[1 - side] - others.first, last,
         buffer(plan.stacks) + open_tile * plan.levels * plan.tile_values);
    if (!last) return;
    if (parts(soft_, 1 - side) == 1) return write_results(side, tile[side]);
    __builtin_memcpy(partial_sums(side, part_[1 - side], tile[side]), sums(side), bytes_of(side));
  }

  // Copies `count` values of each of some points, into rows or columns of `tile`.
  void load(int input, Range points, int64_t count, Layout layout, Matrix<T> tile) const {
    const PointArray& array = soft_.inputs[input];
    pack(launch_.inputs[input] + offset_of(array, points), block_of(array, points, count, layout),
         tile.values, tile.pitch);
  }
  void store(int output, Range points, int64_t count, Layout layout, Matrix<T> tile) const {
    const PointArray& array = soft_.outputs[output];
    unpack(tile.values, tile.pitch, block_of(array, points, count, layout),
           launch_.outputs[output] + offset_of(array, points));
  }

  // Sets weights_ for these columns, unless it holds them: v padded with zeros, or softmin's
  // -eps * bias padded with infinity. Returns whether they were new.
  bool load_weights(Range columns) {
    if (weighted_ == columns.first) return false;
    weighted_ = columns.first;
    if (soft_.has_weights)
      load(kWeightsInput, columns, soft_.channels, Layout::kPointColumns, weights_);
    if (!soft_.is_softmin) {
      for (int64_t channel = 0; channel < soft_.channels; ++channel)
        pad_to_step(weights_.at(channel), columns.count, T(0));
      return true;
    }
    drops_any_ = false;
    for (int64_t column = 0; column < columns.count; ++column) {
      T& offset = weights_.values[column];
      offset = soft_.has_weights ? offset * -eps_ : 0;
      drops_any_ |= is_dropped(column);
    }
    pad_to_step(weights_.values, columns.count, T(__builtin_inf()));
    return true;
  }

  bool is_dropped(int64_t column) const { return weights_.values[column] == T(__builtin_inf()); }

  // Softmin's padding and dropped columns may hold anything. This makes them harmless.
  GRADKIT_INLINE void hide_dropped(T* distances, int64_t count) const {
    pad_to_step(distances, count, T(1));
    for (int64_t v = 0; drops_any_ && v * kLanes<T> < count; ++v) {
      Vec<T>& values = as_vectors(distances)[v];
      values = as_vectors(weights_.values)[v] == T(__builtin_inf()) ? splat<T>(1) : values;
    }
  }

  const SoftWork& soft_;
  const Launch& launch_;
  const Batch batch_;
  const int64_t batch_index_;
  const Worker& worker_;
  // Of every matrix with a column for each of the tile's columns.
  const int64_t pitch_;
  const T eps_;
  const Exponentials<T> exponentials_;
  const Matrix<T> weights_;
  bool drops_any_ = false;

 private:
  // Rounded to the compute type, and kept within its normal range.
  static T eps_of(const PointArray& array, const std::byte* data, int64_t batch) {
    const std::byte* place = data + array.batches.offsets_at(batch)[0];
    const double eps = array.dtype == DType::kFloat64 ? read<double>(place) : read<float>(place);
    return T(lesser<double>(greater<double>(eps, Format<T>::kSmallestNormal), Format<T>::kLargest));
  }

  int64_t bytes_of(int side) const { return soft_.sums[side].tile_values * kItemBytes<T>; }

  T* partial_sums(int side, int64_t part, int64_t tile) const {
    const int64_t place =
        (batch_index_ * parts(soft_, 1 - side) + part) * soft_.sides[side].tiles.pieces() + tile;
    return buffer_in<T>(launch_, soft_.sums[side].partial) + place * soft_.sums[side].tile_values;
  }

  // The order of add_pairwise, with `combine` for its additions.
  void push(int side, int64_t index, bool last, T* stack) {
    const int64_t values = soft_.sums[side].tile_values;
    int level = __builtin_popcountll(static_cast<uint64_t>(index));
    for (int merges = last ? level : __builtin_ctzll(~static_cast<uint64_t>(index)); merges > 0;
         --merges)
      combine(side, stack + --level * values);
    if (!last) __builtin_memcpy(stack + level * values, sums(side), bytes_of(side));
  }

  int64_t offset_of(const PointArray& array, Range points) const {
    return array.batches.offsets_at(batch_index_)[0] + points.first * array.point_stride;
  }
  static Block block_of(const PointArray& array, Range points, int64_t count, Layout layout) {
    if (layout == Layout::kPointRows)
      return {array.dtype, points.count, count, array.point_stride, array.value_stride};
    return {array.dtype, count, points.count, array.value_stride, array.point_stride};
  }

  int64_t part_[2] = {};
  Range tiles_[2] = {};
  int64_t weighted_ = -1;
};

// Runs every task with a `Concrete` sink, and merges the sums that several shared.
template <class Concrete, class T, class Work, class... Shared>
void run_soft(const Work& work, const Launch& launch, const Shared&... shared) {
  const Walk<T> walk(work, launch);
  const int64_t batches = work.sides[kRows].batches.count();
  const int64_t per_batch = Concrete::parts(work, kRows) * Concrete::parts(work, kColumns);
  parallel_for(
      work.threads, batches * per_batch, launch.interrupt, [&](int64_t task, const Worker& worker) {
        Concrete(work, launch, task / per_batch, worker, shared...).run(walk, task % per_batch);
      });
  for (int side : kSides) {
    if (work.sums[side].tile_values == 0 || Concrete::parts(work, 1 - side) == 1) continue;
    const int64_t tiles = work.sides[side].tiles.pieces();
    parallel_for(
        work.threads, batches * tiles, launch.interrupt, [&](int64_t task, const Worker& worker) {
          Concrete(work, launch, task / tiles, worker, shared...).merge(side, task % tiles);
        });
  }
}

}  // namespace gradkit::GRADKIT_ISA
