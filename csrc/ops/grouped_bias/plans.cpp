#include "ops/grouped_bias/plans.h"

#include <algorithm>

#include "core/pieces.h"
#include "core/summation.h"
#include "ops/grouped_bias/group_index.h"
#include "ops/grouped_bias/work.h"

namespace gradkit {
namespace {

// Narrow rows are summed side by side until they make this many values: four of the largest
// vectors. It is part of the order of summation, so changing it changes results.
constexpr int64_t kInterleavedValues = 64;
// A thread must save more than the few microseconds that it takes to start.
constexpr double kBytesPerThread = 256 << 10;
// Enough that the last task to finish keeps the other threads waiting for little of the call.
constexpr int64_t kTasksPerThread = 32;
// With fewer than this, rows alone do not make enough tasks, and the panels get narrower.
constexpr int64_t kLeastTasksPerThread = 4;
// Each chunk has two slots of compute-type sums, which at this length are about 1/32 of it.
constexpr int64_t kLeastChunkRuns = 4;
// A panel's running sums take half of a 32 KiB L1 cache.
constexpr int64_t kPanelBytes = 16 << 10;
// Rows closer than this share pages, where reading them side by side defeats AMD's prefetcher.
constexpr int64_t kLongRowBytes = 2048;
// A shorter stream ends before that prefetcher is up to speed, so runs make better ones than rows.
constexpr int64_t kStreamBytes = 8192;
// For each stream. A third of this is up to a quarter slower, and more gains nothing.
constexpr int64_t kPrefetchBytes = 3072;
// Rows that are fetched in address order need as much under way as all of those streams.
constexpr int64_t kInOrderPrefetchBytes = kSumStreams * kPrefetchBytes;
// A tile of strided input takes half of the L1 cache, unless a run of rows needs more. Its rows are
// one line if the input is transposed, so that each column is read in long stretches.
constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kTileRowBytes = 2048;

RowStrides row_strides(const TensorMeta& rows) {
  if (rows.rank() == 2) return {true, 0, rows.strides[0], rows.strides[1]};
  const int64_t group = rows.strides[0], row = rows.shape[1] == 1 ? group : rows.strides[1];
  return {rows.shape[0] == 1 || group == rows.shape[1] * row, group, row, rows.strides[2]};
}

// Checks the group index, if there is one, before each run of the kernel.
template <class Work>
class GroupedPlan : public Plan {
 protected:
  GroupedPlan(const Call& call, int index_input) : index_input_(index_input) {
    const TensorMeta &rows = call.inputs[0], &group_idx = call.inputs[index_input];
    const Dims& shape = rows.shape;
    if (group_idx.present()) {
      index_ =
          describe_group_index(group_idx, rows, call.attributes[kCounts], call.attributes[kPadded]);
      reserve_scratch({index_.groups, sizeof(int64_t)});
      work_.grouping = {rows.dtype, index_.groups, shape[0], shape[1], true, 0};
    } else {
      work_.grouping = {rows.dtype, shape[0], shape[0] * shape[1], shape[2], false, shape[1]};
    }
    empty_ = element_count(call.outputs[0].shape) == 0;
  }

  Work work_{};
  bool empty_;

 private:
  void execute(const Launch& launch) const final {
    if (work_.grouping.indexed) {
      read_group_ends(index_, launch.inputs[index_input_],
                      reinterpret_cast<int64_t*>(launch.scratch));
    }
    if (!empty_) dispatch(work_, launch);
  }

  GroupIndex index_{};
  int index_input_;
};

class AddPlan final : public GroupedPlan<GroupedAddWork> {
 public:
  explicit AddPlan(const Call& call) : GroupedPlan(call, 2) {
    if (empty_) return;
    const TensorMeta &x = call.inputs[0], &bias = call.inputs[1], &out = call.outputs[0];
    ElementwiseLoop& loop = work_.loop;
    work_.bias = {bias.strides[0], bias.strides[1]};
    const RowStrides from = row_strides(x), to = row_strides(out);
    work_.broadcast = !from.flat || !to.flat;
    const int64_t width = work_.grouping.width, item = item_size(x.dtype);
    const int threads =
        threads_for(1.0 * work_.grouping.rows * width * item, kBytesPerThread, call.threads);
    if (work_.broadcast) {
      loop.sources[kAddBias].tensor = 1;
      loop.planes.append({x.shape[0], {{from.group, work_.bias.group, to.group}}});
      loop.planes.append({x.shape[1], {{from.row, 0, to.row}}});
      loop.planes.append({width, {{from.column, work_.bias.column, to.column}}});
      split_elementwise(loop, x.dtype, 2, 1, threads, call.cache_bytes);
    } else {
      const Axis rows{work_.grouping.rows, {{from.row, width * item, to.row}}};
      const Axis columns{width, {{from.column, item, to.column}}};
      loop.tiling =
          choose_tiling({x.dtype, 2, 1, rows, columns, 1, false}, threads, call.cache_bytes);
      work_.bias_tiles = reserve_scratch({loop.tiling.threads, loop.tiling.tile_bytes});
    }
    loop.scratch = reserve_scratch({loop.tiling.threads, loop.tiling.thread_bytes});
  }

  std::string describe() const override {
    if (empty_) return "";
    return (work_.broadcast ? "broadcast_bias " : "bias_blocks ") + paths_of(work_.loop.tiling);
  }
};

class SumPlan final : public GroupedPlan<GroupedSumWork> {
 public:
  explicit SumPlan(const Call& call) : GroupedPlan(call, 1) {
    if (empty_) return;
    work_.grad = row_strides(call.inputs[0]);
    work_.out = {call.outputs[0].strides[0], call.outputs[0].strides[1]};
    work_.interleave = longest_group() > kRunLength
                           ? power_of_two_from(ceil_div(kInterleavedValues, work_.grouping.width))
                           : 1;
    exchanged_ = groups_make_better_columns();
    if (exchanged_) exchange_groups_and_columns();
    const Grouping& grouping = work_.grouping;
    // More than the cache holds is always worth a thread.
    const double grain = std::min<double>(kBytesPerThread, call.cache_bytes);
    work_.threads = threads_for(1.0 * positions() * grouping.width * item(), grain, call.threads);
    work_.packed = !readable_in_place();
    work_.packed ? choose_tiles() : choose_panels(call.streams);
    choose_chunks();
    reserve_sums();
  }

  std::string describe() const override {
    if (empty_) return "";
    const Grouping& grouping = work_.grouping;
    const bool may_be_short = grouping.indexed || grouping.group_rows <= work_.short_rows;
    const bool dense_out = work_.out.column == item() || work_.panel_columns == 1;
    const bool may_be_long = !dense_out || longest_group() > work_.short_rows;
    const int64_t most_terms = std::min(longest_group(), work_.chunk_rows) / work_.interleave;
    const Reading reading = most_terms > kFewRunsTerms ? work_.reading : work_.few_runs_reading;
    return names_of_taken({{"short_groups", may_be_short && dense_out},
                           {"row_by_row", may_be_long && reading == Reading::kRowByRow},
                           {"rows_abreast", may_be_long && reading == Reading::kRowsAbreast},
                           {"runs_in_turn", may_be_long && reading == Reading::kRunsInTurn},
                           {"whole_runs", may_be_long && reading == Reading::kWholeRuns},
                           {"packed_rows", work_.packed},
                           {"interleaved", work_.interleave > 1},
                           {"groups_as_columns", exchanged_},
                           {"chunks", work_.chunk_slots > 0}});
  }

 private:
  int64_t item() const { return item_size(work_.grouping.dtype); }
  int64_t compute_item() const { return item_size(compute_dtype(work_.grouping.dtype)); }
  int64_t panels() const { return ceil_div(work_.grouping.width, work_.panel_columns); }
  int64_t positions() const { return work_.grouping.rows + work_.grouping.groups; }
  int64_t least_chunk_rows() const { return kLeastChunkRuns * kRunLength * work_.interleave; }
  int64_t longest_group() const {
    return work_.grouping.indexed ? work_.grouping.rows : work_.grouping.group_rows;
  }

  // A (G, C, H) tensor sums the same way as (H, C, G), once the interleave is fixed.
  bool groups_make_better_columns() const {
    const Grouping& grouping = work_.grouping;
    const RowStrides& grad = work_.grad;
    const int64_t step = magnitude(grad.group);
    if (grouping.indexed || step == 0 || grouping.groups * item() < kLineBytes / 2) return false;
    if (step >= magnitude(grad.row)) return false;
    return step < magnitude(grad.column) || grouping.width * item() < kLineBytes / 2;
  }

  void exchange_groups_and_columns() {
    Grouping& grouping = work_.grouping;
    std::swap(grouping.groups, grouping.width);
    grouping.rows = grouping.groups * grouping.group_rows;
    std::swap(work_.grad.group, work_.grad.column);
    work_.grad.flat = false;
    std::swap(work_.out.group, work_.out.column);
  }

  bool readable_in_place() const {
    const int64_t width = work_.grouping.width;
    if (width > 1 && work_.grad.column != item()) return false;
    return work_.interleave == 1 || (work_.grad.row == width * item() &&
                                     width <= kPanelBytes / compute_item() / work_.interleave);
  }

  void choose_panels(Streams streams) {
    const int64_t width = work_.grouping.width;
    int64_t limit = kPanelBytes / compute_item();
    if (work_.threads > 1 && work_.interleave == 1) {
      const int64_t windows = ceil_div(positions(), least_chunk_rows());
      const int64_t wanted = ceil_div(work_.threads * kLeastTasksPerThread, windows);
      limit = std::clamp(round_up(ceil_div(width, wanted), kLineBytes), kLongRowBytes / 2 / item(),
                         limit);
    }
    work_.panel_columns = even_pieces(width, limit);
    const int64_t stride = work_.interleave * work_.grad.row;
    const int64_t bytes = work_.interleave * work_.panel_columns * item();
    const bool long_rows = bytes >= kLongRowBytes || panels() > 1, end_to_end = stride == bytes;
    work_.few_runs_reading = stride == 0 ? Reading::kWholeRuns
                             : long_rows ? Reading::kRowsAbreast
                                         : Reading::kRunsInTurn;
    work_.reading =
        end_to_end && bytes < kStreamBytes ? Reading::kRunsInTurn : work_.few_runs_reading;
    work_.prefetch_bytes = long_rows ? std::min(kPrefetchBytes, bytes - kLineBytes)
                                     : ceil_div(kPrefetchBytes, bytes) * stride;
    if (end_to_end && streams != Streams::kDistant) {
      work_.reading = work_.few_runs_reading =
          streams == Streams::kOne ? Reading::kRowByRow : Reading::kRowsAbreast;
      work_.prefetch_bytes = kInOrderPrefetchBytes;
    }
    work_.short_rows = std::clamp<int64_t>(kLongRowBytes / (work_.panel_columns * item()),
                                           2 * kSumStreams, kRunLength);
  }

  void choose_tiles() {
    const RowStrides& grad = work_.grad;
    const bool transposed = grad.row != 0 && magnitude(grad.row) < magnitude(grad.column);
    // Interleaved rows need a taller tile.
    const bool tall =
        transposed || (work_.interleave > 1 && work_.grouping.width >= kInterleavedValues);
    work_.panel_columns =
        even_pieces(work_.grouping.width, (tall ? kLineBytes : kTileRowBytes) / item());
    const int64_t row_bytes = work_.panel_columns * item();
    work_.tile_pitch = work_.interleave > 1 ? row_bytes : spread_pitch(row_bytes);
    work_.tile_rows = round_up(kTileBytes / work_.tile_pitch, kRunLength * work_.interleave);
    work_.reading = work_.few_runs_reading = Reading::kWholeRuns;
    work_.short_rows = kRunLength;
  }

  void choose_chunks() {
    const int64_t windows =
        work_.threads > 1 ? ceil_div(work_.threads * kTasksPerThread, panels()) : 1;
    work_.chunk_rows = std::max(power_of_two_from(positions() / windows + 1), least_chunk_rows());
  }

  void reserve_sums() {
    const Grouping& grouping = work_.grouping;
    const int64_t panel_bytes = work_.panel_columns * compute_item();
    // The extra line lets a vector run over the end.
    work_.sums_bytes = round_up(work_.interleave * panel_bytes, kLineBytes) + kLineBytes;
    const int64_t longest = longest_group();
    work_.chunk_slots = longest > work_.chunk_rows ? grouping.rows / (work_.chunk_rows / 2) : 0;
    work_.chunk_sums = reserve_scratch({panels(), work_.chunk_slots, work_.sums_bytes});
    work_.joining_threads = threads_for(0.5 * panels() * work_.chunk_slots * work_.sums_bytes,
                                        4 * kBytesPerThread, work_.threads);

    work_.tile_bytes = round_up(work_.tile_rows * work_.tile_pitch, kLineBytes);
    work_.tiles = reserve_scratch({work_.threads, work_.tile_bytes});
    const int64_t runs = ceil_div(std::min(longest, work_.chunk_rows), kRunLength);
    work_.stack_bytes = (kSumStreams + pairwise_depth(runs)) * work_.sums_bytes;
    work_.stacks = reserve_scratch({work_.threads, work_.stack_bytes});
  }

  bool exchanged_ = false;
};

}  // namespace

std::unique_ptr<Plan> plan_grouped_add(const Call& call) { return std::make_unique<AddPlan>(call); }
std::unique_ptr<Plan> plan_grouped_sum(const Call& call) { return std::make_unique<SumPlan>(call); }

}  // namespace gradkit
