// Which build of the kernels runs.
#pragma once

#include <string_view>
#include <vector>

#include "core/kernel.h"

namespace gradkit {

const char* isa_name(Isa isa);

// Those that this library was built with and this CPU can run.
std::vector<Isa> available_isas();

constexpr int64_t vector_bytes(Isa isa) {
  return isa == Isa::kAvx512 ? 64 : isa == Isa::kAvx2 ? 32 : 16;
}

// GRADKIT_ISA's choice, or else the fastest. Refuses with kSetting a choice that cannot run.
Isa active_isa();

// Overrides GRADKIT_ISA, so that one process can compare instruction sets.
void select_isa(std::string_view name);

}  // namespace gradkit
