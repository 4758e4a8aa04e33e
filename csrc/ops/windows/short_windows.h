// The path for contiguous windows that are short. Nearly every load needs a mask, so it sums
// together vectors whose masks are the same: those at one position of several rows, or those a
// whole number of steps apart in one row.
//
// The lanes that are dropped come from neighbouring windows, which is why grad_out may have no
// holes. The few vectors that would pass its two ends are read value by value.
#pragma once

#include "ops/windows/contiguous_windows.h"
#include "ops/windows/tiny_windows.h"
#include "simd/cover.h"
#include "simd/shuffle.h"

namespace gradkit::GRADKIT_ISA::windows {

template <class S>
class ShortWindows {
 public:
  ShortWindows(const Work& work, const Tile& tile, const Terms& terms, PrefetchQueue& ahead)
      : work_(work), tile_(tile), windows_(work, tile, terms), ahead_(ahead) {}

  void sum() const {
    const bool by_inner =
        woven() || tile_.ranges[kInner].count >= kGroup || tile_.ranges[kOuter].count == 1;
    const Lines rows = lines_along(by_inner ? kInner : kOuter);
    const Lines others = lines_along(by_inner ? kOuter : kInner);
    for (int64_t i = 0; i < others.count; ++i) {
      sum_rows(windows_.origin + i * others.stride,
               reinterpret_cast<T*>(tile_.sums) + i * others.pitch, rows);
    }
  }

 private:
  using T = Compute<S>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int64_t kItem = kItemBytes<S>;

  // Vectors of outputs whose terms lie alike: so many bytes apart in grad_out, and values apart in
  // the tile.
  struct Lines {
    int64_t count;
    int64_t stride;
    int64_t pitch;
  };

  // The windows that reach a vector, and the element of the first that falls in lane 0.
  struct Reach {
    int64_t windows;
    int64_t element;
  };

  // Whether the tile holds the inner rows side by side, as `out` does, and not one after another.
  bool woven() const { return work_.path == Path::kWovenWindows; }

  Lines lines_along(int axis) const {
    return {tile_.ranges[axis].count, work_.axes[axis].strides[kGrad], work_.axes[axis].pitch};
  }

  // A number of positions that is whole steps and, to within an eighth, whole vectors.
  int64_t period() const {
    int64_t period = windows_.step;
    while (period < kWidth || (-period & (kWidth - 1)) > period / 8) period += windows_.step;
    return period;
  }

  // Away from a row's ends the windows repeat, so the periods of one row can be lines too.
  void sum_rows(int64_t offset, T* sums, const Lines& rows) const {
    const Range all = windows_.positions;
    const int64_t step = windows_.step;
    const Range steady = all.within(Range::between(windows_.size - step, windows_.count * step));
    if (are_tiny() && steady.count >= kLeastTinyVectors * kWidth) {
      const auto sum_tiny = tiny_windows_of_size<S>(windows_.size);
      return sum_around(offset, sums, steady, rows, [&](int64_t row_offset, T* row_sums) {
        sum_tiny(tile_.grad_out + (row_offset + steady.first * windows_.stride), steady.count,
                 row_sums + (steady.first - all.first), ahead_);
      });
    }
    if (woven() || steady.count <= rows.count * kWidth) return sweep(offset, sums, all, rows);
    const int64_t pitch = period();
    const Lines periods{steady.count / pitch, pitch / step * windows_.stride, pitch};
    if (periods.count <= rows.count) return sweep(offset, sums, all, rows);
    const Range middle{steady.first, periods.count * pitch};
    sum_around(offset, sums, middle, rows, [&](int64_t row_offset, T* row_sums) {
      sweep(row_offset, row_sums, {middle.first, pitch}, periods);
    });
  }

  bool are_tiny() const { return work_.sliding && windows_.size <= largest_tiny_window(kWidth); }

  // Sweeps the positions on each side of `middle`, which is left to sum_middle(offset, sums) for
  // each row.
  template <class SumMiddle>
  void sum_around(int64_t offset, T* sums, Range middle, const Lines& rows,
                  const SumMiddle& sum_middle) const {
    const Range all = windows_.positions;
    sweep(offset, sums, Range::between(all.first, middle.first), rows);
    for (int64_t row = 0; row < rows.count; ++row)
      sum_middle(offset + row * rows.stride, sums + row * rows.pitch);
    if (middle.end() < all.end())
      sweep(offset, sums, Range::between(lesser(middle.end(), all.end() - kWidth), all.end()),
            rows);
  }

  // The last vector steps back to end with `positions`. If they are fewer than a vector, it spills
  // into the sums that follow.
  void sweep(int64_t offset, T* sums, Range positions, const Lines& lines) const {
    for (int64_t next = positions.first; next < positions.end(); next += kWidth) {
      const int64_t position = greater(positions.first, lesser(next, positions.end() - kWidth));
      const int64_t begun = ceil_div(greater<int64_t>(position + kWidth, 0), windows_.step);
      const int64_t end = lesser(begun, windows_.count);
      const int64_t first = lesser(windows_.first_at(position), end);
      const Reach reach{end - first, position - first * windows_.step};
      sum_lines(offset + first * windows_.stride + reach.element * kItem,
                sums + (position - windows_.positions.first) * position_pitch_, lines, reach);
    }
  }

  GRADKIT_INLINE bool is_readable(int64_t offset, const Lines& lines, Reach reach) const {
    const int64_t across = (lines.count - 1) * lines.stride;
    const int64_t down = (reach.windows - 1) * windows_.term_stride;
    const int64_t low = offset + lesser<int64_t>(across, 0) + lesser<int64_t>(down, 0);
    return reach.windows == 0 ||
           (low >= work_.first_readable &&
            low + magnitude(across) + magnitude(down) + kWidth * kItem <= work_.end_readable);
  }

  // Writes the lines in order.
  GRADKIT_INLINE void sum_lines(int64_t offset, T* target, const Lines& lines, Reach reach) const {
    if (!is_readable(offset, lines, reach)) return sum_halves(offset, target, lines, reach);
    if (lines.count >= kWovenGroup && woven()) {
      return sum_groups<kWovenGroup>(offset, target, lines, reach);
    }
    if (lines.count >= kGroup) return sum_groups<kGroup>(offset, target, lines, reach);
    sum_groups<1>(offset, target, lines, reach);
  }

  // Narrows down the lines that pass an end of grad_out.
  [[gnu::noinline]] void sum_halves(int64_t offset, T* target, const Lines& lines,
                                    Reach reach) const {
    if (lines.count == 1) return sum_by_value(offset, target, reach);
    const Range halves[] = {{0, lines.count / 2}, Range::between(lines.count / 2, lines.count)};
    for (const Range& half : halves) {
      sum_lines(offset + half.first * lines.stride, target + half.first * lines.pitch,
                {half.count, lines.stride, lines.pitch}, reach);
    }
  }

  template <int group>
  [[gnu::noinline]] void sum_groups(int64_t offset, T* target, const Lines& lines,
                                    Reach reach) const {
    const int64_t size = windows_.size, step = windows_.step, term_stride = windows_.term_stride;
    const int64_t stride = lines.stride, pitch = lines.pitch, position_pitch = position_pitch_;
    const std::byte* grad_out = tile_.grad_out;
    const ElementLanes<T> first_elements(reach.element);
    PrefetchQueue& ahead = ahead_;
    const bool in_bursts = reach.windows > kMostWindowsAtOnce;
    const int64_t burst = in_bursts ? kBurstWindows : reach.windows;
    const int64_t terms =
        group * kWidth * windows_.terms / (in_bursts ? ceil_div(reach.windows, kBurstWindows) : 1);
    cover(lines.count, group, [&](int64_t line) GRADKIT_INLINE_LAMBDA {
      ElementLanes<T> elements = first_elements;
      Vec<T> sums[group] = {};
      int64_t at = offset + line * stride;
      int64_t left = reach.windows;
      do {
        ahead.step(terms);
        for (const int64_t rest = greater<int64_t>(left - burst, 0); left > rest;
             --left, at += term_stride) {
          unroll<group>([&](auto i) GRADKIT_INLINE_LAMBDA {
            sums[i] += keep_if(elements.within(size), load<S>(grad_out + at + i * stride));
          });
          elements.advance(-step);
        }
      } while (left > 0);
      if (position_pitch != 1) return store_woven(target + line, position_pitch, sums);
      unroll<group>([&](auto i)
                        GRADKIT_INLINE_LAMBDA { store<T>(target + (line + i) * pitch, sums[i]); });
    });
  }

  // Lane j of sums[i] goes to target[j * pitch + i].
  template <int group>
  GRADKIT_INLINE static void store_woven(T* target, int64_t pitch, const Vec<T> (&sums)[group]) {
    constexpr int kSide = lesser(group, kSquareSide<T>);
    unroll<group / kSide>([&](auto part) GRADKIT_INLINE_LAMBDA {
      Vec<T> square[kSide];
      unroll<kSide>([&](auto i) GRADKIT_INLINE_LAMBDA { square[i] = sums[part * kSide + i]; });
      transpose_groups(square);
      unroll<kWidth>([&](auto lane) GRADKIT_INLINE_LAMBDA {
        write_piece<kSide * sizeof(T), lane / kSide>(target + lane * pitch + part * kSide,
                                                     square[lane % kSide]);
      });
    });
  }

  void sum_by_value(int64_t offset, T* target, Reach reach) const {
    for (int lane = 0; lane < kWidth; ++lane) {
      T sum = 0;
      int64_t at = offset + lane * kItem, element = reach.element + lane;
      for (int64_t left = reach.windows; left > 0 && element >= 0; --left) {
        if (element < windows_.size) sum += load_one<S>(tile_.grad_out + at);
        at += windows_.term_stride;
        element -= windows_.step;
      }
      target[lane * position_pitch_] = sum;
    }
  }

  const Work& work_;
  const Tile& tile_;
  const Windows windows_;
  PrefetchQueue& ahead_;
  const int64_t position_pitch_ = work_.axes[kPhase].pitch;
};

}  // namespace gradkit::GRADKIT_ISA::windows
