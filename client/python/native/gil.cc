#include "client/python/native/gil.h"

#include <cxxabi.h>
#include <unistd.h>

#include <exception>

#include "gemm/interruption.h"

namespace gemm::python {
namespace {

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

}  // namespace gemm::python
