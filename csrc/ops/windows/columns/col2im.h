// col2im sums a tile of the image in the cache, one tap at a time, and writes it once. work.h has
// the order of summation, and the layout of the sums.
#pragma once

#include "ops/windows/columns/work.h"
#include "simd/pack.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA::windows {

using namespace gradkit::windows;

// Rows of adjacent terms, which add to adjacent sums. No two reach the same sum.
struct TermBlock {
  // Bytes apart among the terms, and among the sums.
  struct Side {
    int64_t count, from, to;
  };
  Side channels, planes, rows;
  int64_t length;
};

// `lost_offset` leads from a sum to what its additions have lost so far.
template <class S, bool compensated>
void add_block(const std::byte* terms, std::byte* sums, const TermBlock& block,
               int64_t lost_offset) {
  using T = Compute<S>;
  const auto [channels, planes, rows, length] = block;
  const int64_t whole = length & -kLanes<T>, rest = length - whole;
  const Mask<T> in_rest = first_lanes<T>(rest);
  const auto add = [&](std::byte* at, Vec<T> values, bool is_rest) GRADKIT_INLINE_LAMBDA {
    const Vec<T> sum = load<T>(at);
    if constexpr (compensated) {
      const Vec<T> lost = load<T>(at + lost_offset);
      // Adding a zero would move what was lost into the sum, so spare lanes add nothing at all.
      const Vec<T> term = is_rest ? keep_if(in_rest, values + lost) : values + lost;
      const Vec<T> total = sum + term, error = term - (total - sum);
      // An infinite sum must stay infinite, and not become NaN.
      const Vec<T> finite = keep_if(abs(error) <= Format<T>::kLargest, error);
      store<T>(at, total);
      store<T>(at + lost_offset, is_rest ? (in_rest ? finite : lost) : finite);
    } else {
      store<T>(at, sum + values);
    }
  };
  for (int64_t channel = 0; channel < channels.count; ++channel) {
    for (int64_t plane = 0; plane < planes.count; ++plane) {
      const std::byte* from = terms + channel * channels.from + plane * planes.from;
      std::byte* to = sums + channel * channels.to + plane * planes.to;
      for (int64_t row = 0; row < rows.count; ++row) {
        const std::byte* source = from + row * rows.from;
        std::byte* target = to + row * rows.to;
        for (int64_t i = 0; i < whole; i += kLanes<T>) {
          prefetch(ahead_of(source + i * kItemBytes<S>, kTapPrefetchBytes));
          add(target + i * kItemBytes<T>, load<S>(source + i * kItemBytes<S>), false);
        }
        if (rest == 0) continue;
        prefetch(ahead_of(source + whole * kItemBytes<S>, kTapPrefetchBytes));
        add(target + whole * kItemBytes<T>, load_first<S>(source + whole * kItemBytes<S>, rest),
            true);
      }
    }
  }
}

using AddBlock = void(const std::byte*, std::byte*, const TermBlock&, int64_t);

class ImageTile {
 public:
  ImageTile(const Col2imWork& work, const Launch& launch, int64_t index, std::byte* scratch,
            AddBlock* add, const Worker& worker)
      : work_(work), add_(add), worker_(worker), sums_(scratch) {
    positions_ = work.tile_positions.take_piece(work.positions, index);
    const Pieces groups{work.channels, work.tile_channels};
    const Range channels = groups[index % groups.pieces()];
    const int64_t batch = index / groups.pieces();
    channels_ = channels.count;
    columns_ = launch.inputs[0] + batch * work.columns.batch +
               channels.first * work.taps.count() * work.columns.row;
    out_ = launch.outputs[0] + batch * work.image.batch + channels.first * work.image.channel;
    for (int axis = 0; axis < kImageRank; ++axis)
      out_ += positions_[axis].first * work.axes[axis].bytes;
    plane_bytes_ = positions_[1].count * row_bytes_;
    channel_bytes_ = positions_[0].count * plane_bytes_;
  }

  // Gives up, leaving the tile unwritten, if the call is interrupted.
  void write() {
    __builtin_memset(sums_, 0, static_cast<size_t>((1 + work_.compensated) * work_.sums_bytes));
    Box windows;
    for (int axis = 0; axis < kImageRank; ++axis) {
      windows[axis] = work_.axes[axis]
                          .windows_into(positions_[axis], work_.taps[axis])
                          .within(work_.windows[axis]);
    }
    if (!windows.empty())
      work_.term_rows == TermRows::kInPlace ? add_in_place(windows) : add_in_bands(windows);
    if (!stopped_) copy_out();
  }

 private:
  // Rows of adjacent terms. `data` is that of the first channel, `first_tap` and the first window.
  struct Rows {
    const std::byte* data;
    int64_t first_tap;
    int64_t pitch;
    int64_t item;
    Box windows;
  };

  Box taps_of(const Box& windows) const {
    Box taps;
    for (int axis = 0; axis < kImageRank; ++axis)
      taps[axis] = work_.axes[axis].taps_into(positions_[axis], windows[axis]);
    return taps;
  }

  void add_in_place(const Box& windows) {
    add({columns_, 0, work_.columns.row, work_.columns.column, work_.windows}, taps_of(windows),
        windows);
  }

  // The later an output's window, the earlier its tap.
  void add_in_bands(const Box& windows) {
    for (int64_t i = work_.band_windows.pieces_of(windows) - 1; i >= 0 && goes_on(); --i) {
      const Box band = work_.band_windows.piece(windows, i), taps = taps_of(band);
      if (taps.empty()) continue;
      for (int64_t j = 0; j < work_.band_taps.pieces_of(taps) && goes_on(); ++j) {
        const Box piece = work_.band_taps.piece(taps, j);
        if (work_.term_rows == TermRows::kPackedWindows) {
          add_windows(piece, band);
        } else {
          add(pack_band(piece, band), piece, band);
        }
      }
    }
  }

  // Of `windows`, those that may put one of the `taps` in the tile.
  Range reaching(int axis, Range taps, const Box& windows) const {
    return work_.axes[axis].windows_into(positions_[axis], taps).within(windows[axis]);
  }

  // Calls body(terms, number, count) for each stretch of `windows` whose columns are consecutive.
  // `number` counts within the box.
  template <class Body>
  GRADKIT_INLINE void for_each_stretch(const Box& windows, int64_t row, const Body& body) const {
    const int64_t k = windows[kLastAxis].first, count = windows[kLastAxis].count;
    const int64_t joined = count == work_.windows[kLastAxis].count ? windows[1].count : 1;
    for (int64_t i = windows[0].first; i < windows[0].end(); ++i) {
      for (int64_t j = windows[1].first; j < windows[1].end(); j += joined) {
        body(columns_ + row * work_.columns.row +
                 work_.windows.number(i, j, k) * work_.columns.column,
             windows.number(i, j, k), joined * count);
      }
    }
  }

  Rows pack_band(const Box& taps, const Box& band) const {
    const Range numbers = work_.taps.numbers(taps);
    const int64_t rows = (channels_ - 1) * work_.taps.count() + numbers.count;
    for_each_stretch(
        band, numbers.first, [&](const std::byte* terms, int64_t number, int64_t count) {
          pack(terms, {work_.dtype, rows, count, work_.columns.row, work_.columns.column},
               band_ + number * value_bytes_, work_.band_pitch);
        });
    return {band_, numbers.first, work_.band_pitch * value_bytes_, value_bytes_, band};
  }

  // The `taps` are in one row. Each window's become a row of the band, one channel at a time.
  void add_windows(const Box& taps, const Box& band) {
    Box windows;
    for (int axis = 0; axis < kImageRank; ++axis) windows[axis] = reaching(axis, taps[axis], band);
    if (windows.empty()) return;
    const Slide* axes = work_.axes;
    const Range along = windows[kLastAxis], in_tile = positions_[kLastAxis];
    const int64_t pitch = work_.band_pitch * value_bytes_, row_bytes = along.count * pitch;
    TermBlock rows{{1, 0, 0},
                   {windows[0].count, windows[1].count * row_bytes, step(0) * plane_bytes_},
                   {windows[1].count, row_bytes, step(1) * row_bytes_},
                   0};
    std::byte* sums = sums_ + place(0, windows[0].first, taps[0].first) * plane_bytes_ +
                      place(1, windows[1].first, taps[1].first) * row_bytes_;
    for (int64_t channel = 0; channel < channels_; ++channel, sums += channel_bytes_) {
      const int64_t row = channel * work_.taps.count() + work_.taps.numbers(taps).first;
      for_each_stretch(windows, row, [&](const std::byte* terms, int64_t number, int64_t count) {
        pack(terms, {work_.dtype, count, taps.count(), work_.columns.column, work_.columns.row},
             band_ + number * pitch, work_.band_pitch);
      });
      for (int64_t window = along.end() - 1; window >= along.first; --window) {
        const Range all = taps[kLastAxis].shifted(axes[kLastAxis].position(window, 0));
        const Range kept = all.within(in_tile);
        rows.length = kept.count;
        add_(band_ + (window - along.first) * pitch + (kept.first - all.first) * value_bytes_,
             sums + (kept.first - in_tile.first) * value_bytes_, rows, work_.sums_bytes);
      }
    }
  }

  // In the tile: where a tap of a window lies, and how far on that of the next window does.
  int64_t place(int axis, int64_t window, int64_t tap) const {
    return work_.axes[axis].position(window, tap) - positions_[axis].first;
  }
  int64_t step(int axis) const { return lesser(work_.axes[axis].stride, positions_[axis].count); }

  void add(const Rows& rows, const Box& taps, const Box& windows) {
    if (taps.empty()) return;
    Box part;
    for (int64_t i = taps[0].first; i < taps[0].end() && goes_on(); ++i) {
      if ((part[0] = reaching(0, {i, 1}, windows)).empty()) continue;
      for (int64_t j = taps[1].first; j < taps[1].end() && goes_on(); ++j) {
        if ((part[1] = reaching(1, {j, 1}, windows)).empty()) continue;
        for (int64_t k = taps[2].first; k < taps[2].end() && goes_on(); ++k) {
          if (!(part[2] = reaching(2, {k, 1}, windows)).empty()) add_one_tap(rows, {i, j, k}, part);
        }
      }
    }
  }

  // All of the `windows` put this tap in the tile.
  void add_one_tap(const Rows& rows, const int64_t (&tap)[kImageRank], const Box& windows) {
    int64_t first[kImageRank];
    for (int axis = 0; axis < kImageRank; ++axis)
      first[axis] = place(axis, windows[axis].first, tap[axis]);
    const int64_t period = work_.period;
    const int64_t in_row =
        period == 1 ? first[2] : first[2] % period * work_.phase_pitch + first[2] / period;
    const int64_t row_bytes = rows.windows[kLastAxis].count * rows.item;
    const TermBlock terms{
        {channels_, channels_ > 1 ? work_.taps.count() * rows.pitch : 0, channel_bytes_},
        {windows[0].count, rows.windows[1].count * row_bytes, step(0) * plane_bytes_},
        {windows[1].count, row_bytes, step(1) * row_bytes_},
        windows[kLastAxis].count};
    add_(rows.data + (work_.taps.number(tap[0], tap[1], tap[2]) - rows.first_tap) * rows.pitch +
             rows.windows.numbers(windows).first * rows.item,
         sums_ + first[0] * plane_bytes_ + first[1] * row_bytes_ + in_row * value_bytes_, terms,
         work_.sums_bytes);
  }

  // Counts a step of a loop, and now and then asks whether to stop.
  bool goes_on() {
    if (++steps_ % kTapsPerPoll == 0 && worker_.should_stop()) stopped_ = true;
    return !stopped_;
  }

  void copy_out() const {
    const Slide* axes = work_.axes;
    const int64_t length = positions_[kLastAxis].count, bytes = axes[kLastAxis].bytes;
    const int64_t phases = lesser(work_.period, length), hops = length / phases;
    const Block plane_block{work_.dtype, positions_[1].count, length, axes[1].bytes, bytes},
        whole_hops{work_.dtype, phases, hops, bytes, phases * bytes},
        last_hop{work_.dtype, length % phases, 1, bytes, bytes};
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (int64_t plane = 0; plane < positions_[0].count; ++plane) {
        const std::byte* sums = sums_ + channel * channel_bytes_ + plane * plane_bytes_;
        std::byte* out = out_ + channel * work_.image.channel + plane * axes[0].bytes;
        if (phases == 1) {
          unpack(sums, work_.row_pitch, plane_block, out);
          continue;
        }
        for (int64_t row = 0; row < positions_[1].count; ++row) {
          const std::byte* from = sums + row * row_bytes_;
          std::byte* to = out + row * axes[1].bytes;
          unpack(from, work_.phase_pitch, whole_hops, to);
          if (last_hop.rows == 0) continue;
          unpack(from + hops * value_bytes_, work_.phase_pitch, last_hop,
                 to + hops * phases * bytes);
        }
      }
    }
  }

  const Col2imWork& work_;
  AddBlock* const add_;
  const Worker& worker_;
  std::byte* const sums_;
  std::byte* const band_ = sums_ + (1 + work_.compensated) * work_.sums_bytes;
  const int64_t value_bytes_ = item_size(compute_dtype(work_.dtype));
  // Between the rows, the planes and the channels of the sums.
  const int64_t row_bytes_ = work_.row_pitch * value_bytes_;
  int64_t plane_bytes_;
  int64_t channel_bytes_;
  Box positions_;
  int64_t channels_;
  // The first row of the tile's first channel, and the tile's first element in `out`.
  const std::byte* columns_;
  std::byte* out_;
  int64_t steps_ = 0;
  bool stopped_ = false;
};

}  // namespace gradkit::GRADKIT_ISA::windows
