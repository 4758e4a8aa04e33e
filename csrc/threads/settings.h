// OpenMP's environment variables, which hold whether or not there is an OpenMP runtime.
#pragma once

#include <cstddef>

namespace gradkit::threads {

struct Settings {
  // OMP_NUM_THREADS, or else the cores that the process may use.
  int default_count;
  // OMP_THREAD_LIMIT.
  int limit;
  // False under OMP_DYNAMIC=false, which forbids a smaller team on a busy machine.
  bool dynamic;
  // False under OMP_WAIT_POLICY=passive.
  bool idle_threads_spin;
  // OMP_STACKSIZE, or else the system's default.
  size_t openmp_stack_bytes;
};

// As they were when the library was loaded. A value that cannot be read counts as unset.
const Settings& settings();

}  // namespace gradkit::threads
