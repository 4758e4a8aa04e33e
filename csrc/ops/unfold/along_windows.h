// The path for windows that are contiguous in grad_out. A vector of consecutive outputs is the sum
// of one load from each window that reaches it, less the lanes that lie outside that window. So
// even the shortest windows need no shuffle, and every sum stays in a register.
//
// The lanes that are dropped come from neighbouring windows, which is why grad_out may have no
// holes. The few vectors that would pass its two ends are read value by value.
#pragma once

#include "ops/unfold/tile.h"

namespace gradkit::GRADKIT_ISA {

template <class S>
class AlongWindows {
 public:
  // From here on, windows, elements and positions are counted from the first of `terms`.
  AlongWindows(const Work& work, const Tile& tile, const Terms& terms)
      : work_(work),
        tile_(tile),
        windows_(terms.windows.count()),
        size_(terms.elements.count()),
        step_(work.step),
        window_stride_(work.axes[kHop].strides[kGrad]),
        origin_(tile.grad + terms.windows.begin * window_stride_ + terms.elements.begin * kItem),
        positions_(
            tile.ranges[kPhase].shifted(-terms.windows.begin * step_ - terms.elements.begin)) {}

  void sum() const {
    const Lines inner = lines_along(kInner), outer = lines_along(kOuter);
    const bool by_inner = inner.count >= kGroup || outer.count == 1;
    const Lines rows = by_inner ? inner : outer, others = by_inner ? outer : inner;
    for (int64_t i = 0; i < others.count; ++i) {
      sum_rows(origin_ + i * others.stride, reinterpret_cast<T*>(tile_.sums) + i * others.pitch,
               rows);
    }
  }

 private:
  using T = Compute<S>;
  using Words = Vec<int32_t>;
  static constexpr int kWidth = kLanes<T>;
  static constexpr int64_t kItem = kItemBytes<S>;
  // Lines summed together share their masks, and hide the latency of each other's additions.
  static constexpr int kGroup = 4;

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

  Lines lines_along(int axis) const {
    return {tile_.ranges[axis].count(), work_.axes[axis].strides[kGrad], work_.axes[axis].pitch};
  }

  // A number of positions that is whole steps and, to within an eighth, whole vectors.
  int64_t period() const {
    int64_t period = step_;
    while (period < kWidth || (-period & (kWidth - 1)) > period / 8) period += step_;
    return period;
  }

  // Away from a row's ends the windows repeat, so the periods of one row can be lines too.
  void sum_rows(const std::byte* grad, T* sums, Lines rows) const {
    const Range steady = positions_.within({size_ - step_, windows_ * step_});
    if (step_ >= kGroup * kWidth || steady.count() <= rows.count * kWidth) {
      return sweep(grad, sums, positions_, rows);
    }
    const int64_t pitch = period();
    const Lines periods{steady.count() / pitch, pitch / step_ * window_stride_, pitch};
    if (periods.count <= rows.count) return sweep(grad, sums, positions_, rows);
    sweep(grad, sums, {positions_.begin, steady.begin}, rows);
    for (int64_t row = 0; row < rows.count; ++row) {
      sweep(grad + row * rows.stride, sums + row * rows.pitch, {steady.begin, steady.begin + pitch},
            periods);
    }
    const int64_t done = steady.begin + periods.count * pitch;
    if (done == positions_.end) return;
    sweep(grad, sums, {lesser(done, positions_.end - kWidth), positions_.end}, rows);
  }

  // The last vector steps back to end with `positions`. If they are fewer than a vector, it spills
  // into the sums that follow.
  void sweep(const std::byte* grad, T* sums, Range positions, Lines lines) const {
    for (int64_t next = positions.begin; next < positions.end;) {
      const int64_t position = greater(positions.begin, lesser(next, positions.end - kWidth));
      const int64_t first = position < size_ ? 0 : (position - size_) / step_ + 1;
      const int64_t end = lesser(windows_, ceil_div(greater<int64_t>(position + kWidth, 0), step_));
      const Reach reach{greater<int64_t>(end - first, 0), position - first * step_};
      const std::byte* source =
          reach.windows > 0 ? grad + first * window_stride_ + reach.element * kItem : grad;
      T* target = sums + (position - positions_.begin);

      // Until a window begins or ends, the vectors of one line lie alike as well.
      int64_t change = end < windows_ ? lesser(positions.end, end * step_) : positions.end;
      if (reach.windows > 0) {
        change = (end - 1) * step_ > position ? position : lesser(change, first * step_ + size_);
      }
      const Lines vectors{(change - position) / kWidth, kWidth * kItem, kWidth};
      if (vectors.count >= lesser<int64_t>(lines.count + 1, kGroup)) {
        for (int64_t line = 0; line < lines.count; ++line) {
          sum_lines(source + line * lines.stride, target + line * lines.pitch, vectors, reach);
        }
        next = position + vectors.count * kWidth;
      } else {
        sum_lines(source, target, lines, reach);
        next = position + kWidth;
      }
    }
  }

  int64_t term_stride() const { return window_stride_ - step_ * kItem; }

  bool stays_inside(const std::byte* source, Lines lines, Reach reach) const {
    const int64_t across = (lines.count - 1) * lines.stride;
    const int64_t down = (reach.windows - 1) * term_stride();
    const int64_t start = source - tile_.grad_bytes;
    return start + lesser<int64_t>(across, 0) + lesser<int64_t>(down, 0) >= 0 &&
           start + greater<int64_t>(across, 0) + greater<int64_t>(down, 0) + kWidth * kItem <=
               work_.end_byte - work_.first_byte;
  }

  // Writes the lines in order.
  void sum_lines(const std::byte* source, T* target, Lines lines, Reach reach) const {
    if (reach.windows > 0 && !stays_inside(source, lines, reach)) {
      if (lines.count == 1) return sum_by_value(source, target, reach);
      const int64_t half = lines.count / 2;
      sum_lines(source, target, {half, lines.stride, lines.pitch}, reach);
      return sum_lines(source + half * lines.stride, target + half * lines.pitch,
                       {lines.count - half, lines.stride, lines.pitch}, reach);
    }
    if (lines.count >= kGroup) return sum_groups<kGroup>(source, target, lines, reach);
    sum_groups<1>(source, target, lines, reach);
  }

  // The last group steps back to end with the lines.
  template <int group>
  GRADKIT_INLINE void sum_groups(const std::byte* source, T* target, Lines lines,
                                 Reach reach) const {
    // Offset by INT32_MIN, an element is in its window if one signed comparison says so.
    const auto words = [](int64_t value) { return splat(static_cast<uint32_t>(value)); };
    Bits<float> lane;
    unroll<kLanes<float>>([&](auto i) { lane[+i] = i * kWidth / kLanes<float>; });
    const Bits<float> first_elements = lane + words(reach.element + INT32_MIN), step = words(step_);
    const auto size = bit_cast<Words>(words(size_ + INT32_MIN));
    const int64_t stride = term_stride();
    for (int64_t next = 0; next < lines.count; next += group) {
      const int64_t line = lesser(next, lines.count - group);
      const std::byte* from = source + line * lines.stride;
      Bits<float> elements = first_elements;
      Vec<T> sums[group] = {};
      for (int64_t left = reach.windows; left > 0; --left, from += stride, elements -= step) {
        const auto inside = bit_cast<Words>(elements) < size;
        unroll<group>([&](auto i) GRADKIT_INLINE_LAMBDA {
          sums[i] += keep_if(inside, load<S>(from + i * lines.stride));
        });
      }
      unroll<group>([&](auto i) GRADKIT_INLINE_LAMBDA {
        store<T>(target + (line + i) * lines.pitch, sums[i]);
      });
    }
  }

  void sum_by_value(const std::byte* source, T* target, Reach reach) const {
    for (int lane = 0; lane < kWidth; ++lane) {
      T sum = 0;
      for (int64_t window = 0; window < reach.windows; ++window) {
        const int64_t element = reach.element + lane - window * step_;
        if (element < 0) break;
        if (element < size_) sum += load_one<S>(source + window * term_stride() + lane * kItem);
      }
      target[lane] = sum;
    }
  }

  const Work& work_;
  const Tile& tile_;
  const int64_t windows_;
  const int64_t size_;
  const int64_t step_;
  const int64_t window_stride_;
  const std::byte* const origin_;
  const Range positions_;
};

}  // namespace gradkit::GRADKIT_ISA
