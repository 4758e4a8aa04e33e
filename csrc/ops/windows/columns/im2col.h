// im2col does no arithmetic. It copies blocks of the image, whose rows are chosen so that the block
// is dense one way or the other, and simd/copy_block.h does the rest.
#pragma once

#include "ops/windows/columns/work.h"
#include "simd/copy_block.h"
#include "simd/line_writer.h"

namespace gradkit::GRADKIT_ISA::windows {

using namespace gradkit::windows;

class ColumnsTile {
 public:
  ColumnsTile(const Im2colWork& work, const Launch& launch, int64_t index, std::byte* scratch)
      : work_(work), item_(item_size(work.dtype)) {
    taps_ = work.tile_taps.take_piece(work.taps, index);
    windows_ = work.tile_windows.take_piece(work.windows, index);
    const Pieces groups{work.channels, work.tile_channels};
    const Range channels = groups[index % groups.pieces()];
    const int64_t batch = index / groups.pieces();
    channels_ = channels.count;
    image_ = launch.inputs[0] + batch * work.image.batch + channels.first * work.image.channel;
    out_ =
        launch.outputs[0] + batch * work.columns.batch +
        (channels.first * work.taps.count() + work.taps.numbers(taps_).first) * work.columns.row +
        work.windows.numbers(windows_).first * work.columns.column;
    rows_ = work.buffered ? scratch : out_;
    pitch_ = work.buffered ? work.pitch : work.columns.row;
    channel_pitch_ = (work.buffered ? taps_ : work.taps).count() * pitch_;
  }

  void write() const {
    if (meets_padding()) clear();
    for (int64_t i = taps_[0].first; i < taps_[0].end(); ++i) {
      for (int64_t j = taps_[1].first; j < taps_[1].end(); ++j) copy_row_of_taps(i, j);
    }
    if (work_.buffered) copy_out();
  }

 private:
  // Bytes apart in the image, and in the tile.
  struct Side {
    int64_t count, from, to;
  };

  bool meets_padding() const {
    for (int axis = 0; axis < kImageRank; ++axis) {
      const Slide& slide = work_.axes[axis];
      if (slide.position(windows_[axis].first, taps_[axis].first) < 0 ||
          slide.position(windows_[axis].end() - 1, taps_[axis].end() - 1) >= slide.positions) {
        return true;
      }
    }
    return false;
  }

  void clear() const {
    const int64_t bytes = windows_.count() * item_, joined = pitch_ == bytes ? taps_.count() : 1;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (int64_t row = 0; row < taps_.count(); row += joined) {
        __builtin_memset(rows_ + channel * channel_pitch_ + row * pitch_, 0,
                         static_cast<size_t>(joined * bytes));
      }
    }
  }

  // The tile's windows that have this tap in the image.
  Range inside(int axis, int64_t tap) const {
    return work_.axes[axis].windows_into(work_.positions[axis], {tap, 1}).within(windows_[axis]);
  }

  void copy_row_of_taps(int64_t i, int64_t j) const {
    const Range taps = taps_[kLastAxis], planes = inside(0, i), rows = inside(1, j);
    // The windows that have all of these taps in the image can take them at once.
    Range shared{0, 0};
    if (work_.across == Across::kTaps) {
      shared = inside(kLastAxis, taps.first).within(inside(kLastAxis, taps.end() - 1));
      copy({{{i, 1}, {j, 1}, taps}}, {{planes, rows, shared}});
      if (shared.count == windows_[kLastAxis].count) return;
    }
    for (int64_t k = taps.first; k < taps.end(); ++k) {
      const Box tap{{{i, 1}, {j, 1}, {k, 1}}};
      const Range all = inside(kLastAxis, k);
      if (shared.empty()) {
        copy(tap, {{planes, rows, all}});
      } else {
        copy(tap, {{planes, rows, Range::between(all.first, shared.first)}});
        copy(tap, {{planes, rows, Range::between(shared.end(), all.end())}});
      }
    }
  }

  // Each of the `windows` has each of the `taps`, which are in one row, in the image.
  void copy(const Box& taps, const Box& windows) const {
    if (windows.empty()) return;
    const Slide* axes = work_.axes;
    const std::byte* from = image_;
    for (int axis = 0; axis < kImageRank; ++axis)
      from += axes[axis].position(windows[axis].first, taps[axis].first) * axes[axis].bytes;
    std::byte* to =
        rows_ + taps_.numbers(taps).first * pitch_ + windows_.numbers(windows).first * item_;
    const int64_t row_bytes = windows_[kLastAxis].count * item_;
    const Side channels{channels_, work_.image.channel, channel_pitch_},
        planes{windows[0].count, axes[0].window_bytes(), windows_[1].count * row_bytes},
        rows{windows[1].count, axes[1].window_bytes(), row_bytes},
        elements{taps[kLastAxis].count, axes[kLastAxis].tap_bytes(), pitch_};
    const bool by_channel = work_.across == Across::kChannels;
    const Side &across = by_channel           ? channels
                         : elements.count > 1 ? elements
                                              : rows,
               &inner = &across == &rows ? elements : rows,
               &outer = by_channel ? elements : channels;
    const Block block{work_.dtype, across.count, windows[kLastAxis].count, across.from,
                      axes[kLastAxis].window_bytes()};
    for (int64_t a = 0; a < outer.count; ++a) {
      for (int64_t b = 0; b < planes.count; ++b) {
        for (int64_t c = 0; c < inner.count; ++c) {
          copy_to_tile(from + a * outer.from + b * planes.from + c * inner.from, block,
                       to + a * outer.to + b * planes.to + c * inner.to, across.to);
        }
      }
    }
  }

  void copy_out() const {
    // With all of their taps, the channels' rows follow one another in `out` too.
    const int64_t joined = taps_.count() == work_.taps.count() ? channels_ : 1;
    const Block block{work_.dtype, joined * taps_.count(), windows_.count(), work_.columns.row,
                      work_.columns.column};
    const int64_t bytes = block.columns * item_;
    const bool end_to_end = pitch_ == bytes && block.row_stride == bytes;
    for (int64_t channel = 0; channel < channels_; channel += joined) {
      const std::byte* from = rows_ + channel * channel_pitch_;
      std::byte* to = out_ + channel * work_.taps.count() * block.row_stride;
      if (!work_.streaming) {
        copy_from_tile(from, pitch_, block, to);
      } else if (end_to_end) {
        stream(from, to, block.rows * bytes);
      } else {
        for (int64_t row = 0; row < block.rows; ++row)
          stream(from + row * pitch_, to + row * block.row_stride, bytes);
      }
    }
  }

  static void stream(const std::byte* from, std::byte* to, int64_t bytes) {
    const int64_t first = bytes < kLeastStreamedRowBytes ? bytes : bytes_to_line(to);
    const int64_t end = first + ((bytes - first) & -kLineBytes);
    __builtin_memcpy(to, from, static_cast<size_t>(first));
    stream_lines(to, first, end,
                 [&](int64_t at) GRADKIT_INLINE_LAMBDA { return read<Bits<float>>(from + at); });
    __builtin_memcpy(to + end, from + end, static_cast<size_t>(bytes - end));
  }

  const Im2colWork& work_;
  const int64_t item_;
  Box taps_;
  Box windows_;
  int64_t channels_;
  // Of the tile's first channel: position 0 of the image, and the tile's first element in `out`.
  const std::byte* image_;
  std::byte* out_;
  // Where the tile is made, and the bytes between its taps and between its channels.
  std::byte* rows_;
  int64_t pitch_;
  int64_t channel_pitch_;
};

}  // namespace gradkit::GRADKIT_ISA::windows
