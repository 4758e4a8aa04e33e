#include "acl/trace.h"

#include <cstdio>
#include <iomanip>
#include <sstream>

namespace gradkit::acl {

void trace(Clock::time_point start, const Printer& call, int status,
           const Printer& outcome) noexcept try {
  const std::chrono::duration<double, std::milli> elapsed = Clock::now() - start;
  std::ostringstream line;
  line.imbue(std::locale::classic());
  call(line << "gradkit: ");
  line << " -> " << status << " in " << std::fixed << std::setprecision(3) << elapsed.count()
       << " ms";
  if (outcome) outcome(line << ": ");
  line << '\n';
  // In one piece, so that two threads' lines do not mix.
  std::fputs(line.str().c_str(), stderr);
} catch (const std::bad_alloc&) {
  // The call has had its effect, so it cannot fail now.
  std::fputs("gradkit: no memory for a line of the trace\n", stderr);
}

}  // namespace gradkit::acl
