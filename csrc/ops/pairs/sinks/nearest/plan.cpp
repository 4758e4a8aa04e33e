#include "ops/pairs/sinks/nearest/plan.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "ops/pairs/paths.h"

namespace gradkit::pairs {
namespace {

bool is_chamfer(const Call& call) { return call.outputs[kMeanOutput].present(); }

// A nest over `shape` that steps through each of these tensors, which have its dimensions first.
Nest nest_over(const Dims& shape, std::initializer_list<const TensorMeta*> tensors) {
  Nest nest;
  for (int dim = 0; dim < shape.size(); ++dim) {
    Axis axis{shape[dim], {}};
    for (int i = 0; const TensorMeta* tensor : tensors) axis.strides[i++] = tensor->strides[dim];
    nest.append(axis);
  }
  return nest;
}

// Checks one cloud's lengths, and copies them to the scratch.
class LengthsReader {
 public:
  LengthsReader(const TensorMeta& lengths, const TensorMeta& points)
      : lengths_(lengths),
        points_name_(points.name),
        most_(points.shape.from_end(2)),
        nest_(nest_over(lengths.shape, {&lengths})) {}

  void read(const std::byte* data, int64_t* counts) const {
    for (int64_t batch = 0; batch < nest_.count(); ++batch) {
      const int64_t length = read_index(data + nest_.offsets_at(batch)[0], lengths_.dtype);
      if (length < 0 || length > most_) {
        refuse(Reason::kValue, lengths_.name, " holds ", length, " for batch ", batch,
               "; expected a count from 0 to ", most_, ", the number of points of ", points_name_);
      }
      counts[batch] = length;
    }
  }

 private:
  TensorMeta lengths_;
  const char* points_name_;
  int64_t most_;
  Nest nest_;
};

class SearchPlan final : public WalkPlan {
 public:
  SearchPlan(const Call& call, const NearestWork& folded, std::initializer_list<SearchPath> paths) {
    const int64_t batches = folded.sides[kRows].batches.count();
    for (int input : {0, 1}) {
      const TensorMeta& lengths = call.inputs[kLengthsInputs + input];
      if (!lengths.present()) continue;
      readers_[input].emplace(lengths, call.inputs[input]);
      lengths_.offsets[input] = reserve_scratch({batches, sizeof(int64_t)});
    }
    searches_.reserve(paths.size());
    for (const SearchPath& path : paths) {
      if (element_count(call.outputs[kDistancesOutput].shape) > 0)
        plan_search(searches_.emplace_back(folded), path, call.cache_bytes);
    }
    if (!is_chamfer(call)) return;
    const TensorMeta &distances = call.outputs[kDistancesOutput], &mean = call.outputs[kMeanOutput];
    mean_.emplace(
        MeanWork{nest_over(mean.shape, {&distances, &mean}),
                 {call.inputs[0].shape.from_end(2), call.inputs[1].shape.from_end(2)},
                 distances.strides.from_end(1),
                 mean.dtype,
                 lengths_,
                 threads_for(element_count(distances.shape), kThreadGrain, call.threads)});
  }

  std::string describe() const override {
    if (searches_.empty()) return "";
    const NearestWork& work = searches_[0];
    return paths_of(work) + " " +
           names_of_taken({{"screened", work.screens},
                           {"boxes", work.uses_boxes},
                           {"both_ways", work.shares_lists[kColumns]},
                           {"split_columns", work.shares_lists[kRows]},
                           {"heap", work.k > kMostSortedSlots}});
  }

 private:
  void plan_search(NearestWork& work, const SearchPath& path, int64_t cache_bytes) {
    auto& [rows, columns] = work.sides;
    if (path.queries == 1) {
      std::swap(rows, columns);
      std::swap(work.result_starts[kRows], work.result_starts[kColumns]);
    }
    if (!path.both_ways) columns.output = kNotWanted;
    work.lengths = lengths_;
    work.metric = path.metric;
    work.screens = path.screens;
    work.uses_boxes = path.uses_boxes;
    choose_tiles(work);
    if (work.screens) cut_into_tiles(rows, round_up(rows.tiles.size, kScreenedRowsMultiple));
    choose_tasks(work, cache_bytes);
    reserve_tiles(work);
    work.shares_lists[kRows] = columns.tasks.pieces() > 1;
    work.shares_lists[kColumns] = path.both_ways;
    for (int side : kSides) {
      if (work.sides[side].output != kNotWanted) reserve_lists(work, side);
    }
    if (work.screens) reserve_screen(work);
    if (work.uses_boxes) reserve_boxes(work);
  }

  // A task packs all its columns, and each part of the columns fills a list of its own. So rows are
  // split while they stay many, then columns while they stay many, and then rows again.
  static void choose_tasks(NearestWork& work, int64_t cache_bytes) {
    PointSet &rows = work.sides[kRows], &columns = work.sides[kColumns];
    const bool both_ways = columns.output != kNotWanted;
    const auto points = [](const PointSet& side) { return side.tasks.size * side.tiles.size; };
    const auto split = [&](PointSet& side, int64_t least_points, int64_t per_thread) {
      const double wanted = work.threads > 1 ? 1.0 * per_thread * work.threads : 1;
      while (side.tasks.size > 1 && points(side) / 2 >= least_points &&
             1.0 * rows.batches.count() * rows.tasks.pieces() * columns.tasks.pieces() < wanted) {
        side.tasks.size /= 2;
      }
    };
    // Both ways, each task of rows costs a list for every column.
    if (both_ways) return split(rows, 1, kTasksPerThreadForBoth);
    while (rows.tasks.size > 1 && points(rows) > kTaskSlots / work.k) rows.tasks.size /= 2;
    if (work.uses_boxes) {
      // A task that gives up on the tree has wasted some steps, and then packs like any other.
      split(rows, kLeastTaskQueries, kTasksPerThread);
      return split(rows, 1, 1);
    }
    split(rows, kLeastTaskQueries, kTasksPerThreadForBoth);
    split(columns, std::min(kLeastPartColumns + kPartColumnsPerSlot * work.k, cache_bytes),
          kTasksPerThreadForBoth);
    split(rows, 1, kTasksPerThreadForBoth);
  }

  void reserve_lists(NearestWork& work, int side) {
    const PointSet &set = work.sides[side], &other = work.sides[1 - side];
    const auto reserve = [&](int64_t item) -> Buffer {
      if (work.shares_lists[side]) {
        return {reserve_scratch({set.batches.count(), std::max<int64_t>(other.tasks.pieces(), 1),
                                 set.points.count() + kBlock, work.k, item})};
      }
      const int64_t points = std::min(set.tasks.size * set.tiles.size, set.points.count());
      const int64_t bytes = round_up(points * work.k * item, kLineBytes);
      return {reserve_scratch({work.threads, bytes}), bytes};
    };
    work.lists[side] = {reserve(item_size(compute_dtype(work.dtype))), reserve(sizeof(int64_t))};
  }

  void reserve_screen(NearestWork& work) {
    const auto& [rows, columns] = work.sides;
    const int64_t width = std::min(work.panels.count, work.panels.size);
    work.centred[kRows] = reserve_per_thread(work, rows.tiles.size * kProductRowPitch);
    work.centred[kColumns] = reserve_per_thread(work, width * tile_pitch(columns.tiles.size));
    work.centre = reserve_per_thread(work, tile_pitch(width));
    for (int side : kSides) {
      for (Buffer* values : {&work.own_terms[side], &work.units[side]})
        *values = reserve_per_thread(work, tile_pitch(work.sides[side].tiles.size));
    }
    work.marked_rows = reserve_per_thread(work, rows.tiles.size);
  }

  void reserve_boxes(NearestWork& work) {
    const int64_t item = item_size(compute_dtype(work.dtype));
    const int64_t clouds = work.sides[kRows].batches.count();
    const int64_t leaves = ceil_div(work.sides[kColumns].points.count(), kLeafPoints);
    const int64_t nodes = leaves / (kBlock - 1) + kMostBoxLevels;
    const PointSet& rows = work.sides[kRows];
    const int64_t queries = std::min(rows.tasks.size * rows.tiles.size, rows.points.count());
    work.queries = reserve_per_thread(work, queries * (kBoxCoordinates + 1));
    work.found_queries = reserve_per_thread(work, queries);
    BoxLayout& boxes = work.boxes;
    boxes.nodes_offset = leaves * kLeafPoints * (kBoxCoordinates + 1) * item;
    boxes.flag_offset = boxes.nodes_offset + nodes * 2 * kBoxCoordinates * kBlock * item;
    boxes.cloud_bytes = boxes.flag_offset + kLineBytes;
    boxes.offset = reserve_scratch({clouds, boxes.cloud_bytes});
    while (work.threads > 1 &&
           clouds << boxes.shared_levels < kTasksPerThreadForBoth * work.threads)
      ++boxes.shared_levels;
  }

  void execute(const Launch& launch) const override {
    for (int input : {0, 1}) {
      if (!readers_[input]) continue;
      readers_[input]->read(launch.inputs[kLengthsInputs + input],
                            reinterpret_cast<int64_t*>(launch.scratch + lengths_.offsets[input]));
    }
    for (const NearestWork& search : searches_) dispatch(search, launch);
    if (mean_) dispatch(*mean_, launch);
  }

  std::optional<LengthsReader> readers_[2];
  Lengths lengths_;
  std::vector<NearestWork> searches_;
  std::optional<MeanWork> mean_;
};

}  // namespace

NearestWork fold_search(const Call& call) {
  const TensorMeta &distances = call.outputs[kDistancesOutput],
                   &indices = call.outputs[kIndicesOutput];
  const bool chamfer = is_chamfer(call);
  NearestWork work{{start_problem(call, call.inputs[0], distances.dtype), Metric::kDifferences}};
  work.excludes_self = call.attributes[kExcludeSelf];
  work.index_dtype = indices.dtype;
  const bool batches_differ = chamfer || work.excludes_self ||
                              call.inputs[kLengthsInputs].present() ||
                              call.inputs[kLengthsInputs + 1].present();
  // Chamfer's results have no dimension for the slots.
  const int batch_rank = distances.rank() - (chamfer ? 1 : 2);
  for (int side : kSides) {
    const TensorMeta& points = call.inputs[side];
    const bool has_results = chamfer || side == kRows;
    const auto axis = [&](int64_t size, int point_back, int result_dim) {
      Axis made{size, {}};
      made.strides[kPoint] = stride_at(&points, point_back);
      if (has_results && result_dim < distances.rank()) {
        made.strides[kDistance] = distances.strides[result_dim];
        made.strides[kIndex] = indices.strides[result_dim];
      }
      return made;
    };
    PointSet& set = work.sides[side];
    set.input = side;
    set.output = has_results ? 0 : kNotWanted;
    set.coordinate_strides = axis(0, 1, batch_rank + 1).strides;
    for (int dim = 0; dim < batch_rank; ++dim) {
      const int back = batch_rank - dim + 2;
      const Axis along = axis(distances.shape[dim], back, dim);
      if (batches_differ || size_at(call.inputs[1], back) != 1) {
        set.batches.append(along);
      } else if (side == kRows) {
        set.points.append(along);
      }
    }
    const Axis own = axis(size_at(points, 2), 2, batch_rank);
    set.points.append(own);
    if (chamfer && side == kColumns)
      work.result_starts[side] = own.strides.times(size_at(call.inputs[0], 2));
  }
  const auto& [rows, columns] = work.sides;
  const int64_t most_points = greater(columns.points.count(), chamfer ? rows.points.count() : 0);
  if (indices.dtype == DType::kInt32 && most_points > INT32_MAX) {
    refuse(Reason::kDType, indices.name, " has dtype int32; expected int64 for ", most_points,
           " points");
  }
  work.slots = chamfer ? 1 : call.attributes[kNeighbours];
  work.k = std::clamp<int64_t>(columns.points.count(), 1, work.slots);
  const double pairs = 1.0 * rows.batches.count() * rows.points.count() * columns.points.count();
  work.threads = threads_for_pairs(call, pairs + element_count(distances.shape), call.inputs[0],
                                   call.inputs[1]);
  return work;
}

std::unique_ptr<Plan> plan_searches(const Call& call, const NearestWork& folded,
                                    std::initializer_list<SearchPath> searches) {
  return std::make_unique<SearchPlan>(call, folded, searches);
}

}  // namespace gradkit::pairs
