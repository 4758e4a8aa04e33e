// Any CPU. Without an FMA instruction in the baseline, each lane's goes through the C library.
#pragma once

#include "simd/isa/portable.h"

namespace gradkit::generic {

inline constexpr Isa kIsa = Isa::kGeneric;
inline constexpr int kRegisters = 16;

using portable::any;
using portable::finish_streaming;
using portable::fma;
using portable::from_float16;
using portable::keep_if;
using portable::kSignSize;
using portable::lanes_of;
using portable::look_up;
using portable::max;
using portable::min;
using portable::narrow_to_halves;
using portable::read_words;
using portable::scaled_sign;
using portable::scaled_sign_at_size;
using portable::size_key;
using portable::sqrt;
using portable::to_float16;
using portable::widen_halves;
using portable::write_streaming;

}  // namespace gradkit::generic
