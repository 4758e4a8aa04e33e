#include "ops/pairs/sinks/soft/plan.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace gradkit::pairs {
namespace {

// How many of an input's last dimensions are not the batch's.
int own_dims(int input, Soft kind) {
  if (input == kEpsInput) return 0;
  return input < kWeightsInput || kind == Soft::kKernelSum ? 2 : 1;
}

Nest batches_of(const TensorMeta& tensor, int own, const Dims& batch) {
  Nest nest;
  for (int dim = 0; dim < batch.size(); ++dim)
    nest.append({batch[dim], {{stride_at(&tensor, batch.size() - dim + own)}}});
  return nest;
}

void lay_out(PointArray& array, const TensorMeta& tensor, int own, const Dims& batch) {
  array.dtype = tensor.dtype;
  array.batches = batches_of(tensor, own, batch);
  array.point_stride = own > 0 ? stride_at(&tensor, own) : 0;
  array.value_stride = own > 1 ? stride_at(&tensor, 1) : 0;
}

template <class Work>
class SoftPlan : public WalkPlan {
 public:
  SoftPlan(const Call& call, Soft kind, const Problem& problem, Metric metric)
      : batch_(soft_batch(call, kind)), eps_(call.inputs[kEpsInput]) {
    static_cast<WalkWork&>(work_) = {problem, metric};
    work_.is_softmin = kind == Soft::kSoftmin;
    work_.has_weights = call.inputs[kWeightsInput].present();
    work_.channels = work_.is_softmin ? 1 : size_at(call.inputs[kWeightsInput], 1);
    for (int input = kWeightsInput; input < kSoftInputs; ++input) {
      if (call.inputs[input].present())
        lay_out(work_.inputs[input], call.inputs[input], own_dims(input, kind), batch_);
    }
    // The order of summation follows from the tiles, so they follow from the coordinates alone.
    const int64_t coordinates = work_.panels.count;
    const int64_t columns = coordinates <= kMostPairLaneCoordinates ? kLaneRunColumns
                            : coordinates <= kPanelCoordinates      ? kPassLength
                                                                    : kPassLength / 2;
    work_.panels.size = kPassLength;
    cut_into_tiles(work_.sides[kRows], kSoftTileRows);
    cut_into_tiles(
        work_.sides[kColumns],
        std::clamp(round_up(work_.sides[kColumns].points.count(), kSoftStep), kSoftStep, columns));
    reserve_tiles(work_);
    work_.weights = reserve_per_thread(work_, pitch(), work_.channels);
  }

  std::string describe() const override {
    return paths_of(work_) + " " +
           names_of_taken({{"split_sums", is_split(kRows) || is_split(kColumns)}});
  }

 protected:
  int64_t pitch() const { return tile_pitch(work_.sides[kColumns].tiles.size); }

  // For sums of these sizes in a tile of each side.
  void plan_sums(int64_t row_values, int64_t column_values) {
    auto& [rows, columns] = work_.sides;
    work_.sums[kRows].tile_values = round_up(row_values, kBlock);
    work_.sums[kColumns].tile_values = column_values;
    const int64_t batches = rows.batches.count();
    if (column_values == 0) {
      while (rows.tasks.size > 1 &&
             rows.tasks.size > kTaskRowValues / std::max<int64_t>(row_values, 1))
        rows.tasks.size /= 2;
      split_tasks(work_, kRows, batches,
                  work_.threads > 1 ? kTasksPerThreadForBoth * work_.threads : 1);
    }
    split_near_square(work_, batches,
                      work_.threads > 1 ? kTasksPerThreadForBoth * work_.threads : 1);
    for (int side : kSides) {
      TileSums& sums = work_.sums[side];
      const PointSet &set = work_.sides[side], &other = work_.sides[1 - side];
      sums.levels = pairwise_depth(std::max(other.tasks.size, other.tasks.pieces()));
      // A task has all its rows' sums under way at once, and one tile of the columns'.
      const int64_t open_tiles = side == kRows ? set.tasks.size : 1;
      sums.tile = reserve_per_thread(work_, sums.tile_values);
      sums.stacks = reserve_per_thread(work_, sums.tile_values, open_tiles * sums.levels);
      if (!is_split(side)) continue;
      sums.partial.offset =
          reserve_scratch({batches, other.tasks.pieces(), set.tiles.pieces(), sums.tile_values,
                           item_size(compute_dtype(work_.dtype))});
    }
  }

  Dims batch_;
  Work work_;

 private:
  bool is_split(int side) const {
    return work_.sums[side].tile_values > 0 && work_.sides[1 - side].tasks.pieces() > 1;
  }

  void execute(const Launch& launch) const override {
    const Nest entries = batches_of(eps_, 0, eps_.shape);
    for (int64_t entry = 0; entry < entries.count(); ++entry) {
      const std::byte* place = launch.inputs[kEpsInput] + entries.offsets_at(entry)[0];
      eps_.dtype == DType::kFloat64 ? check_eps<double>(place) : check_eps<float>(place);
    }
    dispatch(work_, launch);
  }

  template <class T>
  void check_eps(const std::byte* place) const {
    T eps;
    std::memcpy(&eps, place, sizeof eps);
    if (!(eps > 0 && std::isfinite(eps)))
      refuse(Reason::kValue, eps_.name, " is ", eps, "; expected a positive, finite number");
  }

  TensorMeta eps_;
};

class SoftValuePlan final : public SoftPlan<SoftWork> {
 public:
  SoftValuePlan(const Call& call, Soft kind, const Problem& problem, Metric metric)
      : SoftPlan(call, kind, problem, metric) {
    for (int output = 0; call.outputs[output].present(); ++output)
      lay_out(work_.outputs[output], call.outputs[output], work_.is_softmin ? 1 : 2, batch_);
    plan_sums(kSoftTileRows * (work_.is_softmin ? 2 : work_.channels), 0);
  }
};

class SoftGradientPlan final : public SoftPlan<SoftGradientWork> {
 public:
  SoftGradientPlan(const Call& call, Soft kind, const Problem& problem, Metric metric, Sums sums_in)
      : SoftPlan(call, kind, problem, metric) {
    work_.sums_in = sums_in;
    for (int output = 0; const Attribute<bool>* flag : {&kOfX1, &kOfX2, &kOfWeights, &kOfEps}) {
      lay_out(work_.outputs[output], call.outputs[output], own_dims(output, kind), batch_);
      work_.wanted[output++] = call.attributes[*flag];
    }
    const bool in_pair_lanes = sums_in == Sums::kPairLanes;
    const int64_t coordinates = work_.panels.count, columns = work_.sides[kColumns].tiles.size;
    work_.point_pitch = tile_pitch(coordinates);
    work_.row_sums_pitch = in_pair_lanes ? coordinates : work_.point_pitch;
    const int64_t column_points =
        in_pair_lanes ? coordinates * pitch() : columns * work_.point_pitch;
    work_.channel_sums_start = work_.wanted[kX2GradOutput] ? column_points : 0;
    const bool any_for_columns = work_.wanted[kX2GradOutput] || work_.wanted[kWeightsGradOutput] ||
                                 work_.wanted[kEpsGradOutput];
    plan_sums(kSoftTileRows * work_.row_sums_pitch,
              any_for_columns ? work_.channel_sums_start + (work_.channels + 1) * pitch() : 0);
    work_.own_points[kRows] = reserve_per_thread(work_, work_.point_pitch, kSoftTileRows);
    work_.own_points[kColumns] = reserve_per_thread(work_, column_points);
    work_.row_values =
        reserve_per_thread(work_, kSoftTileRows, std::max<int64_t>(work_.channels, 3));
    work_.exponentials = reserve_per_thread(work_, pitch(), kSoftTileRows);
    work_.distance_grads = reserve_per_thread(work_, pitch(), kSoftTileRows);
    work_.planes = reserve_per_thread(work_, kSoftTileRows * pitch(), kPairPlanes);
    work_.eps_sums.offset = reserve_scratch(
        {work_.sides[kRows].batches.count(), work_.sides[kColumns].tiles.pieces(), sizeof(double)});
  }

  std::string describe() const override {
    return SoftPlan::describe() +
           (work_.sums_in == Sums::kPairLanes ? " pair_lanes" : " coordinate_lanes");
  }
};

}  // namespace

Dims soft_batch(const Call& call, Soft kind) {
  int rank = 0;
  for (int input = 0; input <= kEpsInput; ++input)
    rank = std::max(rank, call.inputs[input].rank() - own_dims(input, kind));
  if (rank + 2 > kMaxRank)
    refuse(Reason::kShape, "the batch has ", rank, " dimensions; expected at most ", kMaxRank - 2);
  Dims batch;
  for (int back = rank; back > 0; --back) {
    int64_t common = 1;
    for (int input = 0; input <= kEpsInput; ++input) {
      const TensorMeta& tensor = call.inputs[input];
      const int64_t size = size_at(tensor, back + own_dims(input, kind));
      if (size != 1 && common != 1 && size != common) {
        refuse(Reason::kShape, tensor.name, " has shape ", tensor.shape,
               "; expected batch dimensions that broadcast with ", call.inputs[0].name, " ",
               call.inputs[0].shape, " and ", call.inputs[1].name, " ", call.inputs[1].shape);
      }
      if (size != 1) common = size;
    }
    batch.push_back(common);
  }
  return batch;
}

Problem fold_soft(const Call& call, Soft kind) {
  const Dims batch = soft_batch(call, kind);
  Problem problem = start_problem(call, call.inputs[0], compute_dtype(call.inputs[0].dtype));
  double pairs = 1;
  for (int side : kSides) {
    const TensorMeta& points = call.inputs[side];
    PointSet& set = problem.sides[side];
    set.input = side;
    set.batches = batches_of(points, 2, batch);
    set.points.append({size_at(points, 2), {{stride_at(&points, 2)}}});
    set.coordinate_strides[kPoint] = stride_at(&points, 1);
    pairs *= static_cast<double>(set.points.count());
  }
  const auto batches = static_cast<double>(problem.sides[kRows].batches.count());
  problem.threads =
      threads_for_pairs(call, kSoftPairCost * batches * pairs, call.inputs[0], call.inputs[1]);
  return problem;
}

std::unique_ptr<Plan> plan_soft(const Call& call, Soft kind, const Problem& problem,
                                Metric metric) {
  return std::make_unique<SoftValuePlan>(call, kind, problem, metric);
}

std::unique_ptr<Plan> plan_soft_gradient(const Call& call, Soft kind, const Problem& problem,
                                         Metric metric, Sums sums_in) {
  return std::make_unique<SoftGradientPlan>(call, kind, problem, metric, sums_in);
}

}  // namespace gradkit::pairs
