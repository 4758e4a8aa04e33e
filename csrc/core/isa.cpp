#include "core/isa.h"

#include <atomic>
#include <cstdlib>
#include <string>

#include "core/built_isas.h"
#include "core/refusal.h"

namespace gradkit {
namespace {

constexpr int kNotChosen = -1;
std::atomic<int> chosen{kNotChosen};

bool cpu_runs([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  // Every CPU with AVX2 and FMA has F16C, which older compilers cannot ask about.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (isa == Isa::kAvx2) return avx2;
#if !defined(GRADKIT_EMULATE_AVX512)
  if (isa == Isa::kAvx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#endif
#endif
  return true;
}

}  // namespace

const char* isa_name(Isa isa) {
  constexpr const char* kNames[] = {"generic", "avx2", "avx512", "neon"};
  return kNames[static_cast<int>(isa)];
}

std::vector<Isa> available_isas() {
  std::vector<Isa> available;
  for (Isa isa : kBuiltIsas) {
    if (cpu_runs(isa)) available.push_back(isa);
  }
  return available;
}

void select_isa(std::string_view name) {
  std::string choices;
  for (Isa isa : available_isas()) {
    if (name == isa_name(isa)) {
      chosen = static_cast<int>(isa);
      return;
    }
    choices += (choices.empty() ? "" : ", ") + std::string(isa_name(isa));
  }
  refuse(Reason::kSetting, "GRADKIT_ISA is '", name,
         "'; expected an instruction set that this CPU has: ", choices);
}

Isa active_isa() {
  if (chosen == kNotChosen) {
    const char* forced = std::getenv("GRADKIT_ISA");
    select_isa(forced && *forced ? forced : isa_name(available_isas().back()));
  }
  return static_cast<Isa>(chosen.load());
}

}  // namespace gradkit
