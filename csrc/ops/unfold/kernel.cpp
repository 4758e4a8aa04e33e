// unfold_grad sums a tile of outputs in the cache, one run of terms at a time, and writes it once.
#include "ops/unfold/along_windows.h"
#include "ops/unfold/any_strides.h"
#include "ops/unfold/output.h"
#include "simd/pairwise.h"

namespace gradkit::GRADKIT_ISA {
namespace {

Tile tile_at(const Work& work, const Launch& launch, int64_t index, std::byte* scratch) {
  Tile tile;
  for (int i = kTileRank - 1; i >= 0; --i) {
    const TileAxis& axis = work.axes[work.order[i]];
    int64_t begin = -axis.lead;
    if (axis.tiles > 1) {
      begin += index % axis.tiles * axis.extent;
      index /= axis.tiles;
    }
    tile.ranges[work.order[i]] = Range{begin, begin + axis.extent}.within({0, axis.size});
  }
  const Offsets batch = work.batch.offsets_at(index);
  const auto offset = [&](int operand) {
    return batch[operand] + tile.ranges[kInner].begin * work.axes[kInner].strides[operand] +
           tile.ranges[kOuter].begin * work.axes[kOuter].strides[operand];
  };
  tile.grad = launch.inputs[0] + offset(kGrad);
  tile.out = launch.outputs[0] + offset(kOut);
  tile.grad_bytes = launch.inputs[0] + work.first_byte;
  tile.sums = scratch;
  return tile;
}

template <class S>
void sum_run(const Work& work, const Tile& tile, const Terms& terms) {
  if (work.path == Path::kAlongWindows) return AlongWindows<S>(work, tile, terms).sum();
  sum_any_strides<S>(work, tile, terms);
}

// Gives up, leaving the sums unfinished, if the call is interrupted.
template <class S>
void sum_tile(const Work& work, const Tile& tile, const Worker& worker) {
  const Terms all{{0, work.windows}, {0, work.size}};
  if (work.terms <= kRunLength) return sum_run<S>(work, tile, all);

  // Up to position `size`, every output's first term is in window 0, so a run is a range of
  // windows. From there on the first term is in a window's last step, so it is a range of elements.
  const Range hops = tile.ranges[kHop], phases = tile.ranges[kPhase];
  const int64_t first = hops.begin * work.step + phases.begin;
  const int64_t last = (hops.end - 1) * work.step + phases.end - 1;
  const bool from_first_window = last < work.size;
  const int64_t most_terms =
      from_first_window ? last / work.step + 1 : work.windows - (first - work.size) / work.step;
  const int64_t runs = greater<int64_t>(1, ceil_div(lesser(most_terms, work.terms), kRunLength));
  const int64_t run_elements = kRunLength * work.step;

  auto* sums = reinterpret_cast<Vec<Compute<S>>*>(tile.sums);
  const int64_t vectors = work.tile_bytes / kVectorBytes;
  for (int64_t run = 0; run < runs && !worker.should_stop(); ++run) {
    Terms terms = all;
    if (from_first_window) {
      terms.windows = all.windows.within(Range{0, kRunLength}.shifted(run * kRunLength));
    } else {
      terms.elements =
          all.elements.within(Range{-run_elements, 0}.shifted(work.size - run * run_elements));
    }
    sum_run<S>(work, tile, terms);
    for (int64_t i = 0; i < vectors; ++i) {
      Vec<Compute<S>> part[] = {sums[i]};
      add_pairwise(part, run, run == runs - 1, sums + vectors + i, vectors);
      sums[i] = part[0];
    }
  }
}

}  // namespace
}  // namespace gradkit::GRADKIT_ISA

template <>
void gradkit::run_kernel<gradkit::GRADKIT_ISA::kIsa>(const unfold::Work& work,
                                                     const Launch& launch) {
  using namespace GRADKIT_ISA;
  const auto run_task = [&](int64_t task, const Worker& worker) {
    std::byte* scratch = launch.scratch + worker.index() * work.thread_bytes;
    const int64_t end = lesser(work.tiles, (task + 1) * work.task_tiles);
    for (int64_t index = task * work.task_tiles; index < end; ++index) {
      const Tile tile = tile_at(work, launch, index, scratch);
      with_storage(work.dtype, [&]<class S>(S) { sum_tile<S>(work, tile, worker); });
      write_tile(work, tile);
    }
  };
  parallel_for(work.threads, ceil_div(work.tiles, work.task_tiles), launch.interrupt, run_task);
}
