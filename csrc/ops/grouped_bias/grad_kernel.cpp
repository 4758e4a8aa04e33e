// The sum of each group's rows. The order depends on the group's n rows and their width H alone.
//
// Every run starts from +0. With n <= 32 or H >= 64, each column is summed as simd/pairwise.h says.
// Otherwise let K be the least power of two with K * H >= 64. Row i goes to sub-sum i mod K, so
// that K narrow rows are read as one wide one. Each sub-sum adds its first n / K rows as
// simd/pairwise.h says, and then its left-over row if it has one. Last, the second half of the
// sub-sums is added to the first until one remains.
#include "ops/grouped_bias/column_sums.h"
#include "ops/grouped_bias/row_source.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

// About a millisecond of work.
constexpr int64_t kValuesBetweenPolls = int64_t{1} << 22;

// Past any short group of narrow rows.
constexpr int64_t kShortGroupPrefetchBytes = 4096;

// One task. S is the storage type.
template <class S>
class PanelSummer {
  using T = Compute<S>;
  using V = Vec<T>;

 public:
  PanelSummer(const GroupedSumWork& work, const Launch& launch, int64_t panel, const Worker& worker)
      : work_(work),
        worker_(worker),
        groups_(work.grouping, launch),
        columns_(lesser(work.panel_columns, work.grouping.width - panel * work.panel_columns)),
        source_(work, groups_, launch.inputs[0] + panel * work.panel_columns * work.grad.column,
                columns_, launch.scratch + work.tiles + worker.index() * work.tile_bytes),
        out_(launch.outputs[0] + panel * work.panel_columns * work.out.column),
        pitch_(work.sums_bytes / kVectorBytes),
        sums_(
            reinterpret_cast<V*>(launch.scratch + work.stacks + worker.index() * work.stack_bytes)),
        chunk_sums_(reinterpret_cast<V*>(launch.scratch + work.chunk_sums) +
                    panel * work.chunk_slots * pitch_) {}

  // Sums the groups, and the chunks of long groups, that start in the window.
  void sum_window(int64_t window) {
    const int64_t chunk_rows = work_.chunk_rows;
    const int64_t first = window * chunk_rows, last = first + chunk_rows;
    int64_t group = first_group_from(first);
    if (group > 0) {
      sum_chunk(group - 1, ceil_div(first - position(group - 1), chunk_rows));
    }
    // Copies, which the compiler need not load again after each store.
    const Groups groups = groups_;
    const int64_t columns = columns_, out_stride = work_.out.group;
    const int64_t short_rows = dense_out() ? work_.short_rows : -1;
    for (int64_t start = groups.start(group); group < groups.count() && start + group < last;
         ++group) {
      const int64_t rows = groups.end(group) - start;
      if (rows <= short_rows) {
        store_row_sums<S>({source_.fetch(group, start, rows), source_.stride(), rows, columns,
                           kShortGroupPrefetchBytes},
                          out_ + group * out_stride);
      } else {
        sum_group(group, start, rows);
      }
      if (stopped_after((rows + 1) * columns)) return;
      start += rows;
    }
  }

  // Finishes the long group that starts in the window, if any. It can only be the last to start.
  void join_chunks(int64_t window) {
    const int64_t group = first_group_from((window + 1) * work_.chunk_rows) - 1;
    if (position(group) < window * work_.chunk_rows || chunk_count(group) == 0) return;
    V* sums = chunk_sums(group, 0);
    reduce_pairwise(sums, chunk_count(group), pitch_, vectors(work_.interleave));
    finish(group, work_.interleave, sums);
  }

 private:
  bool dense_out() const { return work_.out.column == kItemBytes<S> || columns_ == 1; }
  int64_t position(int64_t group) const { return groups_.start(group) + group; }
  int64_t first_group_from(int64_t from) const {
    return groups_.first([&](int64_t group) { return position(group) >= from; });
  }
  int64_t vectors(int64_t interleave) const { return ceil_div(interleave * columns_, kLanes<T>); }

  // A group's rows without the left-over ones.
  int64_t dealt_rows(int64_t group, int64_t interleave) const {
    return (groups_.end(group) - groups_.start(group)) & -interleave;
  }

  // Zero for a group that one task sums.
  int64_t chunk_count(int64_t group) const {
    if (groups_.end(group) - groups_.start(group) <= work_.chunk_rows) return 0;
    return ceil_div(dealt_rows(group, work_.interleave), work_.chunk_rows);
  }

  // There is a slot for every half chunk of rows, so each long group spans as many as it needs.
  V* chunk_sums(int64_t group, int64_t chunk) const {
    return chunk_sums_ + (groups_.start(group) / (work_.chunk_rows / 2) + chunk) * pitch_;
  }

  bool stopped_after(int64_t values) {
    if ((values_to_poll_ -= values) > 0) return false;
    if (worker_.should_stop()) return true;
    values_to_poll_ = kValuesBetweenPolls;
    return false;
  }

  [[gnu::noinline]] void sum_group(int64_t group, int64_t start, int64_t rows) {
    if (rows > work_.chunk_rows) return sum_chunk(group, 0);
    const int64_t interleave = rows > kRunLength ? work_.interleave : 1;
    sum_rows(group, start, rows & -interleave, interleave, sums_);
    finish(group, interleave, sums_);
  }

  void sum_chunk(int64_t group, int64_t chunk) {
    if (chunk >= chunk_count(group)) return;
    const int64_t done = chunk * work_.chunk_rows;
    sum_rows(group, groups_.start(group) + done,
             lesser(work_.chunk_rows, dealt_rows(group, work_.interleave) - done), work_.interleave,
             chunk_sums(group, chunk));
  }

  // The sub-sums of a multiple of `interleave` rows.
  [[gnu::noinline]] void sum_rows(int64_t group, int64_t start, int64_t rows, int64_t interleave,
                                  V* total) {
    const int64_t terms = rows >> __builtin_ctzll(interleave);
    const int64_t stride = interleave * source_.stride(), columns = interleave * columns_;
    const int64_t pitch = pitch_;
    V* const stack = sums_ + kSumStreams * pitch;
    const Reading reading = terms > kFewRunsTerms ? work_.reading : work_.few_runs_reading;
    for (int64_t index = 0;; ++index) {
      const int64_t done = index * kRunLength, count = lesser(kRunLength, terms - done);
      const DenseRows run{source_.fetch(group, start + done * interleave, count * interleave),
                          stride, count, columns, work_.prefetch_bytes};
      // How many of the run's rows are in `so_far`. The rest are added on the way into the tree.
      int64_t summed = 0;
      V* so_far = sums_;
      if (reading == Reading::kRunsInTurn) {
        if (index % kSumStreams == 0) {
          sum_runs_in_turn<S>(run.slice(0, lesser(kSumStreams * kRunLength, terms - done)), sums_,
                              pitch);
        }
        summed = count;
        so_far += index % kSumStreams * pitch;
      } else if (reading == Reading::kRowByRow && count > 1) {
        summed = count - 1;
        sum_in_passes<S, 1>(run.slice(0, summed), sums_);
      } else if (reading == Reading::kRowsAbreast && count > kSumStreams) {
        summed = (count - 1) / kSumStreams * kSumStreams;
        sum_in_passes<S, kSumStreams>(run.slice(0, summed), sums_);
      }
      const bool last = done + count == terms;
      add_rows<S>(run.slice(summed, count - summed), summed > 0 ? so_far : nullptr,
                  [&](auto& sums, int64_t vector, int64_t) GRADKIT_INLINE_LAMBDA {
                    add_pairwise(sums, index, last, stack + vector, pitch);
                    if (last) keep_strip(sums, total + vector);
                  });
      if (last || stopped_after(kRunLength * columns)) return;
    }
  }

  // Adds the left-over rows to the sub-sums, joins those, and writes the group's result.
  void finish(int64_t group, int64_t interleave, V* sums) {
    const int64_t end = groups_.end(group), left = (end - groups_.start(group)) & (interleave - 1);
    if (left > 0) {
      add_rows_into<S>({source_.fetch(group, end - left, left), 0, 1, left * columns_}, sums, sums);
    }
    for (int64_t half = interleave / 2; half > 0; half /= 2) {
      const T* second = reinterpret_cast<const T*>(sums) + half * columns_;
      for (int64_t i = 0; i * kLanes<T> < half * columns_; ++i) {
        sums[i] += read<V>(second + i * kLanes<T>);
      }
    }
    std::byte* const out = out_ + group * work_.out.group;
    if (!dense_out()) {
      return unpack(sums, columns_, {work_.grouping.dtype, 1, columns_, 0, work_.out.column}, out);
    }
    const int64_t whole = columns_ / kLanes<T>;
    constexpr int64_t kStep = kLanes<T> * kItemBytes<S>;
    for (int64_t i = 0; i < whole; ++i) store<S>(out + i * kStep, sums[i]);
    store_first<S>(out + whole * kStep, sums[whole], columns_ % kLanes<T>);
  }

  const GroupedSumWork& work_;
  const Worker& worker_;
  const Groups groups_;
  const int64_t columns_;
  RowSource source_;
  std::byte* const out_;
  // The vectors from one set of sub-sums to the next.
  const int64_t pitch_;
  // This thread's running sums, a set for each stream. The pairwise stack follows them.
  V* const sums_;
  V* const chunk_sums_;
  int64_t values_to_poll_ = kValuesBetweenPolls;
};

template <class S>
void sum_groups(const GroupedSumWork& work, const Launch& launch) {
  const Groups groups(work.grouping, launch);
  const int64_t panels = ceil_div(work.grouping.width, work.panel_columns);
  const int64_t tasks = panels * ceil_div(groups.last_end() + groups.count(), work.chunk_rows);
  using Summer = PanelSummer<S>;
  parallel_for(work.threads, tasks, launch.interrupt, [&](int64_t task, const Worker& worker) {
    Summer(work, launch, task % panels, worker).sum_window(task / panels);
  });
  if (work.chunk_slots == 0) return;
  parallel_for(work.joining_threads, tasks, launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 Summer(work, launch, task % panels, worker).join_chunks(task / panels);
               });
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const GroupedSumWork& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  with_storage(work.grouping.dtype, [&]<class S>(S) { sum_groups<S>(work, launch); });
}
