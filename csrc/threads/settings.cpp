#include "threads/settings.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <string>

#include "core/threads.h"
#include "os/os.h"

namespace gradkit::threads {
namespace {

// OpenMP ignores case and white space.
std::string variable(const char* name) {
  std::string value;
  for (const char* at = std::getenv(name); at && *at; ++at) {
    const auto letter = static_cast<unsigned char>(*at);
    if (!std::isspace(letter)) value += static_cast<char>(std::tolower(letter));
  }
  return value;
}

// Of a list, which has a count for each level of nesting, the first.
int count_in(const char* name, int otherwise) {
  const std::string value = variable(name);
  char* end;
  const long count = std::strtol(value.c_str(), &end, 10);
  const bool valid = count > 0 && (*end == '\0' || *end == ',');
  return static_cast<int>(std::min<long>(valid ? count : otherwise, kMaxThreads));
}

// A number of kibibytes, unless a letter gives the unit.
size_t bytes_in(const char* name, size_t otherwise) {
  const std::string value = variable(name);
  char* unit;
  const long count = std::strtol(value.c_str(), &unit, 10);
  const size_t power = std::string_view("bkmg").find(*unit ? unit : "k");
  if (count <= 0 || power == std::string_view::npos) return otherwise;
  // Far more than can be mapped, and far from overflow.
  constexpr double kMostBytes = 0x1p50;
  return static_cast<size_t>(std::min(1.0 * count * (1 << 10 * power), kMostBytes));
}

}  // namespace

const Settings& settings() {
  static const Settings read{
      .default_count = count_in("OMP_NUM_THREADS", os::usable_cores()),
      .limit = count_in("OMP_THREAD_LIMIT", kMaxThreads),
      .dynamic = variable("OMP_DYNAMIC") != "false",
      .idle_threads_spin = variable("OMP_WAIT_POLICY") != "passive",
      .openmp_stack_bytes =
          bytes_in("OMP_STACKSIZE", bytes_in("GOMP_STACKSIZE", os::default_stack_bytes()))};
  return read;
}

}  // namespace gradkit::threads
