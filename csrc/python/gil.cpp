#include "python/gil.h"

#include <exception>
#include <thread>

#include "core/memory.h"
#include "os/os.h"

namespace gradkit::python {
namespace {

bool signal_handler_raised() {
  if (!os::on_main_thread()) return false;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool raised = PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return raised;
}

// At exit, Python up to 3.13 ends a daemon thread that asks for the GIL by unwinding its stack,
// which aborts the process on reaching the binding. Park the thread instead, as later versions do.
template <class Body>
void parking_at_exit(const Body& may_ask_for_gil) {
  struct ParkIfUnwound {
    bool returned = false;
    ~ParkIfUnwound() {
      while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  may_ask_for_gil();
  guard.returned = true;
}

}  // namespace

nanobind::object call_python(nanobind::handle function,
                             std::initializer_list<nanobind::handle> arguments) {
  PyObject* pointers[3];
  for (PyObject** next = pointers; const nanobind::handle argument : arguments)
    *next++ = argument.ptr();
  PyObject* result = nullptr;
  parking_at_exit(
      [&] { result = PyObject_Vectorcall(function.ptr(), pointers, arguments.size(), nullptr); });
  if (!result) throw nanobind::python_error();
  return nanobind::steal(result);
}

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
  parking_at_exit([&] { PyEval_RestoreThread(state); });
  if (interrupted) throw nanobind::python_error();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace gradkit::python
