// The process's OpenMP runtime. gradkit links none, so it loads where there is none.
#pragma once

#include "threads/team.h"

namespace gradkit::threads {

// The calling thread's count in the OpenMP runtime, which threadpoolctl and omp_set_num_threads
// change. Zero where there is no runtime.
int openmp_thread_count();

// Whether other code in the process, such as PyTorch, has brought OpenMP. Its idle threads spin,
// and would take the cores from a second pool. Once true, this stays true.
bool openmp_is_in_use();

// For when it is in use. Runs `job` on up to `members` threads: fewer if no more can be started.
void run_on_openmp(Job& job, int members);

}  // namespace gradkit::threads
