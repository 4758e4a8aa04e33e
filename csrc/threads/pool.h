// gradkit's own threads, for a process that does not use OpenMP.
#pragma once

#include "threads/team.h"

namespace gradkit::threads {

// Runs `job` on the caller and on up to `members` - 1 other threads: fewer if no more can be
// started. The caller does not wait for a thread that has not begun by the time the work runs out.
void run_on_pool(Job& job, int members);

// Ends the idle threads.
void retire_pool();

}  // namespace gradkit::threads
