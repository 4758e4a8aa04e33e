// Plans im2col and col2im: reads the geometry, has the paths picked, and cuts tiles to suit them.
#include "ops/windows/columns/plan.h"

#include <algorithm>

#include "ops/windows/paths.h"

namespace gradkit::windows {
namespace {

// Axes of one position, tap and window are dropped, so that vectors run along a real one.
void read_axes(Geometry& geometry, const TensorMeta& image, std::span<const Slide> axes) {
  int place = kLastAxis;
  for (int back = 1; back <= std::ssize(axes); ++back) {
    Slide axis = axes[axes.size() - back];
    if (axis.positions == 1 && axis.padding == 0) continue;
    if (axis.windows == 1) axis.stride = 1;
    if (axis.taps == 1) axis.dilation = 1;
    axis.bytes = image.strides.from_end(back);
    geometry.axes[place--] = axis;
  }
  for (int axis = 0; axis < kImageRank; ++axis) {
    geometry.positions[axis] = {0, geometry.axes[axis].positions};
    geometry.taps[axis] = {0, geometry.axes[axis].taps};
    geometry.windows[axis] = {0, geometry.axes[axis].windows};
  }
}

void read_geometry(Geometry& geometry, const TensorMeta& image, const TensorMeta& columns,
                   std::span<const Slide> axes) {
  read_axes(geometry, image, axes);
  const int channel_dim = columns.rank() - 2;
  const int64_t rows = columns.shape[channel_dim];
  geometry.dtype = image.dtype;
  geometry.channels = image.shape[channel_dim];
  geometry.image = {0, image.strides[channel_dim]};
  geometry.columns = {0, columns.strides[channel_dim], columns.strides.from_end(1)};
  if (columns.shape.from_end(1) == 1) geometry.columns.column = item_size(image.dtype);
  if (channel_dim == 0) return;
  geometry.batches = image.shape[0];
  geometry.image.batch = image.strides[0];
  geometry.columns.batch = columns.strides[0];
  // Batches that lie end to end are more channels, so that a tile can hold several small ones.
  if (geometry.channels == 1) geometry.image.channel = geometry.image.batch;
  if (geometry.image.batch == geometry.channels * geometry.image.channel &&
      geometry.columns.batch == rows * geometry.columns.row) {
    geometry.channels *= std::exchange(geometry.batches, 1);
  }
}

// The length of even pieces of at most `limit`, or of 1.
int64_t even_extent(int64_t count, int64_t limit) {
  return ceil_div(count, ceil_div(count, std::max<int64_t>(limit, 1)));
}

// Pieces of at most `limit` elements, or of 1.
Cut cut_to(const Box& box, int64_t limit) {
  Cut cut;
  for (int axis = kLastAxis; axis >= 0; --axis) {
    cut.extents[axis] = even_extent(box[axis].count, limit);
    limit /= box[axis].count;
  }
  return cut;
}

// `outputs` is the most that a tile should have, for the threads' sake.
void cut_tiles(Im2colWork& work, int64_t outputs) {
  const int64_t item = item_size(work.dtype), taps = work.taps.count();
  int64_t least_channels = 1, least_taps = 1;
  if (work.across == Across::kChannels) least_channels = even_extent(work.channels, kTurnedRows);
  if (work.across == Across::kTaps)
    least_taps = even_extent(work.taps[kLastAxis].count, kTurnedRows);
  if (work.columns.column != item) {
    least_taps = std::min(taps, kTurnedRows);
    least_channels = std::max(least_channels, even_extent(work.channels, kTurnedRows / taps));
  }
  const int64_t least_rows = least_channels * least_taps;
  const int64_t values =
      std::min(outputs, (least_rows > 1 ? kTurnedColumnsBytes : kColumnsBytes) / item);
  work.tile_windows = cut_to(work.windows, values / least_rows);
  const int64_t rows = std::max(least_rows, values / work.tile_windows.count());
  work.tile_taps = cut_to(work.taps, rows / least_channels);
  work.tile_channels = even_extent(work.channels, std::max(least_channels, rows / taps));
  work.tiles = work.tile_windows.pieces_of(work.windows) * work.tile_taps.pieces_of(work.taps);
  if (!work.buffered) return;
  work.pitch = work.tile_windows.count() * item;
  if (work.pitch % kCrowdedPitch == 0) work.pitch = spread_pitch(work.pitch);
  work.thread_bytes =
      round_up(work.tile_channels * work.tile_taps.count() * work.pitch, kLineBytes);
}

void cut_tiles(Col2imWork& work, int64_t outputs) {
  const int64_t value_bytes = item_size(compute_dtype(work.dtype)), taps = work.taps.count();
  const bool in_bands = work.term_rows == TermRows::kPackedBands;
  const int64_t packed_channels = even_extent(work.channels, kBandRows / taps);
  // A tap adds to one sum in each stride, and should still read a good stretch of its row.
  int64_t bytes = in_bands ? kLargeSumsBytes : kSumsBytes;
  for (const Slide& axis : work.axes)
    bytes = std::min(bytes * std::min(axis.stride, kLargeSumsBytes), kLargeSumsBytes);
  const int64_t values = std::min(outputs, bytes / value_bytes);
  const int64_t plane = in_bands ? values / packed_channels : values;

  const Slide& last = work.axes[kLastAxis];
  const int64_t length = even_extent(last.positions, plane);
  work.phase_pitch = ceil_div(length, work.period);
  // With a gap, a row's first load does not wait for the last store of the row before.
  work.row_pitch =
      round_up(std::min(length, work.period) * work.phase_pitch + kVectorValues - 1, kVectorValues);
  Box rows = work.positions;
  rows[kLastAxis].count = 1;
  work.tile_positions = cut_to(rows, length < last.positions ? 1 : plane / work.row_pitch);
  const int64_t channel_values = work.tile_positions.count() * work.row_pitch;
  work.tile_positions.extents[kLastAxis] = length;
  work.tile_channels =
      in_bands ? packed_channels : even_extent(work.channels, values / channel_values);
  work.tiles = work.tile_positions.pieces_of(work.positions);

  // The last vector may reach past the sums.
  work.sums_bytes =
      round_up(work.tile_channels * channel_values * value_bytes, kLineBytes) + kLineBytes;
  work.thread_bytes = (1 + work.compensated) * work.sums_bytes;
  if (work.term_rows == TermRows::kPackedWindows) {
    work.band_taps.extents[kLastAxis] = even_extent(last.taps, kMostPackedTaps);
    work.band_pitch = spread_pitch(work.band_taps.count(), kLineValues);
    work.band_windows = cut_to(work.windows, kBandBytes / value_bytes / work.band_pitch);
    work.thread_bytes += work.band_windows.count() * work.band_pitch * value_bytes;
  }
  if (!in_bands) return;
  work.band_taps = cut_to(work.taps, kBandRows);
  const int64_t band_rows = work.tile_channels * work.band_taps.count();
  work.band_windows = cut_to(work.windows, kBandBytes / value_bytes / band_rows);
  work.band_pitch = spread_pitch(work.band_windows.count(), kLineValues);
  work.thread_bytes += band_rows * work.band_pitch * value_bytes;
}

template <class ImageWork>
class ImagePlan final : public Plan {
 public:
  ImagePlan(const Call& call, const TensorMeta& image, const TensorMeta& columns,
            std::span<const Slide> axes) {
    const int64_t outputs = element_count(call.outputs[0].shape);
    if (outputs == 0) return;
    read_geometry(work_, image, columns, axes);
    choose_paths(work_, call);

    const double values = static_cast<double>(outputs + element_count(call.inputs[0].shape));
    work_.threads = threads_for(values, kThreadValues, call.threads);
    const int64_t least_tasks = work_.threads > 1 ? work_.threads * kLeastTasksPerThread : 1;
    cut_tiles(work_,
              least_tasks > 1 ? std::max(outputs / least_tasks, kLeastTileOutputs) : kMaxSpanBytes);
    work_.tiles *= work_.batches * ceil_div(work_.channels, work_.tile_channels);
    const int64_t tasks =
        round_up(std::max(least_tasks, static_cast<int64_t>(values / kTaskValues)), work_.threads);
    work_.task_tiles = ceil_div(work_.tiles, tasks);
    if (work_.thread_bytes > 0) reserve_scratch({work_.threads, work_.thread_bytes});
  }

  std::string describe() const override { return work_.tiles > 0 ? paths_of(work_) : ""; }

 private:
  void execute(const Launch& launch) const override {
    if (work_.tiles > 0) dispatch(work_, launch);
  }

  ImageWork work_;
};

}  // namespace

std::unique_ptr<Plan> plan_im2col(const Call& call, std::span<const Slide> axes) {
  return std::make_unique<ImagePlan<Im2colWork>>(call, call.inputs[0], call.outputs[0], axes);
}

std::unique_ptr<Plan> plan_col2im(const Call& call, std::span<const Slide> axes) {
  return std::make_unique<ImagePlan<Col2imWork>>(call, call.outputs[0], call.inputs[0], axes);
}

}  // namespace gradkit::windows
