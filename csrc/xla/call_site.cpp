#include "xla/call_site.h"

#include <utility>

#include "xla/request.h"

namespace gradkit::xla {

CallSite::~CallSite() {
  for (const Kept* kept = latest_; kept;) delete std::exchange(kept, kept->earlier);
}

void CallSite::run(const CallFrame& frame) {
  const int threads = thread_count();
  for (const Kept* kept = latest_; kept; kept = kept->earlier) {
    if (kept->threads == threads) return kept->call.run(frame);
  }
  auto* fresh = new Kept{threads, {frame, find_operator(frame.attributes), threads}, latest_};
  while (!latest_.compare_exchange_weak(fresh->earlier, fresh)) {
  }
  fresh->call.run(frame);
}

}  // namespace gradkit::xla
