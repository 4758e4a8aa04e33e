// What a plan and its kernel share. Kernels see this header, never the standard library's
// templates.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/threads.h"

namespace gradkit {

enum class Isa { kGeneric, kAvx2, kAvx512, kNeon };

// Calls hold their operands in place, so that a small one allocates nothing. Only that sets these.
inline constexpr int kMaxInputs = 8;
inline constexpr int kMaxOutputs = 4;

// A cache line, and the largest vector. Plans size their tiles by it, whichever kernel runs.
inline constexpr int64_t kLineBytes = 64;

// The addresses for one run of a plan, in the order of the operator's parameters.
struct Launch {
  const std::byte* inputs[kMaxInputs] = {};
  std::byte* outputs[kMaxOutputs] = {};
  // Plan::scratch_bytes() of memory with any contents. Kernels get it aligned to kLineBytes.
  std::byte* scratch = nullptr;
  Interrupt* interrupt = nullptr;
};

// `Work` is an operator's plain description of a planned call. Its kernel file, compiled once for
// each instruction set, defines the specialisation for that set.
template <Isa isa, class Work>
void run_kernel(const Work& work, const Launch& launch);

}  // namespace gradkit
