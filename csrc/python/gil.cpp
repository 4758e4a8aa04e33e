#include "python/gil.h"

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

#include "core/memory.h"

namespace gradkit::python {
namespace {

bool on_main_thread() {
#ifdef __linux__
  return gettid() == getpid();
#else
  return pthread_main_np() != 0;
#endif
}

bool signal_handler_raised() {
  if (!on_main_thread()) return false;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool raised = PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return raised;
}

// At exit, Python up to 3.13 ends a daemon thread that asks for the GIL by unwinding its stack,
// which aborts the process on reaching the binding. Park the thread instead, as later versions do.
void take_gil(PyThreadState* state) {
  struct ParkIfUnwound {
    bool returned = false;
    ~ParkIfUnwound() {
      while (!returned) pause();
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.returned = true;
}

}  // namespace

void run_without_gil(const Plan& plan, Launch launch) {
  const ScratchBuffer scratch(plan.scratch_bytes());
  Interrupt interrupt{signal_handler_raised};
  launch.scratch = scratch.data();
  launch.interrupt = &interrupt;
  std::exception_ptr failure;
  bool interrupted = false;
  PyThreadState* state = PyEval_SaveThread();
  try {
    plan.run(launch);
  } catch (const Interrupted&) {
    interrupted = true;
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil(state);
  if (interrupted) throw nanobind::python_error();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace gradkit::python
