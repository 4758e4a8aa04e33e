// cdist's forward. Each lane holds one pair and adds its coordinates in the standard order, so no
// sum crosses lanes. A pair whose sum leaves the safe range is redone, scaled by its largest
// difference.
#include "ops/cdist/norms.h"
#include "ops/cdist/tiles.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// Stands in for a distance that has to be redone. No real one is negative.
constexpr int kRedoMark = -1;
// The columns that stay in L1 while the rows pass over them.
constexpr int64_t kResidentBytes = 16 << 10;

template <class T>
class ForwardTask {
  using V = Vec<T>;

 public:
  ForwardTask(const ForwardWork& work, const Launch& launch, const Worker& worker, int64_t batch)
      : work_(work),
        launch_(launch),
        worker_(worker),
        batch_(work, batch),
        powers_(work.p),
        pitch_(pitch_for(work.sides[kColumns].tiles.size)),
        row_points_{buffer(work.points[kRows]),
                    pitch_for(lesser(work.panels.count, work.panels.size))},
        column_points_{buffer(work.points[kColumns]), pitch_},
        distances_{buffer(work.distances), pitch_},
        scales_{buffer(work.scales), pitch_},
        stack_{buffer(work.stack), pitch_} {}

  void run(const TaskTiles& tiles) {
    const Sweep sweep = sweep_for(work_.norm);
    for (TileIndex tile = tiles.first(); tiles.holds(tile) && !worker_.should_stop();
         tile = tiles.after(tile)) {
      rows_ = points_of(tile, kRows);
      columns_ = points_of(tile, kColumns);
      packed_row_panel_ = kNone;
      if (tiles.starts_column(tile)) packed_column_panel_ = kNone;
      const DenseRows in_place =
          batch_.pairs_in_place<T>(launch_.outputs[0], kDistance, rows_, columns_);
      const bool direct = in_place.data && columns_.count % kLanes<T> == 0;
      results_ = direct ? in_place : dense_rows<std::byte>(distances_);
      needs_redo_ = false;
      for_each_panel([&] {
        queue_what_follows(tiles, tile);
        (this->*sweep)();
      });
      if (needs_redo_) redo();
      if (direct) continue;
      batch_.visit_pairs(kDistance, rows_, columns_,
                         [&](int64_t offset, const Block& block, int64_t row, int64_t column) {
                           unpack(distances_.at(row, column), pitch_, block,
                                  launch_.outputs[0] + offset);
                         });
    }
  }

 private:
  using Sweep = void (ForwardTask::*)();
  static constexpr int64_t kNone = -1;

  static Sweep sweep_for(Norm norm) {
    switch (norm) {
      case Norm::kZero:
        return &ForwardTask::sweep<CountNorm>;
      case Norm::kHalf:
        return &ForwardTask::sweep<HalfNorm>;
      case Norm::kOne:
        return &ForwardTask::sweep<OneNorm>;
      case Norm::kOneAndHalf:
        return &ForwardTask::sweep<OneAndHalfNorm>;
      case Norm::kTwo:
        return &ForwardTask::sweep<TwoNorm>;
      case Norm::kThree:
        return &ForwardTask::sweep<ThreeNorm>;
      case Norm::kInfinity:
        return &ForwardTask::sweep<MaxNorm>;
      default:
        return &ForwardTask::sweep<AnyNorm>;
    }
  }

  T* buffer(Buffer place) const { return buffer_in<T>(launch_, place, worker_.index()); }
  Range points_of(TileIndex tile, int side) const { return work_.sides[side].tiles[tile.of[side]]; }

  // Packs each panel in turn. With no coordinates there is one, empty.
  template <class Body>
  void for_each_panel(const Body& body) {
    for (panel_ = 0;; ++panel_) {
      const Range coordinates = work_.panels[panel_];
      width_ = coordinates.count;
      last_panel_ = coordinates.end() == work_.panels.count;
      if (packed_row_panel_ != panel_)
        batch_.load_points(launch_, kRows, rows_, coordinates, Layout::kPointRows, row_points_);
      if (packed_column_panel_ != panel_)
        batch_.load_points(launch_, kColumns, columns_, coordinates, Layout::kPointColumns,
                           column_points_);
      packed_row_panel_ = packed_column_panel_ = panel_;
      body();
      if (last_panel_ || worker_.should_stop()) return;
    }
  }

  void queue_what_follows(const TaskTiles& tiles, TileIndex tile) {
    ahead_.clear();
    if (last_panel_) tile = tiles.after(tile);
    if (!tiles.holds(tile) || width_ == 0) return;
    for (int side : {kRows, kColumns}) {
      if (side == kColumns && work_.panels.count == width_ && !tiles.starts_column(tile)) continue;
      batch_.prefetch_points(ahead_, launch_.inputs[work_.sides[side].input], side, kPoint,
                             points_of(tile, side), work_.panels[last_panel_ ? 0 : panel_ + 1]);
    }
  }

  // Folds this panel into `values`, for the pairs from (row, column). After the last panel they are
  // the totals.
  template <class Norm, int rows, int vectors, bool scaled = false>
  GRADKIT_INLINE void fold(int64_t row, int64_t column, V (&values)[rows * vectors]) {
    const Powers<T> powers = powers_;
    const int64_t pitch = pitch_, row_pitch = row_points_.pitch, width = width_;
    const T* a = row_points_.at(row);
    T* b = column_points_.at(0, column);
    const V scale = scaled ? *as_vectors(scales_.at(row, column)) : V{};
    V runs[pairwise_depth(kPassLength / kRunLength) * rows * vectors];
    for (int64_t run = 0, m = 0;; ++run) {
      unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA { values[i] = V{}; });
      for (const int64_t end = Norm::kIsSum ? lesser(width, m + kRunLength) : width; m < end;
           ++m, b += pitch) {
        unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
          const V d = as_vectors(b)[i % vectors] - a[i / vectors * row_pitch + m];
          values[i] = Norm::add(values[i], scaled ? d / scale : d, powers);
        });
      }
      add_pairwise(values, run, m == width, runs);
      if (m == width) break;
    }
    if (panel_ == 0 && last_panel_) return;
    const int64_t level_stride = work_.sides[kRows].tiles.size * pitch / kLanes<T>;
    unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
      values[i] = join_panels<Norm::kIsSum>(
          values[i], as_vectors(stack_.at(row + i / vectors, column)) + i % vectors, level_stride);
    });
  }

  template <bool is_sum>
  GRADKIT_INLINE V join_panels(V value, V* stack, int64_t level_stride) const {
    if constexpr (is_sum) {
      V part[] = {value};
      add_pairwise(part, panel_, last_panel_, stack, level_stride);
      return part[0];
    }
    return *stack = panel_ > 0 ? MaxNorm::add(*stack, value, powers_) : value;
  }

  std::byte* result_at(int64_t row, int64_t column) const {
    return results_.row(row) + column * kItemBytes<T>;
  }

  // The pairs of `rows` rows, from `column` for as long as whole strips fit. Returns where it
  // ended.
  template <class Norm, int rows, int vectors>
  [[gnu::noinline]] int64_t measure(int64_t row, int64_t column, int64_t end) {
    Mask<T> redo{};
    for (; column + vectors * kLanes<T> <= end; column += vectors * kLanes<T>) {
      V values[rows * vectors];
      fold<Norm, rows, vectors>(row, column, values);
      if (!last_panel_) continue;
      const DenseRows<std::byte> results{result_at(row, column), results_.row_stride};
      unroll<rows * vectors>([&](auto i) GRADKIT_INLINE_LAMBDA {
        V distance = Norm::finish(values[i], powers_);
        if constexpr (Norm::kMayLeaveRange) {
          const Mask<T> unsafe = left_range(values[i]);
          redo |= unsafe;
          distance = unsafe ? splat<T>(kRedoMark) : distance;
        }
        write(results.row(i / vectors) + i % vectors * kVectorBytes, distance);
      });
    }
    needs_redo_ |= any(redo);
    return column;
  }

  template <class Norm, int rows>
  void measure_rows(int64_t row, int64_t column, int64_t end) {
    ahead_.step();
    column = measure<Norm, rows, kStripVectors>(row, column, end);
    if (column < end) measure<Norm, rows, 1>(row, column, end);
  }

  template <class Norm>
  void sweep() {
    constexpr int64_t kStrip = kStripVectors * kLanes<T>;
    constexpr int kTogether = Norm::kRowsAtOnce;
    const int64_t columns = round_up(columns_.count, kLanes<T>);
    const int64_t resident =
        round_up(kResidentBytes / kItemBytes<T> / greater<int64_t>(width_, 1), kStrip);
    ahead_.spread_over(ceil_div(columns, resident) * ceil_div(rows_.count, kTogether));
    for (int64_t column = 0; column < columns; column += resident) {
      const int64_t end = lesser(columns, column + resident);
      int64_t row = 0;
      for (; row + kTogether <= rows_.count; row += kTogether)
        measure_rows<Norm, kTogether>(row, column, end);
      for (; row < rows_.count; ++row) measure_rows<Norm, 1>(row, column, end);
    }
  }

  // Calls body(row, column, results, marked) for each vector of results that has a mark.
  template <class Body>
  void for_each_marked(const Body& body) {
    for (int64_t row = 0; row < rows_.count; ++row) {
      const std::byte* results = results_.row(row);
      for (int64_t column = 0; column < columns_.count; column += kLanes<T>) {
        const V distances = read<V>(results + column * kItemBytes<T>);
        if (any(distances < 0)) body(row, column, distances, distances < 0);
      }
    }
  }

  void redo() {
    bool any_to_scale = false;
    for_each_panel([&] {
      for_each_marked([&](int64_t row, int64_t column, V distances, Mask<T> marked) {
        V largest[1];
        fold<MaxNorm, 1, 1>(row, column, largest);
        if (!last_panel_) return;
        *as_vectors(scales_.at(row, column)) = largest[0];
        // Equal points, and an infinite difference, need no second pass.
        const Mask<T> settled = marked & ((largest[0] == 0) | (largest[0] > Format<T>::kLargest));
        write(result_at(row, column), settled ? largest[0] : distances);
        any_to_scale |= any(marked & ~settled);
      });
    });
    if (!any_to_scale) return;
    for_each_panel([&] {
      for_each_marked([&](int64_t row, int64_t column, V distances, Mask<T> marked) {
        V sum[1];
        fold<AnyNorm, 1, 1, true>(row, column, sum);
        if (!last_panel_) return;
        const V redone = scaled_root(*as_vectors(scales_.at(row, column)), sum[0], powers_);
        write(result_at(row, column), marked ? redone : distances);
      });
    });
  }

  const ForwardWork& work_;
  const Launch& launch_;
  const Worker& worker_;
  const Batch batch_;
  const Powers<T> powers_;
  const int64_t pitch_;
  const Matrix<T> row_points_, column_points_, distances_, scales_, stack_;
  PrefetchQueue ahead_;

  // The tile and the panel under way.
  Range rows_, columns_;
  DenseRows<std::byte> results_;
  bool needs_redo_ = false;
  int64_t panel_ = 0, width_ = 0;
  bool last_panel_ = true;
  int64_t packed_row_panel_ = kNone, packed_column_panel_ = kNone;
};

template <class T>
void run_forward(const ForwardWork& work, const Launch& launch) {
  const int64_t per_batch = tasks_per_unit(work);
  parallel_for(work.threads, work.sides[kRows].batches.count() * per_batch, launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 ForwardTask<T>(work, launch, worker, task / per_batch)
                     .run(TaskTiles(work, task % per_batch));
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
