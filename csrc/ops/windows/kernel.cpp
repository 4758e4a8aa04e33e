// unfold_grad sums a tile of outputs in the cache, one run of terms at a time, and writes it once.
// work.h has the order of summation.
#include "ops/windows/any_strides.h"
#include "ops/windows/coming_terms.h"
#include "ops/windows/long_windows.h"
#include "ops/windows/output.h"
#include "ops/windows/short_windows.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA::windows {
namespace {

Terms all_terms(const Work& work) { return {{0, work.windows}, {0, work.size}}; }

Tile tile_at(const Work& work, const Launch& launch, int64_t index, std::byte* scratch) {
  Tile tile;
  for (int i = kTileRank - 1; i >= 0; --i) {
    const TileAxis& axis = work.axes[work.walk[i]];
    int64_t begin = -axis.lead;
    if (axis.tiles > 1) {
      begin += index % axis.tiles * axis.extent;
      index /= axis.tiles;
    }
    tile.ranges[work.walk[i]] = Range{begin, axis.extent}.within({0, axis.size});
  }
  const Offsets batch = work.batch.offsets_at(index);
  const auto offset = [&](int operand) {
    return batch[operand] + tile.ranges[kInner].first * work.axes[kInner].strides[operand] +
           tile.ranges[kOuter].first * work.axes[kOuter].strides[operand];
  };
  tile.grad = offset(kGrad);
  tile.out = launch.outputs[0] + offset(kOut);
  tile.grad_out = launch.inputs[0];
  tile.sums = scratch;
  return tile;
}

template <class S>
void sum_run(const Work& work, const Tile& tile, const Terms& terms, PrefetchQueue& ahead) {
  if (work.path == Path::kAnyStrides) return sum_any_strides<S>(work, tile, terms, ahead);
  if (work.path == Path::kDirectWindows) return LongWindows<S, true>::sum(work, tile, terms, ahead);
  // A run of whole windows may be long where the others are short, but only short ones can weave.
  if (work.path == Path::kWovenWindows ||
      (work.path == Path::kShortWindows && terms.elements.count < kLongWindow)) {
    return ShortWindows<S>(work, tile, terms, ahead).sum();
  }
  LongWindows<S, false>::sum(work, tile, terms, ahead);
}

// sum_run for the call's dtype. Little else depends on that.
using SumRun = void(const Work&, const Tile&, const Terms&, PrefetchQueue&);

// The runs of a tile's terms. Up to position `size`, every output's first term is in window 0, so a
// run is a range of windows. From there on the first term is in the last step of its window, so a
// run is a range of elements.
class Runs {
 public:
  Runs(const Work& work, Range positions)
      : work_(work), positions_(positions), from_first_window_(positions.end() <= work.size) {}

  int64_t count() const {
    const int64_t most_terms = from_first_window_
                                   ? ceil_div(positions_.end(), work_.step)
                                   : work_.windows - (positions_.first - work_.size) / work_.step;
    return greater<int64_t>(1, ceil_div(lesser(most_terms, work_.terms), kRunLength));
  }

  Terms operator[](int64_t run) const {
    const Terms all = all_terms(work_);
    if (from_first_window_) {
      return {all.windows.within(Range{0, kRunLength}.shifted(run * kRunLength)), all.elements};
    }
    const int64_t width = kRunLength * work_.step;
    return {all.windows,
            all.elements.within(Range{-width, width}.shifted(work_.size - run * width))};
  }

 private:
  const Work& work_;
  const Range positions_;
  const bool from_first_window_;
};

// Gives up, leaving the sums unfinished, if the call is interrupted.
template <class T>
void sum_runs(SumRun sum, const Work& work, const Tile& tile, PrefetchQueue& ahead,
              const Worker& worker) {
  const Runs runs(work, tile.positions(work));
  const int64_t count = runs.count(), vectors = work.tile_bytes / kVectorBytes;
  auto* sums = reinterpret_cast<Vec<T>*>(tile.sums);
  for (int64_t run = 0; run < count; ++run) {
    if (run % kRunsPerPoll == kRunsPerPoll - 1 && worker.should_stop()) return;
    if (work.fetch == Fetch::kByRun) queue_run(ahead, work, tile, runs[run + kRunsAhead]);
    sum(work, tile, runs[run], ahead);
    for (int64_t i = 0; i < vectors; ++i) {
      Vec<T> part[] = {sums[i]};
      add_pairwise(part, run, run == count - 1, sums + vectors + i, vectors);
      sums[i] = part[0];
    }
  }
}

void run_tiles(SumRun sum, const Work& work, const Launch& launch, Range indices,
               const Worker& worker) {
  std::byte* scratch = launch.scratch + worker.index() * work.thread_bytes;
  PrefetchQueue ahead;
  Tile tiles[2] = {tile_at(work, launch, indices.first, scratch)};
  for (int64_t index = indices.first, now = 0; index < indices.end(); ++index, now ^= 1) {
    const Tile& tile = tiles[now];
    Tile& next = tiles[now ^ 1];
    const bool last = index + 1 == indices.end();
    if (!last) next = tile_at(work, launch, index + 1, scratch);
    ahead.clear();
    if (work.fetch == Fetch::kByTile && !last) queue_tile(ahead, work, tile, next);
    if (work.terms <= kRunLength) {
      sum(work, tile, all_terms(work), ahead);
    } else if (work.dtype == DType::kFloat64) {
      sum_runs<double>(sum, work, tile, ahead, worker);
    } else {
      sum_runs<float>(sum, work, tile, ahead, worker);
    }
    if (work.path != Path::kDirectWindows) TileWriter(work, tile, ahead).write();
  }
  if (work.streaming) finish_streaming();
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA::windows

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const windows::Work& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  using namespace GRADKIT_ISA::windows;
  SumRun* sum;
  with_storage(work.dtype, [&]<class S>(S) { sum = sum_run<S>; });
  const Pieces tasks{work.tiles, work.task_tiles};
  parallel_for(work.threads, tasks.pieces(), launch.interrupt,
               [&](int64_t task, const Worker& worker) {
                 run_tiles(sum, work, launch, tasks[task], worker);
               });
}
