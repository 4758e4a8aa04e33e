#include "ops/grouped_bias/plans.h"

#include <algorithm>

#include "core/summation.h"
#include "ops/grouped_bias/group_index.h"
#include "ops/grouped_bias/work.h"

namespace gradkit {
namespace {

// Narrow rows are summed side by side until they make this many values: four of the widest
// vectors. It is part of the order of summation, so changing it changes results.
constexpr int64_t kInterleavedValues = 64;
// A thread must save more than the few microseconds that it takes to start.
constexpr double kBytesPerThread = 256 << 10;
// Enough that the last task to finish keeps the other threads waiting for little of the call.
constexpr int64_t kTasksPerThread = 32;
// Each chunk has two slots of compute-type sums, which at this length are at most 1/16 of it.
constexpr int64_t kLeastChunkRuns = 2;
// A panel's running sums take half of a 32 KiB L1 cache.
constexpr int64_t kPanelBytes = 16 << 10;
constexpr int64_t kTileValues = 8192;

RowStrides row_strides(const TensorMeta& rows) {
  if (rows.rank() == 2) return {true, 0, rows.strides[0], rows.strides[1]};
  const int64_t group = rows.strides[0], row = rows.shape[1] == 1 ? group : rows.strides[1];
  return {rows.shape[0] == 1 || group == rows.shape[1] * row, group, row, rows.strides[2]};
}

// The width of even panels of at most `limit` columns, in whole lines if there are several.
int64_t even_panels(int64_t width, int64_t limit) {
  if (width <= limit) return width;
  return std::min(limit, round_up(ceil_div(width, ceil_div(width, limit)), kLineBytes));
}

// Checks the group index, if there is one, before each run of the kernel.
template <class Work>
class GroupedPlan : public Plan {
 protected:
  GroupedPlan(const Call& call, int index_input) : index_input_(index_input) {
    const TensorMeta &rows = call.inputs[0], &group_idx = call.inputs[index_input];
    const Dims& shape = rows.shape;
    if (group_idx.present()) {
      index_ = describe_group_index(group_idx, rows, call.integers[kGroupedCounts] != 0,
                                    call.integers[kGroupedPadded] != 0);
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
    const Grouping& grouping = work_.grouping;
    work_.x = row_strides(call.inputs[0]);
    work_.bias = {call.inputs[1].strides[0], call.inputs[1].strides[1]};
    work_.out = row_strides(call.outputs[0]);
    work_.task_columns = even_panels(grouping.width, 1024);
    work_.task_rows = 65536 / work_.task_columns;
    work_.threads = threads_for(1.0 * grouping.rows * grouping.width, 65536, call.threads);
  }
};

class SumPlan final : public GroupedPlan<GroupedSumWork> {
 public:
  explicit SumPlan(const Call& call) : GroupedPlan(call, 1) {
    if (empty_) return;
    work_.grad = row_strides(call.inputs[0]);
    work_.out = {call.outputs[0].strides[0], call.outputs[0].strides[1]};
    work_.interleave = power_of_two_from(ceil_div(kInterleavedValues, work_.grouping.width));
    choose_panels();
    choose_chunks(call.threads);
    reserve_sums();
  }

 private:
  int64_t item() const { return item_size(work_.grouping.dtype); }
  int64_t compute_item() const { return item_size(compute_dtype(work_.grouping.dtype)); }
  int64_t panels() const { return ceil_div(work_.grouping.width, work_.panel_columns); }

  void choose_panels() {
    const int64_t width = work_.grouping.width;
    const RowStrides& grad = work_.grad;
    const bool dense_rows = width == 1 || grad.column == item();
    work_.pass_rows = kRunLength;
    if (dense_rows && (work_.interleave == 1 || grad.row == width * item())) {
      work_.panel_columns = even_panels(width, kPanelBytes / compute_item());
      work_.pass_rows = 8;
      return;
    }
    const bool transposed = grad.row != 0 && magnitude(grad.row) < magnitude(grad.column);
    work_.panel_columns = even_panels(width, transposed ? 32 : 128);
    work_.tile_rows = round_up(kTileValues / work_.panel_columns, kRunLength * work_.interleave);
  }

  void choose_chunks(int available_threads) {
    const Grouping& grouping = work_.grouping;
    const int64_t positions = grouping.rows + grouping.groups;
    work_.threads =
        threads_for(1.0 * positions * grouping.width * item(), kBytesPerThread, available_threads);
    const int64_t windows =
        work_.threads > 1 ? ceil_div(work_.threads * kTasksPerThread, panels()) : 1;
    work_.chunk_rows = std::max(power_of_two_from(positions / windows + 1),
                                kLeastChunkRuns * kRunLength * work_.interleave);
  }

  void reserve_sums() {
    const Grouping& grouping = work_.grouping;
    const int64_t panel_bytes = work_.panel_columns * compute_item();
    // The extra line lets a vector run over the end.
    work_.sums_bytes = round_up(work_.interleave * panel_bytes, kLineBytes) + kLineBytes;
    const int64_t longest = grouping.indexed ? grouping.rows : grouping.group_rows;
    work_.chunk_slots = longest > work_.chunk_rows ? grouping.rows / (work_.chunk_rows / 2) : 0;
    work_.chunk_sums = reserve_scratch({panels(), work_.chunk_slots, work_.sums_bytes});
    work_.joining_threads = threads_for(0.5 * panels() * work_.chunk_slots * work_.sums_bytes,
                                        4 * kBytesPerThread, work_.threads);

    work_.tile_bytes = round_up(work_.tile_rows * panel_bytes, kLineBytes);
    work_.tiles = reserve_scratch({work_.threads, work_.tile_bytes});
    const int64_t runs = ceil_div(std::min(longest, work_.chunk_rows), kRunLength);
    work_.stack_bytes = (1 + pairwise_depth(runs)) * work_.sums_bytes;
    work_.stacks = reserve_scratch({work_.threads, work_.stack_bytes});
  }
};

}  // namespace

std::unique_ptr<Plan> plan_grouped_add(const Call& call) { return std::make_unique<AddPlan>(call); }
std::unique_ptr<Plan> plan_grouped_sum(const Call& call) { return std::make_unique<SumPlan>(call); }

}  // namespace gradkit
