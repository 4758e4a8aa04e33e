// The sink that keeps each point's nearest neighbours, and the tasks of a search.
#include "ops/pairs/forward/walk.h"
#include "ops/pairs/sinks/nearest/boxes.h"
#include "ops/pairs/sinks/nearest/row_scan.h"
#include "ops/pairs/sinks/nearest/screen.h"

namespace gradkit::GRADKIT_ISA {
namespace {

template <class T>
class NearestSink final : public Sink<T> {
  using Key = typename Keys<T>::Key;

 public:
  NearestSink(const NearestWork& work, const Launch& launch, const Batch& batch,
              const Worker& worker, const NearestLists<T> (&lists)[2])
      : work_(work), lists_(lists), screen_(work, launch, batch, worker) {}

  Wanted screen(ForwardTile<T>& tile, Range rows, Range columns) override {
    if (!work_.screens) return Wanted::kAll;
    const Wanted wanted = screen_.run(tile, rows, columns, lists_[kRows]);
    tile.marked_rows = marked_rows_ = wanted == Wanted::kMarked ? screen_.marked_rows() : nullptr;
    return wanted;
  }

  void take(Matrix<T> distances, Range rows, Range columns) override {
    if (lists_[kColumns].keys) take_for_columns(distances, rows, columns);
    for (int64_t row = 0; row < rows.count; ++row) {
      if (!marked_rows_ || marked_rows_[row])
        take_for_row(distances.at(row), rows.first + row, columns);
    }
  }

 private:
  GRADKIT_INLINE void take_for_row(T* distances, int64_t row, Range columns) const {
    const NearestList<T> list = lists_[kRows][row];
    const int64_t self = work_.excludes_self ? row - columns.first : -1;
    pad_with_nan(distances, columns.count);
    if (self >= 0 && self < columns.count) distances[self] = kNan<T>;
    T limit = limit_of(list);
    const RowMinima<T> minima(distances, columns.count);
    if (!minima.any_within(limit)) return;
    limit = minima.tightened(limit, work_.k);
    if (limit == kInfinite<T>) {
      for (int64_t column = 0; column < columns.count; ++column) {
        if (column != self) list.offer(Keys<T>::of(distances[column]), columns.first + column);
      }
      return;
    }
    for (int64_t first = 0; first < columns.count; first += kScanColumns) {
      uint64_t found = columns_within(distances, first, columns.count, limit);
      if (found == 0) continue;
      for (; found != 0; found &= found - 1) {
        const int64_t column = first + __builtin_ctzll(found);
        list.offer(bit_cast<Key>(distances[column]), columns.first + column);
      }
      limit = lesser(limit, limit_of(list));
      if (work_.k == 1) return;
    }
  }

  // The largest distance that can still enter. Columns come in order, so a tie cannot. Infinity
  // stands for any distance, NaN included.
  GRADKIT_INLINE static T limit_of(const NearestList<T>& list) {
    const auto worst = bit_cast<Key>(list.worst());
    return worst > Keys<T>::kInfinity ? kInfinite<T> : worst > 0 ? bit_cast<T>(worst - 1) : -1;
  }

  // A column's list has one slot, and room for whole vectors. Rows come in order too.
  void take_for_columns(Matrix<T> distances, Range rows, Range columns) const {
    const NearestLists<T>& lists = lists_[kColumns];
    for (int64_t column = 0; column < columns.count; column += kLanes<T>) {
      Key* keys = lists.keys + lists.place_of(columns.first + column);
      const auto before = read<Vec<Key>>(keys);
      Vec<Key> least = before, places{};
      for (int64_t row = 0; row < rows.count; ++row) {
        const Vec<Key> found = Keys<T>::of(*as_vectors(distances.at(row, column)));
        places = found < least ? splat(static_cast<Key>(row)) : places;
        least = portable::min(found, least);
      }
      const Mask<T> improved = (least < before) & first_lanes<T>(columns.count - column);
      for (unsigned lanes = lanes_of(improved); lanes != 0; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        keys[lane] = least[lane];
        lists.indices[keys + lane - lists.keys] = rows.first + places[lane];
      }
    }
  }

  const NearestWork& work_;
  const NearestLists<T> (&lists_)[2];
  ProductScreen<T> screen_;
  const bool* marked_rows_ = nullptr;
};

template <class T>
class Search {
  using Key = typename Keys<T>::Key;

 public:
  Search(const NearestWork& work, const Launch& launch)
      : work_(work), launch_(launch), walk_(work, launch) {}

  void run() const {
    if (work_.uses_boxes) build_box_trees<T>(work_, launch_);
    const int64_t batches = work_.sides[kRows].batches.count();
    const int64_t per_batch = parts(kRows) * parts(kColumns);
    parallel_for(work_.threads, batches * per_batch, launch_.interrupt,
                 [&](int64_t task, const Worker& worker) {
                   search(task / per_batch, task % per_batch, worker);
                 });
    for (int side : kSides) {
      if (!work_.shares_lists[side]) continue;
      const Pieces points{work_.sides[side].points.count(), ceil_div(kMergedSlots, work_.k)};
      const int64_t pieces = points.pieces();
      parallel_for(
          work_.threads, batches * pieces, launch_.interrupt,
          [&](int64_t task, const Worker&) { merge(side, task / pieces, points[task % pieces]); });
    }
  }

 private:
  // The tasks that cut up `side`. An empty cloud still has one, for the other side's results.
  int64_t parts(int side) const { return greater<int64_t>(work_.sides[side].tasks.pieces(), 1); }

  NearestLists<T> lists_at(int side, int thread, int64_t place, int64_t first) const {
    const ListBuffers& buffers = work_.lists[side];
    return {buffer_in<Key>(launch_, buffers.distances, thread) + place,
            buffer_in<int64_t>(launch_, buffers.indices, thread) + place, work_.k, first};
  }

  NearestLists<T> shared_lists(int side, int64_t batch, int64_t part) const {
    const int64_t points = work_.sides[side].points.count() + kBlock;
    return lists_at(side, 0, (batch * parts(1 - side) + part) * points * work_.k, 0);
  }

  void search(int64_t batch_index, int64_t task, const Worker& worker) const {
    const Batch batch(work_, batch_index);
    const int64_t part[] = {task % parts(kRows), task / parts(kRows)};
    Range points[2], real[2];
    NearestLists<T> lists[2];
    for (int side : kSides) {
      const PointSet& set = work_.sides[side];
      points[side] = Pieces{set.tiles.count, set.tasks.size * set.tiles.size}[part[side]];
      real[side] = points[side].within(
          {0, work_.lengths.of(launch_, set.input, batch_index, set.tiles.count)});
      if (set.output == kNotWanted) continue;
      lists[side] = work_.shares_lists[side]
                        ? shared_lists(side, batch_index, part[1 - side])
                        : lists_at(side, worker.index(), 0, points[side].first);
      lists[side].clear(points[side]);
    }
    NearestSink<T> sink(work_, launch_, batch, worker, lists);
    const bool* found = work_.uses_boxes ? search_boxes(work_, launch_, batch_index, real[kRows],
                                                        lists[kRows], worker)
                                         : nullptr;
    for (int64_t row = 0, end; row < real[kRows].count; row = end + 1) {
      for (end = found ? row : real[kRows].count; end < real[kRows].count && !found[end];) ++end;
      walk_.over(batch, Range::between(row, end).shifted(real[kRows].first), real[kColumns], sink,
                 worker);
    }
    if (!work_.shares_lists[kRows]) write_results(kRows, batch, points[kRows], lists[kRows]);
  }

  void merge(int side, int64_t batch, Range points) const {
    const NearestLists<T> merged = shared_lists(side, batch, 0);
    for (int64_t part = 1; part < parts(1 - side); ++part) {
      const NearestLists<T> lists = shared_lists(side, batch, part);
      for (int64_t point = points.first; point < points.end(); ++point) {
        for (int64_t slot = 0; slot < work_.k; ++slot)
          merged[point].offer(lists[point].key(slot), lists[point].index(slot));
      }
    }
    write_results(side, Batch(work_, batch), points, merged);
  }

  void write_results(int side, const Batch& batch, Range points,
                     const NearestLists<T>& lists) const {
    for (int64_t point = points.first; point < points.end(); ++point) lists[point].sort();
    Key* keys = lists.keys + lists.place_of(points.first);
    const int64_t* indices = lists.indices + lists.place_of(points.first);
    const int64_t k = work_.k;
    for (int64_t i = 0; i < points.count * k; ++i)
      keys[i] = keys[i] == Keys<T>::kEmpty ? Keys<T>::kInfinity : keys[i];

    std::byte* distances = launch_.outputs[kDistancesOutput] + work_.result_starts[side][kDistance];
    batch.visit_points(side, kDistance, points, {0, k}, Layout::kPointRows,
                       [&](int64_t offset, const Block& block, int64_t row, int64_t) {
                         unpack(keys + row * k, k, block, distances + offset);
                       });
    constexpr int64_t kUnfilledAtOnce = 64;
    T infinities[kUnfilledAtOnce];
    for (int64_t slot = k; slot < work_.slots; slot += kUnfilledAtOnce) {
      for (T& value : infinities) value = kInfinite<T>;
      batch.visit_points(side, kDistance, points,
                         Range{slot, kUnfilledAtOnce}.within({0, work_.slots}), Layout::kPointRows,
                         [&](int64_t offset, const Block& block, int64_t, int64_t) {
                           unpack(infinities, 0, block, distances + offset);
                         });
    }

    std::byte* results = launch_.outputs[kIndicesOutput] + work_.result_starts[side][kIndex];
    const bool are_short = work_.index_dtype == DType::kInt32;
    batch.visit_points(
        side, kIndex, points, {0, work_.slots}, Layout::kPointRows,
        [&](int64_t offset, const Block block, int64_t first, int64_t) {
          for (int64_t row = 0; row < block.rows; ++row) {
            std::byte* place = results + offset + row * block.row_stride;
            for (int64_t slot = 0; slot < block.columns; ++slot) {
              const int64_t index = slot < k ? indices[(first + row) * k + slot] : -1;
              are_short ? write(place + slot * block.column_stride, static_cast<int32_t>(index))
                        : write(place + slot * block.column_stride, index);
            }
          }
        });
  }

  const NearestWork& work_;
  const Launch& launch_;
  const Walk<T> walk_;
};

// No sum of float32 distances overflows float64.
template <class T>
double mean_of(const std::byte* distances, int64_t count, int64_t stride) {
  return sum_in_float64(count, [&](int64_t i) { return read<T>(distances + i * stride); }) /
         static_cast<double>(count);
}

template <class T>
void write_means(const MeanWork& work, const Launch& launch) {
  parallel_for(
      work.threads, work.batches.count(), launch.interrupt, [&](int64_t batch, const Worker&) {
        const Offsets offsets = work.batches.offsets_at(batch);
        const std::byte* distances = launch.outputs[kDistancesOutput] + offsets[0];
        const int64_t first = work.lengths.of(launch, 0, batch, work.points[0]),
                      second = work.lengths.of(launch, 1, batch, work.points[1]);
        const int64_t stride = work.distance_stride;
        const T total = first == 0 || second == 0
                            ? 0
                            : T(mean_of<T>(distances, first, stride) +
                                mean_of<T>(distances + work.points[0] * stride, second, stride));
        unpack(&total, 1, {work.dtype, 1, 1, 0, 0}, launch.outputs[kMeanOutput] + offsets[1]);
      });
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const pairs::NearestWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  work.dtype == DType::kFloat64 ? Search<double>(work, launch).run()
                                : Search<float>(work, launch).run();
}

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const pairs::MeanWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  (work.dtype == DType::kFloat64 ? write_means<double> : write_means<float>)(work, launch);
}
