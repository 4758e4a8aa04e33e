// Picks the path for a call of unfold_grad, and shares its tiles among threads.
#include "ops/windows/plan.h"

#include <algorithm>

#include "core/summation.h"
#include "ops/windows/folding.h"
#include "ops/windows/tiling.h"

namespace gradkit::windows {
namespace {

// Values read and written. Waking a thread costs about as much as the first. A task starts with
// nothing prefetched, which the second makes up for.
constexpr double kThreadValues = 65536;
constexpr double kTaskValues = 1 << 20;
constexpr int64_t kLeastTasksPerThread = 4;
// Smaller tiles are mostly overhead, even where they would give more threads something to do.
constexpr int64_t kLeastTileOutputs = 64;

// Bytes read and written, over Call::cache_bytes. Below the first, a call is likely to find its
// terms in the cache. Above the second, its result would not stay there for the caller.
constexpr double kLookaheadCaches = 0.25;
constexpr double kStreamingCaches = 2;
// What a core reads while it waits for memory, several times over.
constexpr int64_t kPrefetchBytes = 4096;
// Half of a small L2 cache.
constexpr int64_t kMostPrefetchedBytes = 262144;

// An expanded grad_out that spans less is mostly ends, which short windows read value by value.
constexpr int64_t kLeastExpandedBytes = 4096;

Path choose_path(const Work& work, int64_t all_terms) {
  const int64_t item = item_size(work.dtype);
  const Offsets& element = work.axes[kPhase].strides;
  if (all_terms == 0 || element[kGrad] != item) return Path::kAnyStrides;
  const int64_t run_elements = work.terms > kRunLength ? kRunLength * work.step : work.size;
  // Windows that are far apart also have few ends to mask.
  if (run_elements + 2 * work.step < kLongWindow) {
    const int64_t readable = work.end_readable - work.first_readable;
    const bool has_room = readable >= kLeastExpandedBytes || readable / item == all_terms;
    return has_room ? Path::kShortWindows : Path::kAnyStrides;
  }
  const bool direct =
      element[kOut] == item && work.axes[kInner].size == 1 && work.terms <= kRunLength;
  return direct ? Path::kLongWindowsDirect : Path::kLongWindows;
}

// Far enough along one window if the windows are read one at a time; else past the open ones.
int64_t direct_prefetch_bytes(const Work& work) {
  const int64_t window_bytes = work.size * item_size(work.dtype);
  if (work.windows == 1 || (work.terms == 1 && window_bytes > kPrefetchBytes)) {
    return kPrefetchBytes;
  }
  if (work.terms > kMostPrefetchedBytes / window_bytes) return 0;
  const int64_t windows = work.terms - 1 + ceil_div(kPrefetchBytes, window_bytes);
  return std::min(windows, work.windows) * work.axes[kHop].strides[kGrad];
}

Fetch choose_fetch(const Work& work) {
  int64_t tile_bytes = item_size(work.dtype);
  for (const TileAxis& axis : work.axes) tile_bytes *= axis.extent;
  const bool too_many = work.terms > std::max(kRunLength, kMostPrefetchedBytes / tile_bytes);
  return too_many ? Fetch::kByRun : Fetch::kByTile;
}

class GradientPlan final : public Plan {
 public:
  GradientPlan(const Call& call, int axis, int64_t size, int64_t step) {
    const int64_t outputs = element_count(call.outputs[0].shape);
    if (outputs == 0) return;
    fold_call(work_, call, axis, size, step);
    const int64_t all_terms = element_count(call.inputs[0].shape);
    work_.path = choose_path(work_, all_terms);

    const double values = static_cast<double>(outputs + all_terms);
    work_.threads = threads_for(values, kThreadValues, call.threads);
    const int64_t least_tasks = work_.threads > 1 ? work_.threads * kLeastTasksPerThread : 1;
    const int64_t sums = cut_into_tiles(work_, std::max(outputs / least_tasks, kLeastTileOutputs));
    const int64_t tasks =
        round_up(std::max(least_tasks, static_cast<int64_t>(values / kTaskValues)), work_.threads);
    work_.task_tiles = ceil_div(work_.tiles, tasks);

    const ByteSpan grad = byte_span(call.inputs[0]);
    const double item = static_cast<double>(item_size(work_.dtype));
    const double bytes = std::min(values * item, static_cast<double>(grad.last - grad.first) +
                                                     static_cast<double>(outputs) * item);
    const double caches = bytes / static_cast<double>(call.cache_bytes);
    work_.streams = caches > kStreamingCaches;
    if (caches > kLookaheadCaches) work_.fetch = choose_fetch(work_);
    if (work_.path == Path::kLongWindowsDirect) {
      work_.prefetch_bytes = direct_prefetch_bytes(work_);
      return;
    }
    // The last vector may reach past the tile.
    work_.tile_bytes =
        round_up(sums * item_size(compute_dtype(work_.dtype)), kLineBytes) + kLineBytes;
    const int levels = std::max(1, pairwise_depth(ceil_div(work_.terms, kRunLength)));
    work_.thread_bytes = (1 + levels) * work_.tile_bytes;
    reserve_scratch({work_.threads, work_.thread_bytes});
  }

 private:
  void execute(const Launch& launch) const override {
    if (work_.tiles > 0) dispatch(work_, launch);
  }

  Work work_;
};

}  // namespace

std::unique_ptr<Plan> plan_gradient(const Call& call, int axis, int64_t size, int64_t step) {
  return std::make_unique<GradientPlan>(call, axis, size, step);
}

}  // namespace gradkit::windows
