// The vector loop of an elementwise kernel.
//
// A Formula is an object that carries its parameters. It has kInputs, kOutputs and
// apply(inputs, outputs) on arrays of vectors. It must treat all lanes alike, and any NaN that it
// gives must be an input's or the CPU's default one.
//
// A long chain of dependent operations fills the CPU's scheduler before the next vector is in
// sight. Such a formula also has prepare(input number kPreparedInput), which runs in a loop of its
// own, and apply finds its kPrepared results after the inputs. If the formula has
// refine(span, vectors), that runs in between, and turns the span's first row into all kPrepared.
#pragma once

#include "core/nest.h"
#include "simd/pair.h"

namespace gradkit::GRADKIT_ISA {

// Where a block of each operand starts, and how far apart its rows are. Inputs come first.
struct Places {
  std::byte* data[kMaxOperands];
  Offsets row_strides;
  // How far ahead of its loads each input is prefetched.
  Offsets prefetch_bytes;
};

// Values that are prepared at a time. The two loops alternate often, so that all operands stream.
inline constexpr int64_t kPreparedValues = 256;

template <class Formula>
inline constexpr int kPreparedResults = 0;
template <class Formula>
  requires requires { Formula::kPrepared; }
inline constexpr int kPreparedResults<Formula> = Formula::kPrepared;

// Calls pair(offset, vector) for each two whole vectors of the bytes from `first` to `last`, then
// single(offset, vector, count) for each vector or part of one that is left.
template <class S, class TwoVectors, class OneVector>
GRADKIT_INLINE void for_each_step(int64_t first, int64_t last, const TwoVectors& pair,
                                  const OneVector& single) {
  constexpr int64_t kStep = kLanes<Compute<S>> * kItemBytes<S>;
  int64_t vector = 0;
  for (; first + 2 * kStep <= last; first += 2 * kStep, vector += 2) pair(first, vector);
  for (; first < last; first += kStep, ++vector) {
    single(first, vector, static_cast<uint64_t>(lesser(kStep, last - first)) / sizeof(S));
  }
}

template <class S, class Formula, class V>
GRADKIT_INLINE void prepare_span(const Formula& formula, const std::byte* input,
                                 const std::byte* ahead, int64_t first, int64_t last, V* prepared) {
  for_each_step<S>(
      first, last,
      [&](int64_t offset, int64_t vector) GRADKIT_INLINE_LAMBDA {
        V values[2];
        prefetch_pair<S>(ahead + offset);
        load_pair<S>(input + offset, values[0], values[1]);
        prepared[vector] = formula.prepare(values[0]);
        prepared[vector + 1] = formula.prepare(values[1]);
      },
      [&](int64_t offset, int64_t vector, int64_t count) GRADKIT_INLINE_LAMBDA {
        prefetch(ahead + offset);
        prepared[vector] = formula.prepare(load_first<S>(input + offset, count));
      });
}

template <class S, bool streaming, class Formula, class V, int length>
GRADKIT_INLINE void apply_span(const Formula& formula, std::byte* const* at,
                               const std::byte* const* ahead, int64_t first, int64_t last,
                               const V (*prepared)[length]) {
  constexpr int kInputs = Formula::kInputs, kOutputs = Formula::kOutputs;
  V in[2][kInputs + kPreparedResults<Formula>], out[2][kOutputs];
  const auto apply = [&](int half, int64_t vector) GRADKIT_INLINE_LAMBDA {
    unroll<kPreparedResults<Formula>>(
        [&](auto i) GRADKIT_INLINE_LAMBDA { in[half][kInputs + i] = prepared[i][vector + half]; });
    formula.apply(in[half], out[half]);
  };
  for_each_step<S>(
      first, last,
      [&](int64_t offset, int64_t vector) GRADKIT_INLINE_LAMBDA {
        unroll<kInputs>([&](auto i) GRADKIT_INLINE_LAMBDA {
          prefetch_pair<S>(ahead[i] + offset);
          load_pair<S>(at[i] + offset, in[0][i], in[1][i]);
        });
        apply(0, vector);
        apply(1, vector);
        unroll<kOutputs>([&](auto i) GRADKIT_INLINE_LAMBDA {
          store_pair<S, streaming>(at[kInputs + i] + offset, out[0][i], out[1][i]);
        });
      },
      [&](int64_t offset, int64_t vector, int64_t count) GRADKIT_INLINE_LAMBDA {
        unroll<kInputs>([&](auto i) GRADKIT_INLINE_LAMBDA {
          prefetch(ahead[i] + offset);
          in[0][i] = load_first<S>(at[i] + offset, count);
        });
        apply(0, vector);
        unroll<kOutputs>([&](auto i) GRADKIT_INLINE_LAMBDA {
          store_first<S>(at[kInputs + i] + offset, out[0][i], count);
        });
      });
}

// Each vector's inputs are all read before its outputs are written, so an output may be an input.
// If `streaming`, the outputs bypass the cache, and their rows must be whole lines.
template <class Formula, class S, bool streaming>
void map_rows(const void* erased, const Places& places, int64_t rows, int64_t columns) {
  // A copy, whose parameters the compiler need not load again after each store.
  const Formula formula = *static_cast<const Formula*>(erased);
  constexpr int kOperands = Formula::kInputs + Formula::kOutputs;
  constexpr int64_t kSpanBytes = kPreparedValues * kItemBytes<S>;
  const int64_t bytes = columns * kItemBytes<S>;
  constexpr int kCount = kLanes<Compute<S>>;
  Vec<Compute<S>> prepared[greater(1, kPreparedResults<Formula>)][kPreparedValues / kCount];
  for (int64_t row = 0; row < rows; ++row) {
    std::byte *at[kOperands], *ahead[kOperands];
    unroll<kOperands>([&](auto i) GRADKIT_INLINE_LAMBDA {
      at[i] = places.data[i] + row * places.row_strides[i];
      ahead[i] = at[i] + places.prefetch_bytes[i];
    });
    for (int64_t first = 0, last = bytes; first < bytes; first = last) {
      if constexpr (kPreparedResults<Formula> > 0) {
        last = lesser(bytes, first + kSpanBytes);
        prepare_span<S>(formula, at[Formula::kPreparedInput], ahead[Formula::kPreparedInput], first,
                        last, prepared[0]);
        if constexpr (requires { formula.refine(prepared, 0); })
          formula.refine(prepared, ceil_div(last - first, kCount * kItemBytes<S>));
      }
      apply_span<S, streaming>(formula, at, ahead, first, last, prepared);
    }
  }
}

// A formula's loops for one dtype, behind pointers. Nothing else is compiled for each formula.
class RowMapper {
 public:
  // `formula` must outlive this.
  template <class Formula>
  RowMapper(const Formula& formula, DType dtype)
      : inputs(Formula::kInputs), outputs(Formula::kOutputs), formula_(&formula) {
    with_storage(dtype, [&]<class S>(S) {
      cached_ = map_rows<Formula, S, false>;
      // The generic set has no streaming store.
      streaming_ = map_rows<Formula, S, kIsa != Isa::kGeneric>;
    });
  }

  void map(const Places& places, int64_t rows, int64_t columns) const {
    cached_(formula_, places, rows, columns);
  }
  void stream(const Places& places, int64_t rows, int64_t columns) const {
    streaming_(formula_, places, rows, columns);
  }

  const int inputs;
  const int outputs;

 private:
  using Loop = void (*)(const void* formula, const Places& places, int64_t rows, int64_t columns);

  const void* formula_;
  Loop cached_;
  Loop streaming_;
};

}  // namespace gradkit::GRADKIT_ISA
