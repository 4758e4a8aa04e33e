#include "core/float_mode.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace gradkit {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kStandardMode = 0x1F80;  // MXCSR with every exception masked
uint64_t read_mode() { return _mm_getcsr(); }
void write_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kStandardMode = 0;
uint64_t read_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t kStandardMode = FE_TONEAREST;
uint64_t read_mode() { return static_cast<uint64_t>(std::fegetround()); }
void write_mode(uint64_t mode) { std::fesetround(static_cast<int>(mode)); }
#endif

}  // namespace

StandardFloatMode::StandardFloatMode() : saved_(read_mode()) { write_mode(kStandardMode); }

StandardFloatMode::~StandardFloatMode() { write_mode(saved_); }

}  // namespace gradkit
