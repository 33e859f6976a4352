#include "client/python/native/gil.h"

#include <cxxabi.h>
#include <unistd.h>

#include <exception>

#include "gemm/interruption.h"

namespace gemm::python {
namespace {

thread_local const std::atomic<bool>* interrupt_wanted = nullptr;  // Inside Interrupter::Run.

// Before 3.14, an interpreter that is exiting ends a daemon thread that asks for the GIL by
// unwinding its stack, which the first noexcept frame would turn into an abort.
void TakeGil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

}  // namespace

void WithoutGil(const std::function<void()>& body) {
  PyThreadState* const thread = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    body();
  } catch (...) {
    failure = std::current_exception();
  }
  TakeGil(thread);
  if (failure) std::rethrow_exception(failure);
}

void Interruptibly(const std::function<void()>& body) {
  PyThreadState* const thread = PyThreadState_Get();
  const Interruption interruption([thread] {
    if (interrupt_wanted != nullptr && *interrupt_wanted) return true;
    TakeGil(thread);
    const bool raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    return raised;
  });
  try {
    WithoutGil(body);
  } catch (const std::exception&) {
    if (PyErr_Occurred() == nullptr) throw;
  }
  if (PyErr_Occurred() != nullptr) throw nanobind::python_error();
}

nanobind::object Interrupter::Run(const nanobind::callable& function) const {
  struct Scope {
    const std::atomic<bool>* outer;
    ~Scope() { interrupt_wanted = outer; }
  };
  const Scope scope{std::exchange(interrupt_wanted, &wanted_)};
  return function();
}

}  // namespace gemm::python
