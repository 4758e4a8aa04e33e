// The loop driver for elementwise kernels. It owns tails, conversion and strides.
#pragma once

#include "core/elementwise.h"
#include "simd/pack.h"
#include "simd/storage.h"

namespace gradkit::GRADKIT_ISA {

// Each vector's inputs are all read before its outputs are written, so an output may be an input.
template <class Formula, class S>
void map_row(std::byte* const* operands, int64_t count) {
  using V = Vec<Compute<S>>;
  constexpr int kWidth = kLanes<Compute<S>>;
  std::byte* at[Formula::kInputs + Formula::kOutputs];
  unroll<Formula::kInputs + Formula::kOutputs>([&](auto i) { at[i] = operands[i]; });
  V in[Formula::kInputs], out[Formula::kOutputs];
  int64_t done = 0;
  for (; done + kWidth <= count; done += kWidth) {
    unroll<Formula::kInputs>(
        [&](auto i) GRADKIT_INLINE_LAMBDA { in[i] = load<S>(at[i] + done * kItemBytes<S>); });
    Formula::apply(in, out);
    unroll<Formula::kOutputs>([&](auto i) GRADKIT_INLINE_LAMBDA {
      store<S>(at[Formula::kInputs + i] + done * kItemBytes<S>, out[i]);
    });
  }
  if (done == count) return;
  unroll<Formula::kInputs>([&](auto i) GRADKIT_INLINE_LAMBDA {
    in[i] = load_first<S>(at[i] + done * kItemBytes<S>, count - done);
  });
  Formula::apply(in, out);
  unroll<Formula::kOutputs>([&](auto i) GRADKIT_INLINE_LAMBDA {
    store_first<S>(at[Formula::kInputs + i] + done * kItemBytes<S>, out[i], count - done);
  });
}

// Formula has kInputs, kOutputs and apply(inputs, outputs) on arrays of vectors.
template <class Formula>
void map_elements(const ElementwiseLoop& loop, const Launch& launch) {
  constexpr int kOperands = Formula::kInputs + Formula::kOutputs;
  const int64_t across = ceil_div(loop.columns.size, loop.task_columns);
  const int64_t down = ceil_div(loop.rows.size, loop.task_rows);
  with_storage(loop.dtype, [&]<class S>(S) {
    parallel_for(
        loop.threads, loop.outer.count() * down * across, launch.interrupt,
        [&](int64_t task, const Worker&) {
          const Offsets outer = loop.outer.offsets_at(task / across / down);
          const int64_t first_row = task / across % down * loop.task_rows,
                        first_column = task % across * loop.task_columns;
          const int64_t end_row = lesser(loop.rows.size, first_row + loop.task_rows);
          const int64_t columns = lesser(loop.task_columns, loop.columns.size - first_column);
          const int64_t band = loop.dense ? 1 : kElementwiseTileValues / columns;
          for (int64_t row = first_row; row < end_row; row += band) {
            std::byte* at[kOperands];
            for (int i = 0; i < kOperands; ++i) {
              const OperandSource source = loop.sources[i];
              at[i] = (i < Formula::kInputs ? const_cast<std::byte*>(launch.inputs[source.tensor])
                                            : launch.outputs[source.tensor]) +
                      source.offset + outer[i] + row * loop.rows.strides[i] +
                      first_column * loop.columns.strides[i];
            }
            if (loop.dense) {
              map_row<Formula, S>(at, columns);
              continue;
            }
            const int64_t rows = lesser(band, end_row - row);
            const auto block = [&](int i) {
              return Block{loop.dtype, rows, columns, loop.rows.strides[i],
                           loop.columns.strides[i]};
            };
            alignas(kLineBytes)
                std::byte tiles[kOperands][kElementwiseTileValues * sizeof(Compute<S>)];
            std::byte* packed[kOperands];
            for (int i = 0; i < kOperands; ++i) packed[i] = tiles[i];
            for (int i = 0; i < Formula::kInputs; ++i) pack(at[i], block(i), tiles[i], columns);
            map_row<Formula, Compute<S>>(packed, rows * columns);
            for (int i = Formula::kInputs; i < kOperands; ++i)
              unpack(tiles[i], columns, block(i), at[i]);
          }
        });
  });
}

}  // namespace gradkit::GRADKIT_ISA
