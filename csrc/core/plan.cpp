#include "core/plan.h"

#include "core/float_mode.h"
#include "core/refusal.h"
#include "core/tensor.h"

namespace gradkit {

std::string names_of_taken(std::initializer_list<NamedPath> paths) {
  std::string names;
  for (const NamedPath& path : paths) {
    if (path.taken) names.append(names.empty() ? "" : " ").append(path.name);
  }
  return names;
}

void Plan::run(Launch launch) const {
  if (scratch_bytes_ > 0) {
    launch.scratch += -reinterpret_cast<uintptr_t>(launch.scratch) % kLineBytes;
  }
  // A kernel also computes outside its loops, as when it makes a table of powers.
  const StandardFloatMode mode;
  execute(launch);
}

int64_t Plan::reserve_scratch(std::initializer_list<int64_t> factors) {
  int64_t bytes = 1;
  for (int64_t factor : factors) {
    if (__builtin_mul_overflow(bytes, factor, &bytes) || bytes > kMaxSpanBytes - scratch_bytes_) {
      refuse(Reason::kMemory, "the scratch for these shapes is too large to allocate");
    }
  }
  return std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, kLineBytes));
}

}  // namespace gradkit
